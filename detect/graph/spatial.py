"""Ops that slide over, or rearrange, a feature map."""

from math import prod
from typing import Literal

from detect.arrays import Floats
from detect.graph.elementwise import LINEAR, Activation
from detect.graph.op import Op, Pair, Shape, ceil_div, feature_map, require, show

Pads = tuple[int, int, int, int]
"""(top, left, bottom, right)."""

MAX_WINDOW = 4096
"""Bounds strides, padding and windows, so that kernels' coordinates cannot overflow."""


def _check_window(sizes: tuple[int, ...], pads: Pads) -> None:
    require(all(0 < size <= MAX_WINDOW for size in sizes), f"needs sizes and strides of 1 to {MAX_WINDOW}")
    require(all(0 <= pad <= MAX_WINDOW for pad in pads), f"needs padding of 0 to {MAX_WINDOW}")


class Pool(Op):
    """Cells outside the map are ignored, but an average with `count_pads` counts those in the padding."""

    precisions = ("as_output",)

    mode: Literal["max", "average"]
    kernel: Pair
    stride: Pair
    pads: Pads = (0, 0, 0, 0)
    rounding: Literal["floor", "ceil", "caffe"] = "floor"
    """`ceil` drops a last window that starts past the map; `caffe` does so only when there is padding."""
    count_pads: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = feature_map(inputs[0])
        _check_window((*self.kernel, *self.stride), self.pads)
        return batch, channels, self._length(0, height), self._length(1, width)

    def _length(self, axis: int, size: int) -> int:
        before, stride = self.pads[axis], self.stride[axis]
        room = size + before + self.pads[axis + 2] - self.kernel[axis]
        if self.rounding == "floor":
            return room // stride + 1
        steps = ceil_div(room, stride)
        drops_last = steps * stride >= size + before and (self.rounding == "ceil" or any(self.pads))
        return steps if drops_last else steps + 1


class GlobalPool(Op):
    precisions = ("as_output",)

    mode: Literal["max", "average"]

    def shape(self, *inputs: Shape) -> Shape:
        return *feature_map(inputs[0])[:2], 1, 1


class Conv(Op):
    """Convolution; a fully connected layer is one whose kernel covers the map.

    The passes fill in the fields from `scale` on, and may add a second input, the residual:
    pool(final_activation(activation(conv·scale + bias) + residual)).
    """

    precisions = ("half", "either")

    weights: Floats
    """(outputs, inputs / groups, height, width)."""
    bias: Floats
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    scale: Floats | None = None
    """Per output channel. Kept apart, so that large weights are touched once, when they are packed."""
    activation: Activation = LINEAR
    final_activation: Activation = LINEAR
    pool: Pool | None = None
    """2×2 max pooling at stride 2."""

    @property
    def kernel(self) -> Pair:
        return self.weights.shape[2], self.weights.shape[3]

    @property
    def is_depthwise(self) -> bool:
        return self.weights.shape[:2] == (self.groups, 1) and self.groups > 1

    def shape(self, *inputs: Shape) -> Shape:
        output = self.unpooled_shape(inputs[0])
        for residual in inputs[1:]:
            require(residual == output, f"cannot add {show(residual)} to {show(output)}")
        return self.pool.shape(output) if self.pool else output

    def unpooled_shape(self, source: Shape) -> Shape:
        batch, channels, *size = feature_map(source)
        require(self.weights.ndim == 4, "needs weights of four dimensions")
        filters, depth = self.weights.shape[:2]
        _check_window((*self.kernel, *self.stride, *self.dilation), self.pads)
        require(
            self.groups > 0 and filters % self.groups == 0, f"has {filters} filters in {self.groups} groups"
        )
        require(
            depth * self.groups == channels,
            f"has weights for {depth * self.groups} input channels, but its input has {channels}",
        )
        require(self.bias.shape == (filters,), f"has {self.bias.size} biases for {filters} filters")
        reach = [self.dilation[axis] * (self.kernel[axis] - 1) + 1 for axis in (0, 1)]
        room = [size[axis] + self.pads[axis] + self.pads[axis + 2] - reach[axis] for axis in (0, 1)]
        return batch, filters, room[0] // self.stride[0] + 1, room[1] // self.stride[1] + 1

    def flops(self, *inputs: Shape) -> int:
        return 2 * prod(self.unpooled_shape(inputs[0])) * prod(self.weights.shape[1:])


class Upsample(Op):
    """Repeats each cell."""

    precisions = ("as_output",)

    factor: Pair

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = feature_map(inputs[0])
        return batch, channels, height * self.factor[0], width * self.factor[1]


class Interleave(Op):
    """The channels of two maps, in turn."""

    precisions = ("as_output",)

    def shape(self, *inputs: Shape) -> Shape:
        first, second = map(feature_map, inputs)
        require(first == second, f"cannot interleave {show(first)} with {show(second)}")
        return first[0], 2 * first[1], *first[2:]


class Reorg(Op):
    """Trades stride² cells for channels: in Darknet's own order, or in that of ONNX SpaceToDepth."""

    precisions = ("as_output",)

    stride: int
    space_to_depth: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = feature_map(inputs[0])
        stride = self.stride
        require(
            stride > 0 and height % stride == width % stride == 0,
            f"needs a height and width that stride {stride} divides, but gets {height}×{width}",
        )
        require(
            self.space_to_depth or channels % stride**2 == 0,
            f"needs a multiple of {stride**2} channels, but gets {channels}",
        )
        return batch, channels * stride**2, height // stride, width // stride
