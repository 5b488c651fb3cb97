"""Finds out where a tensor's values come from, however an exporter spelled the moves."""

from collections.abc import Mapping
from math import prod

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.tensors import MOVEMENT, Tensor, fold, upstream
from detect.graph.movement import Constant

MAX_TRACED = 1 << 28
"""Values on the way, in all."""
MAX_MOVES = 64


class Mismatch(Exception):
    """The tensors are not in the pattern that was looked for."""


def expect(condition: object) -> None:
    if not condition:
        raise Mismatch


def origins(end: Tensor, through: tuple[type, ...] = MOVEMENT) -> list[Tensor]:
    """The nearest tensors upstream whose ops are not of these kinds."""
    tensors = upstream([end], lambda tensor: isinstance(tensor.op, through))
    expect(len(tensors) <= MAX_MOVES and sum(prod(tensor.shape) for tensor in tensors) <= MAX_TRACED)
    return [tensor for tensor in tensors if not isinstance(tensor.op, through)]


def sample(tensor: Tensor) -> Array:
    """Positive values to try arithmetic on, each unlike its neighbours."""
    return np.resize(np.arange(1, 252, dtype=np.float32) / 16, tensor.shape)


def evaluate(end: Tensor, given: Mapping[Tensor, Array]) -> Array:
    """The values of `end`, which must follow from the given ones by ops that `fold` knows."""
    values = dict(given)
    for tensor in upstream([end], lambda tensor: tensor not in given):
        if isinstance(tensor.op, Constant):
            values[tensor] = tensor.op.value
        elif tensor.op and tensor not in given:
            with np.errstate(all="ignore"):
                values[tensor] = fold(tensor.op, *(values[source] for source in tensor.inputs))
    return values[end]


def trace(end: Tensor) -> tuple[dict[Tensor, Array], Array]:
    """Numbers every value of the origins of `end`. Gives those numbers, and the ones that land in `end`."""
    numbers, count = {}, 0
    for origin in origins(end):
        numbers[origin] = np.arange(count, count + prod(origin.shape), dtype=np.int32).reshape(origin.shape)
        count += prod(origin.shape)
    return numbers, evaluate(end, numbers)
