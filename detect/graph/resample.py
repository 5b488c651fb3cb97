"""Resizing, padding and gathering, as one op."""

from detect.arrays import Array, Floats
from detect.graph.op import Op, Shape, axis_of, require, with_axis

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
