"""One convolution to launch, with the arguments and packed weights that its kernels share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detect.arrays import Array
from detect.compiler.emitter import Argument, Emitter
from detect.compiler.structs import CONV, activation_struct, window_struct
from detect.compiler.tensor import Storage, Tensor
from detect.graph.op import Pair, ceil_div
from detect.graph.spatial import Conv


@dataclass
class ConvLayer:
    op: Conv
    emitter: Emitter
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
        return self.y.pixels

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
        conv = CONV(
            window=window_struct(op.kernel, op.stride, op.pads, op.dilation),
            rows=self.size[0],
            columns=self.size[1],
            groups=op.groups,
            has_residual=self.residual is not None,
            pooled=op.pool is not None,
            activation=activation_struct(op.activation),
            final_activation=activation_struct(op.final_activation),
        )
        # Each buffer adds to the cost of a launch on NVIDIA's driver, so those with no use are null.
        residual = (self.residual,) if self.residual else (None, self.y.descriptor())
        return self.y, self.x, *residual, conv, self.emitter.target.overflow if self.y.half else None

    def scaled_weights(self, part: slice, groups: int | None = None) -> Array:
        """Some of each group's filters, with the scale folded in: float32 (groups, filters, depth, taps)."""
        op, groups = self.op, groups or self.op.groups
        weights = op.weights.reshape(groups, -1, self.depth, self.taps)[:, part]
        if op.scale is None:
            return weights.astype(np.float32, copy=False)
        return np.multiply(weights, op.scale.reshape(groups, -1, 1, 1)[:, part], dtype=np.float32)

    def biases(self, groups: int, padded_filters: int) -> Storage:
        values = self.op.bias.reshape(groups, -1)

        def fill(zeros: Array) -> None:
            zeros[:, : values.shape[1]] = values

        return self.emitter.constant("bias", (groups, padded_filters), fill).storage

    def panels(self, width: int, groups: int | None = None) -> tuple[Storage, Storage]:
        """Weights as (groups, panels, taps, depth, width), and biases as (groups, panels × width)."""
        groups = groups or self.op.groups
        count = ceil_div(self.y.shape[1] // groups, width)

        def fill(packed: Array) -> None:
            for panel in range(count):
                weights = self.scaled_weights(slice(panel * width, (panel + 1) * width), groups)
                packed[:, panel, ..., : weights.shape[1]] = weights.transpose(0, 3, 2, 1)

        weights = self.emitter.constant("panels", (groups, count, self.taps, self.depth, width), fill)
        return weights.storage, self.biases(groups, count * width)
