"""Runs small parts of a graph in NumPy: to fold constants, and to see what an exporter's spelling comes to."""

from collections.abc import Mapping
from math import prod

import numpy as np

from detect.arrays import Array
from detect.graph.algebra import Reduce
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Binary, Unary
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.op import Op
from detect.graph.resample import Resample

MAX_TRACED = 1 << 28
"""Values on the way, in all."""
MAX_MOVES = 64

MOVEMENT = (Reshape, Transpose, Slice, Concat)
FOLDABLE = (*MOVEMENT, Binary, Reduce, Resample, Unary)
FUNCTIONS: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
FUNCTIONS |= {"sum": np.add, "max": np.maximum, "min": np.minimum, "pow": np.power}


class Mismatch(Exception):
    """The tensors are not in the pattern that was looked for."""


def expect(condition: object) -> None:
    if not condition:
        raise Mismatch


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
        case Resample():
            taken = np.moveaxis(x, op.axis, -1)[..., op.taps]
            missing = 1 - op.weights.sum(1)
            values = (taken * op.weights).sum(-1) + np.where(missing != 0, op.fill, 0) * missing
            return np.asarray(np.moveaxis(values, -1, op.axis), x.dtype)
        case Unary():
            return np.asarray(getattr(np, op.function)(x))
        case Reduce(mode="mean"):
            return np.asarray(x.sum(op.axis, keepdims=True) / x.shape[op.axis], x.dtype)
        case Reduce():
            return np.asarray(FUNCTIONS[op.mode].reduce(x, op.axis, keepdims=True), x.dtype)
        case Binary(function="div") if x.dtype.kind != "f":
            return np.asarray((x - np.fmod(*arrays)) // arrays[1])  # ONNX rounds towards zero
        case Binary():
            return np.asarray(FUNCTIONS[op.function](*arrays), x.dtype)
    raise AssertionError(op)


def origins(end: Symbol) -> list[Symbol]:
    """The nearest tensors upstream whose ops do more than move values."""
    tensors = upstream([end], lambda tensor: isinstance(tensor.op, MOVEMENT))
    expect(len(tensors) <= MAX_MOVES and sum(prod(tensor.shape) for tensor in tensors) <= MAX_TRACED)
    return [tensor for tensor in tensors if not isinstance(tensor.op, MOVEMENT)]


def evaluate(end: Symbol, given: Mapping[Symbol, Array]) -> Array:
    """The values of `end`, which must follow from the given ones by ops that `fold` knows."""
    values = dict(given)
    for tensor in upstream([end], lambda tensor: tensor not in given):
        if isinstance(tensor.op, Constant):
            values[tensor] = tensor.op.value
        elif tensor.op and tensor not in given:
            with np.errstate(all="ignore"):
                values[tensor] = fold(tensor.op, *(values[source] for source in tensor.inputs))
    return values[end]


def trace(end: Symbol) -> tuple[dict[Symbol, Array], Array]:
    """Numbers every value of the origins of `end`. Gives those numbers, and the ones that land in `end`."""
    numbers, count = {}, 0
    for origin in origins(end):
        numbers[origin] = np.arange(count, count + prod(origin.shape), dtype=np.int32).reshape(origin.shape)
        count += prod(origin.shape)
    return numbers, evaluate(end, numbers)
