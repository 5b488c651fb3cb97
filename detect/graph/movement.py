"""Ops that do no arithmetic. The compiler makes them free wherever strides allow."""

from math import prod

from detect.arrays import Floats
from detect.graph.op import DType, Op, Shape, axis_of, require, show, with_axis


class Constant(Op):
    value: Floats

    def shape(self, *inputs: Shape) -> Shape:
        return self.value.shape


class Movement(Op):
    precisions = ("as_output",)

    def dtype(self, *inputs: DType) -> DType:
        require(len(set(inputs)) == 1, "mixes floats and integers")
        return inputs[0]


class Identity(Movement):
    """Gives a tensor another name."""


class Concat(Movement):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        require(inputs, "has nothing to join")
        axis = axis_of(inputs[0], self.axis)
        require(
            len({(len(shape), with_axis(shape, axis, 0)) for shape in inputs}) == 1,
            f"cannot join {', '.join(map(show, inputs))} along axis {axis}",
        )
        return with_axis(inputs[0], axis, sum(shape[axis] for shape in inputs))


class Slice(Movement):
    """x[start:stop:step] along one axis, with Python's rules."""

    axis: int
    start: int | None = None
    stop: int | None = None
    step: int = 1

    def indices(self, source: Shape) -> range:
        require(self.step > 0, "needs a positive step")
        return range(source[axis_of(source, self.axis)])[self.start : self.stop : self.step]

    def shape(self, *inputs: Shape) -> Shape:
        return with_axis(inputs[0], axis_of(inputs[0], self.axis), len(self.indices(inputs[0])))


class Transpose(Movement):
    """Output axis i is input axis order[i]."""

    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        require(
            sorted(self.order) == list(range(len(source))), f"cannot put {show(source)} in order {self.order}"
        )
        return tuple(source[axis] for axis in self.order)


class Reshape(Movement):
    """A size of 0 copies the input's at that position; one size of -1 takes what is left."""

    sizes: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        sizes = [source[i] if size == 0 and i < len(source) else size for i, size in enumerate(self.sizes)]
        if -1 in sizes:
            sizes[sizes.index(-1)] = prod(source) // max(-prod(sizes), 1)
        require(
            prod(sizes) == prod(source) and all(size > 0 for size in sizes),
            f"cannot reshape {show(source)} to {show(self.sizes)}",
        )
        return tuple(sizes)
