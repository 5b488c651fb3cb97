"""ONNX's ops that are only computed at load, where exporters use them for shapes and grids."""

from functools import partial
from math import ceil, prod

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.operators import Ints, operator
from detect.formats.onnx.tensors import Value, foldable

ELEMENTWISE: dict[str, np.ufunc] = {
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Round": np.rint,
    "Sin": np.sin,
}


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size(x: Value) -> Value:
    return np.array(prod(x.shape), np.int64)


@operator("ConstantOfShape", at_load_only=True)
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Value:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), foldable(shape))


@operator("Range", at_load_only=True)
def number_range(start: Array, limit: Array, delta: Array) -> Value:
    (count,) = foldable([max(ceil((limit.item() - start.item()) / delta.item()), 0)])
    return np.asarray(start.item() + np.arange(count) * delta.item(), start.dtype)


@operator("Where", at_load_only=True)
def where(condition: Array, chosen: Array, other: Array) -> Value:
    foldable(np.broadcast_shapes(condition.shape, chosen.shape, other.shape))
    return np.where(condition, chosen, other)


@operator("Mod", at_load_only=True)
def remainder(x: Array, divisor: Array, *, fmod: int = 0) -> Value:
    return elementwise(np.fmod if fmod else np.mod, x, divisor)


def elementwise(function: np.ufunc, *arrays: Array) -> Value:
    foldable(np.broadcast_shapes(*(array.shape for array in arrays)))
    return np.asarray(function(*arrays, out=None))


for kind, function in ELEMENTWISE.items():
    operator(kind, at_load_only=True)(partial(elementwise, function))
