"""ONNX's ops that rearrange values, and those that make shapes and constants."""

from itertools import accumulate
from math import ceil, prod
from typing import Literal

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.file import DTYPES
from detect.formats.onnx.operators import Ints, operator
from detect.formats.onnx.tokens import gather_best
from detect.formats.onnx.values import Value, apply, computed, foldable, reshaped, transposed
from detect.graph.editor import Symbol
from detect.graph.movement import Concat, Reshape, Slice
from detect.graph.op import axis_of, ceil_div, feature_map, require, show, with_axis
from detect.graph.resample import MAX_LENGTH, Resample
from detect.graph.spatial import Reorg


def pick(x: Value, axis: int, indices: Array, fill: float = 0.0) -> Value:
    """The entries at `indices` along an axis, and `fill` for an index of -1."""
    foldable(indices.shape)
    if not isinstance(x, Symbol):
        foldable(with_axis(x.shape, axis, len(indices)))
        outside = (indices < 0).reshape(-1, *[1] * (x.ndim - axis - 1))
        return np.where(outside, np.array(fill).astype(x.dtype), x.take(indices, axis))
    require(len(indices), "would be empty")
    first, step = int(indices[0]), int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if first >= 0 and step > 0 and (np.diff(indices) == step).all():
        return sliced(x, axis, range(first, int(indices[-1]) + 1, step))
    taps = indices[:, None]
    return computed(Resample(axis, np.maximum(taps, 0), (taps >= 0).astype(np.float32), fill), x)


def positions(length: int) -> Array:
    require(0 <= length <= MAX_LENGTH, f"would have an axis of {length}; the limit is {MAX_LENGTH}")
    return np.arange(length)


def sliced(x: Value, axis: int, span: range) -> Value:
    if span == range(x.shape[axis]):
        return x
    if span.step < 0:
        return pick(x, axis, span.start + span.step * positions(len(span)))
    return apply(
        Slice(axis, span.start, span.stop, span.step if len(span) > 1 or not span else x.shape[axis]), x
    )


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Dropout")
def dropout(
    x: Value, ratio: float | None = None, training_mode: Array | None = None, *, seed: int = 0
) -> Value:
    require(training_mode is None or not training_mode.any(), "is in training mode")
    return x


