"""Ops that divide each value by the size of its neighbours."""

from detect.arrays import Floats
from detect.graph.op import Op, Shape, axis_of, feature_map, per_channel, require

MAX_LRN_SIZE = 255


class Normalize(Op):
    """scale·x / √(Σx² + eps), summed over the channels of each cell, or over the whole map."""

    precisions = ("as_output",)

    scale: Floats
    """Per channel."""
    eps: float = 1e-10
    across_spatial: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        return per_channel(inputs[0], self.scale)


class Lrn(Op):
    """x·(bias + alpha·mean(x²))^-beta, over `size` channels or size×size cells, zeros lying outside."""

    precisions = ("as_output",)

    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    bias: float = 1.0
    within_channel: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        require(0 < self.size <= MAX_LRN_SIZE and self.size % 2, f"needs an odd size of 1 to {MAX_LRN_SIZE}")
        return feature_map(inputs[0])


class LayerNorm(Op):
    """scale·(x - mean) / √(variance + eps) + shift, along one axis."""

    precisions = ("either",)

    axis: int
    scale: Floats
    shift: Floats
    eps: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        length = inputs[0][axis_of(inputs[0], self.axis)]
        require(
            self.scale.shape == self.shift.shape == (length,), f"needs a scale and a shift of {length} values"
        )
        return inputs[0]
