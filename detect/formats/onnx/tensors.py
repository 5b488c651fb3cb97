"""Values while a model is read: arrays where they are known at load, and otherwise the ops that make them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from detect.arrays import Array
from detect.graph.algebra import Reduce
from detect.graph.elementwise import Binary
from detect.graph.graph import MAX_ELEMENTS, Graph
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.op import Op, Shape, require, show

MAX_FOLDED = 1 << 26
"""Values in one array that is computed at load."""

MOVEMENT = (Reshape, Transpose, Slice, Concat)
FOLDABLE = (*MOVEMENT, Binary, Reduce)
FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sum": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": np.power,
}


@dataclass(eq=False, repr=False)
class Tensor:
    """Floats that the device will hold. Fusing rewrites `op` and `inputs` in place."""

    shape: Shape
    op: Op | None = None
    """None for an input."""
    inputs: tuple["Tensor", ...] = ()
    name: str = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def become(self, other: "Tensor") -> None:
        assert other.shape == self.shape
        self.op, self.inputs = other.op, other.inputs


Value = Tensor | Array


def foldable(shape: Iterable[int]) -> Shape:
    """The shape, if an array of it may be made at load."""
    shape = tuple(shape)
    require(
        all(size >= 0 for size in shape) and prod(size or 1 for size in shape) <= MAX_FOLDED,
        f"would make a constant of {show(shape)}; the limit is {MAX_FOLDED} values",
    )
    return shape


def as_tensor(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return Tensor(value.shape, Constant(np.asarray(value, np.float32, order="C")))


def computed(op: Op, *inputs: Value) -> Tensor:
    shape = op.shape(*(value.shape for value in inputs))
    require(
        all(size > 0 for size in shape) and prod(shape) <= MAX_ELEMENTS,
        f"would make a tensor of {show(shape)}; one needs 1 to {MAX_ELEMENTS} values",
    )
    return Tensor(shape, op, tuple(map(as_tensor, inputs)))


def apply(op: Op, *inputs: Value) -> Value:
    """The op's result: an array if it can be had at load."""
    arrays = [value for value in inputs if not isinstance(value, Tensor)]
    if len(arrays) < len(inputs) or not isinstance(op, FOLDABLE):
        return computed(op, *inputs)
    foldable(op.shape(*(array.shape for array in arrays)))
    return fold(op, *arrays)


def fold(op: Op, *arrays: Array) -> Array:
    x = arrays[0]
    match op:
        case Reshape():
            return x.reshape(op.shape(x.shape))
        case Transpose():
            return x.transpose(op.order)
        case Slice():
            return x[(slice(None),) * (op.axis % x.ndim) + (slice(op.start, op.stop, op.step),)]
        case Concat():
            return np.concatenate(arrays, op.axis)
        case Reduce(mode="mean"):
            return np.asarray(x.sum(op.axis, keepdims=True) / x.shape[op.axis], x.dtype)
        case Reduce():
            return np.asarray(FUNCTIONS[op.mode].reduce(x, op.axis, keepdims=True), x.dtype)
        case Binary(function="div") if x.dtype.kind != "f":
            return np.asarray((x - np.fmod(*arrays)) // arrays[1])  # ONNX rounds towards zero
        case Binary():
            return np.asarray(FUNCTIONS[op.function](*arrays), x.dtype)
    raise AssertionError(op)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    """The first size is left free, so that the graph can take another batch."""
    shape = tuple(shape)
    require(prod(shape) == prod(x.shape), f"cannot reshape {show(x.shape)} to {show(shape)}")
    if not isinstance(x, Tensor):
        return x.reshape(shape)
    return x if shape == x.shape else computed(Reshape((-1, *shape[1:]) if shape else ()), x)


def transposed(x: Value, *order: int) -> Value:
    return x if order == tuple(range(x.ndim)) else apply(Transpose(order), x)


def upstream(ends: Iterable[Tensor], enters: Callable[[Tensor], bool] = lambda _: True) -> list[Tensor]:
    """`ends` and what they are made of, each after its inputs. Looks only behind those that it `enters`."""
    seen: set[Tensor] = set()
    order = []
    stack = [(end, False) for end in reversed(list(ends))]
    while stack:
        tensor, is_ready = stack.pop()
        if is_ready:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend((source, False) for source in reversed(tensor.inputs) if enters(tensor))
    return order


def as_graph(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
    """Tensors keep their names where they have one of their own; the others are named after a reader."""
    order = upstream([*inputs, *outputs])
    names = {tensor: tensor.name for tensor in inputs}
    taken = set(names.values())
    stems: dict[Tensor, str] = {}
    for number, tensor in reversed(list(enumerate(order))):
        stem = tensor.name or stems.get(tensor, "output")
        stems |= dict.fromkeys(tensor.inputs, stem)
        if tensor.op and tensor not in names:
            name = tensor.name or f"{stem}/{tensor.op.kind}"
            while name in taken:
                name += f"#{number}"
            names[tensor] = name
            taken.add(name)
    graph = Graph({tensor.name: tensor.shape for tensor in inputs}, tuple(names[end] for end in outputs))
    for tensor in order:
        if tensor.op:
            graph.add(names[tensor], tensor.op, *(names[source] for source in tensor.inputs))
    return graph