@operator("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: Literal["up"] = "up") -> Value:
    """Floats of every width stay float32."""
    require(to in DTYPES, f"casts to ONNX type {to}, which is not supported")
    dtype = np.dtype(DTYPES[to])
    if isinstance(x, Symbol):
        require(dtype.kind == "f", "turns values from the photo into integers, which is not supported")
        return x
    return x.astype(dtype).astype(np.float32 if dtype.kind == "f" else dtype, copy=False)


@operator("Reshape")
def reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    if isinstance(x, Symbol) or (x.size and not allowzero):
        require(not (allowzero and 0 in shape), "would be empty")
        return reshaped(x, Reshape(shape).shape(x.shape))
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return reshaped(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    if axes is None:
        return reshaped(x, [size for size in x.shape if size != 1])
    dropped = {axis_of(x.shape, axis) for axis in axes}
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    return reshaped(x, np.expand_dims(np.broadcast_to(False, x.shape), axes).shape)


@operator("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return transposed(x, *(reversed(range(x.ndim)) if perm is None else perm))


@operator("Concat")
def concat(*parts: Value, axis: int) -> Value:
    filled = [part for part in parts if prod(part.shape)] or parts
    return filled[0] if len(filled) == 1 else apply(Concat(axis_of(filled[0].shape, axis)), *filled)


@operator("Split")
def split(
    x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Value]:
    axis = axis_of(x.shape, axis)
    length = x.shape[axis]
    if split is None:
        share = ceil_div(length, outputs)
        split = (*[share] * (outputs - 1), length - share * (outputs - 1))
    require(
        sum(split) == length and len(split) == outputs and min(split) >= 0,
        f"cannot split {length} into {outputs} parts of {', '.join(map(str, split))}",
    )
    return [
        sliced(x, axis, range(end - size, end)) for size, end in zip(split, accumulate(split), strict=True)
    ]


@operator("Slice")
def slice_axes(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        axis = axis_of(x.shape, axis)
        x = sliced(x, axis, range(x.shape[axis])[max(start, -x.shape[axis]) : end : step])
    return x


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x.shape, axis)
    length = x.shape[axis]
    if isinstance(indices, Symbol):
        require(prod(x.shape[:axis]) == 1, "only takes computed indices for one photo")
        rows = gather_best(
            reshaped(x, (1, length, prod(x.shape[axis + 1 :]))),
            reshaped(indices, (1, prod(indices.shape), 1)),
        )
        return reshaped(rows, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    require(
        indices.dtype.kind == "i" and ((-length <= indices) & (indices < length)).all(),
        f"has indices outside an axis of {length}",
    )
    picked = pick(x, axis, indices.ravel().astype(np.int64) % length)
    return reshaped(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("ScatterND")
def scatter(x: Value, indices: Array, updates: Value, *, reduction: Literal["none"] = "none") -> Value:
    """Assigning to a slice is exported so. Each result is picked from the old values or the new."""
    count = prod(foldable(x.shape))
    sources = np.arange(count).reshape(x.shape)
    sources[*np.moveaxis(indices, -1, 0)] = np.arange(count, count + prod(foldable(updates.shape))).reshape(
        updates.shape
    )
    both = concat(reshaped(x, (count,)), reshaped(updates, (prod(updates.shape),)), axis=0)
    return reshaped(pick(both, 0, sources.ravel()), x.shape)


@operator("Expand")
def expand(x: Value, shape: Ints) -> Value:
    shape = np.broadcast_shapes(x.shape, shape)
    if not isinstance(x, Symbol):
        return np.broadcast_to(x, foldable(shape))
    x = reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return tile(x, tuple(wanted // size for wanted, size in zip(shape, x.shape, strict=True)))


@operator("Tile")
def tile(x: Value, repeats: Ints) -> Value:
    for axis, (size, count) in enumerate(zip(x.shape, repeats, strict=True)):
        if count != 1:
            x = pick(x, axis, positions(size * count) % size)
    return x


@operator("Pad")
def pad(
    x: Value,
    pads: Ints,
    value: float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:
    chosen = [axis_of(x.shape, axis) for axis in axes or range(x.ndim)]
    for axis, before, after in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        if before or after:
            size = x.shape[axis]
            indices = positions(before + size + after) - before
            if mode == "constant":
                indices = np.where((indices >= 0) & (indices < size), indices, -1)
            else:
                kept = positions(size)[max(-before, 0) : max(size + min(after, 0), 0)]
                require(len(kept), "cuts off all that it should repeat")
                indices = np.pad(kept, (max(before, 0), max(after, 0)), mode)
            x = pick(x, axis, indices, value or 0.0)
    return x


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR"] = "DCR") -> Value:
    return computed(Reorg(blocksize, space_to_depth=True), x)


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    batch, channels, rows, columns = feature_map(x.shape)
    require(blocksize > 0 and channels % blocksize**2 == 0, f"cannot spread {show(x.shape)} by {blocksize}")
    depth = channels // blocksize**2
    if mode == "DCR":
        x = transposed(reshaped(x, (batch, blocksize, blocksize, depth, rows, columns)), 0, 3, 4, 1, 5, 2)
    else:
        x = transposed(reshaped(x, (batch, depth, blocksize, blocksize, rows, columns)), 0, 1, 4, 2, 5, 3)
    return reshaped(x, (batch, depth, rows * blocksize, columns * blocksize))


@operator("Constant")
def constant(given: Array) -> Value:
    return given.astype(np.float32, copy=False) if given.dtype.kind == "f" else given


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
