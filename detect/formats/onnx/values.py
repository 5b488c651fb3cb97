"""Values while a model is read: arrays where they are known at load, and otherwise tensors of the graph."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod

import numpy as np

from detect.arrays import Array
from detect.graph.editor import GraphEditor, Symbol
from detect.graph.graph import Graph
from detect.graph.movement import Constant, Reshape, Transpose
from detect.graph.op import Op, Shape, require, show
from detect.graph.tracing import FOLDABLE, fold

MAX_FOLDED = 1 << 26
"""Values in one array that is computed at load."""

EDITOR: ContextVar[GraphEditor] = ContextVar("editor")
"""Of the graph that is being read. Operators that get only constants could not find it otherwise."""

Value = Symbol | Array


@contextmanager
def editing(graph: Graph) -> Iterator[GraphEditor]:
    token = EDITOR.set(GraphEditor(graph))
    try:
        yield EDITOR.get()
    finally:
        EDITOR.reset(token)


def foldable(shape: Iterable[int]) -> Shape:
    """The shape, if an array of it may be made at load."""
    shape = tuple(shape)
    require(
        all(size >= 0 for size in shape) and prod(size or 1 for size in shape) <= MAX_FOLDED,
        f"would make a constant of {show(shape)}; the limit is {MAX_FOLDED} values",
    )
    return shape


def as_symbol(value: Value) -> Symbol:
    if isinstance(value, Symbol):
        return value
    return EDITOR.get().add(Constant(np.asarray(value, np.float32, order="C")))


def computed(op: Op, *inputs: Value) -> Symbol:
    op.shapes(*(value.shape for value in inputs))  # so that an error names the file's node, not ours
    return EDITOR.get().add(op, *map(as_symbol, inputs))


def apply(op: Op, *inputs: Value) -> Value:
    """The op's result: an array if it can be had at load."""
    arrays = [value for value in inputs if not isinstance(value, Symbol)]
    if len(arrays) < len(inputs) or not isinstance(op, FOLDABLE):
        return computed(op, *inputs)
    foldable(op.shape(*(array.shape for array in arrays)))
    return fold(op, *arrays)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    """The first size is left free, so that the graph can take another batch."""
    shape = tuple(shape)
    require(prod(shape) == prod(x.shape), f"cannot reshape {show(x.shape)} to {show(shape)}")
    if not isinstance(x, Symbol):
        return x.reshape(shape)
    return x if shape == x.shape else computed(Reshape((-1, *shape[1:]) if shape else ()), x)


def transposed(x: Value, *order: int) -> Value:
    return x if order == tuple(range(x.ndim)) else apply(Transpose(order), x)
