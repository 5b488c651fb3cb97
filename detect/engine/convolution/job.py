"""One convolution to launch, with the arguments and packed weights that its kernels share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect.arrays import Array
from detect.engine.rules.elementwise import activation_struct
from detect.engine.rules.spatial import pixel_count, window_struct
from detect.engine.step import Argument, Step, pack
from detect.engine.tensor import Storage, Tensor
from detect.graph.op import Pair, ceil_div
from detect.graph.spatial import Conv


@dataclass
class ConvJob:
    op: Conv
    step: Step
    y: Tensor
    x: Tensor
    residual: Tensor | None

    @cached_property
    def size(self) -> Pair:
        """The output's rows and columns, before pooling."""
        _, _, rows, columns = self.op.unpooled_shape(self.x.shape)
        return rows, columns

    @property
    def pixels(self) -> int:
        """In the output, after pooling."""
        return pixel_count(self.y)

    @property
    def filters(self) -> int:
        """Per group."""
        return self.y.shape[1] // self.op.groups

    @property
    def depth(self) -> int:
        """Input channels per group."""
        return self.x.shape[1] // self.op.groups

    @property
    def taps(self) -> int:
        return self.op.kernel[0] * self.op.kernel[1]

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """The kernels' CONV_ARGUMENTS."""
        op = self.op
        conv = (
            window_struct(op.kernel, op.stride, op.pads, op.dilation)
            + pack(*self.size, op.groups, self.residual is not None, op.pool is not None)
            + activation_struct(op.activation)
            + activation_struct(op.final_activation)
        )
        return self.y, self.x, self.residual or self.x, conv, self.step.resources.overflow

    def panels(self, width: int, groups: int | None = None) -> tuple[Storage, Storage]:
        """Scaled weights as (groups, panels, taps, depth, width), and biases as (groups, panels, width)."""
        op, groups = self.op, groups or self.op.groups
        filters = self.y.shape[1] // groups
        count = ceil_div(filters, width)

        def in_panels(values: Array, zeros: Array) -> None:
            zeros.reshape(groups, -1)[:, :filters] = values.reshape(groups, filters)

        def fill_weights(packed: Array) -> None:
            source = op.weights.reshape(groups, filters, self.depth, self.taps)
            scale = np.ones(1, np.float32) if op.scale is None else op.scale.astype(np.float32)
            scale = np.broadcast_to(scale, self.y.shape[1]).reshape(groups, filters, 1, 1)
            for panel in range(count):
                part = slice(panel * width, (panel + 1) * width)
                scaled = source[:, part] * scale[:, part]
                packed[:, panel, ..., : scaled.shape[1]] = scaled.transpose(0, 3, 2, 1)

        weights = self.step.constant("weights", (groups, count, self.taps, self.depth, width), fill_weights)
        bias = self.step.constant("bias", (groups, count, width), lambda zeros: in_panels(op.bias, zeros))
        return weights.storage, bias.storage
