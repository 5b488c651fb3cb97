"""ONNX's ops that only transformers use."""

from math import prod
from typing import Literal

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx.operators import operator
from detect.formats.onnx.values import Value, apply, computed, foldable, reshaped
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate, Activation
from detect.graph.movement import Constant, Slice
from detect.graph.nms import GatherKept, TopK
from detect.graph.normalize import LayerNorm
from detect.graph.op import axis_of, require
from detect.graph.resample import GridSample, Resample
from detect.graph.tracing import MOVEMENT, evaluate


@operator("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return computed(Activate(Activation("gelu" if approximate == "none" else "gelu_tanh")), x)


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Array,
    shift: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axis = axis_of(x.shape, axis)
    tail = foldable(x.shape[axis:])
    scale, shift = (
        np.broadcast_to(0 if a is None else a, tail).astype(np.float32).ravel() for a in (scale, shift)
    )
    return reshaped(
        computed(LayerNorm(axis, scale, shift, epsilon), reshaped(x, (*x.shape[:axis], prod(tail)))), x.shape
    )


@operator("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: Literal[0, 1] = 0,
    mode: Literal["bilinear", "linear"] = "linear",
    padding_mode: Literal["zeros"] = "zeros",
) -> Value:
    return computed(GridSample(bool(align_corners)), x, grid)


@operator("TopK")
def top_k(x: Value, k: int, *, axis: int = -1, largest: Literal[1] = 1, sorted: int = 1) -> list[Value]:
    """The indices come as floats, and serve only `gather_best`."""
    axis = axis_of(x.shape, axis)
    require(prod(x.shape[axis + 1 :]) == 1, "is only supported along the last axis")
    scores = reshaped(x, (prod(x.shape[:axis]), x.shape[axis], 1))
    best = computed(TopK(k), scores)
    numbers = np.broadcast_to(np.arange(foldable(scores.shape)[1], dtype=np.float32)[:, None], scores.shape)
    shape = *x.shape[:axis], k, *x.shape[axis + 1 :]
    return [reshaped(computed(GatherKept(), best, source), shape) for source in (scores, numbers)]


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x.shape, axis)
    if not isinstance(indices, Symbol):
        require(not isinstance(x, Symbol) and x.ndim == indices.ndim, "needs indices that a TopK gave")
        foldable(indices.shape)
        corner = tuple(slice(None if at == axis else size) for at, size in enumerate(indices.shape))
        return np.take_along_axis(np.asarray(x)[corner], indices, axis)
    require(axis == 1 and x.ndim == indices.ndim <= 3 and x.shape[0] == indices.shape[0], "only gathers rows")
    rows = reshaped(x, (*x.shape[:2], prod(x.shape[2:])))
    columns = prod(indices.shape[2:])
    rows = rows if columns == rows.shape[2] else apply(Slice(2, 0, columns), rows)
    return reshaped(gather_best(rows, reshaped(indices, (*indices.shape[:2], columns))), indices.shape)


def gather_best(rows: Value, indices: Value) -> Symbol:
    """From (batch, rows, values), for (batch, k, any) indices that only repeat those of a TopK."""
    assert isinstance(indices, Symbol)
    moves = (*MOVEMENT, Resample)
    match [
        tensor
        for tensor in upstream([indices], lambda t: isinstance(t.op, moves))
        if not isinstance(tensor.op, moves)
    ]:
        case [Symbol(GatherKept(), [Symbol(TopK()) as best, Symbol(Constant())]) as origin]:
            places = np.arange(prod(origin.shape), dtype=np.float32).reshape(origin.shape)
            foldable(indices.shape)
            if (
                indices.shape[:2] == origin.shape[:2]
                and (evaluate(indices, {origin: places}) == places).all()
            ):
                require(
                    rows.shape[:2] == best.inputs[0].shape[:2], "gathers from other rows than were ranked"
                )
                return computed(GatherKept(), best, rows)
    raise ModelError("needs indices that a TopK gave")
