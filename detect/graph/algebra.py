"""Sums and products over whole axes."""

from math import prod
from typing import Literal

from detect.graph.elementwise import Binary
from detect.graph.op import Op, Shape, axis_of, feature_map, require, show, with_axis

Reduction = Literal["sum", "mean", "max", "min"]

MAX_HEAD_DEPTH = 256


class Reduce(Op):
    """Leaves one value along `axis`."""

    mode: Reduction
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        return with_axis(inputs[0], axis_of(inputs[0], self.axis), 1)


class MatMul(Op):
    """Multiplies the matrices in the last two axes; the others broadcast as in NumPy."""

    precisions = ("either",)

    def shape(self, *inputs: Shape) -> Shape:
        left, right = inputs
        require(
            min(len(left), len(right)) >= 2 and left[-1] == right[-2],
            f"cannot multiply {show(left)} by {show(right)}",
        )
        return *Binary("mul").shape(left[:-2], right[:-2]), left[-2], right[-1]

    def flops(self, *inputs: Shape) -> int:
        return 2 * prod(self.shape(*inputs)) * inputs[0][-1]


class Attention(Op):
    """softmax(scale · queries·keysᵀ)·values among the cells of three feature maps.

    Each head has an equal run of every map's channels. The cells, row by row, fall into `areas` equal runs,
    and attend only within their own. The keys and values may have other cells than the queries.
    """

    precisions = ("as_output", "either")

    heads: int
    scale: float
    areas: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        queries, keys, values = map(feature_map, inputs)
        require(
            queries[:2] == keys[:2] and keys == with_axis(values, 1, keys[1]),
            f"has queries of {show(queries)}, keys of {show(keys)} and values of {show(values)}",
        )
        require(
            self.heads > 0
            and all(
                depth % self.heads == 0 and depth <= self.heads * MAX_HEAD_DEPTH
                for depth in (keys[1], values[1])
            ),
            f"needs {self.heads} equal heads of at most {MAX_HEAD_DEPTH} channels",
        )
        are_equal = self.areas > 0 and prod(keys[2:]) % self.areas == prod(queries[2:]) % self.areas == 0
        require(are_equal, f"cannot make {self.areas} equal areas")
        return with_axis(queries, 1, values[1])

    def flops(self, *inputs: Shape) -> int:
        queries, keys, values = inputs
        return 2 * (prod(keys) + prod(values)) * prod(queries[2:]) // self.areas
