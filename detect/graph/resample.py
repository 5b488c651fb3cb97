"""Ops that read a tensor at other positions. Resizing, padding and gathering are one of them."""

from detect.arrays import Array, Floats
from detect.graph.op import Op, Shape, axis_of, feature_map, require, show, with_axis

MAX_LENGTH = 1 << 20


class Resample(Op):
    """Each entry along `axis` is a weighted sum of a few of the input's; `fill` takes the weight left over."""

    precisions = ("as_output",)

    axis: int
    taps: Array
    """(length, taps) positions in the input."""
    weights: Floats
    """One for each tap."""
    fill: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        axis = axis_of(source, self.axis)
        require(self.taps.ndim == 2 and self.taps.shape == self.weights.shape, "needs a weight for each tap")
        require(
            self.taps.size and self.taps.min() >= 0 and self.taps.max() < source[axis],
            f"reads outside an axis of {source[axis]}",
        )
        return with_axis(source, axis, len(self.taps))


class GridSample(Op):
    """Bilinear samples of a feature map, with zeros outside it.

    The grid is (batch, rows, columns, 2): x and y, from -1 at one edge of the map to 1 at the other.
    """

    precisions = ("either", "full")

    align_corners: bool = False
    """Whether -1 and 1 are the middles of the outer cells instead."""

    def shape(self, *inputs: Shape) -> Shape:
        (batch, channels, _, _), grid = feature_map(inputs[0]), inputs[1]
        require(
            len(grid) == 4 and (grid[0], grid[3]) == (batch, 2), f"cannot sample at a grid of {show(grid)}"
        )
        return batch, channels, grid[1], grid[2]
