"""ONNX's Resize and Upsample, as a table of taps for each axis that changes."""

from math import floor
from typing import Literal

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.movement import pick, positions
from detect.formats.onnx.operators import Ints, operator
from detect.formats.onnx.values import Value, apply, computed
from detect.graph.op import axis_of, require
from detect.graph.resample import Resample
from detect.graph.spatial import Upsample

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def _sources(coordinates: Coordinates, size: int, length: int, scale: float) -> Array:
    """Where each of `length` outputs lies among `size` inputs."""
    at = positions(length).astype(np.float64)
    if coordinates == "asymmetric":
        return at / scale
    if length == 1 and coordinates in ("align_corners", "pytorch_half_pixel"):
        return at
    if coordinates == "align_corners":
        return at * (size - 1) / (length - 1)
    shift = (size - length / scale) / 2 if coordinates == "half_pixel_symmetric" else 0
    return (at + 0.5) / scale - 0.5 + shift


def _nearest(sources: Array, rounding: Rounding, size: int) -> Array:
    sources = sources.astype(np.float32)  # so that a tie stays one
    whole = np.floor if rounding in ("floor", "round_prefer_ceil") else np.ceil
    nudge = {"round_prefer_ceil": 0.5, "round_prefer_floor": -0.5}.get(rounding, 0.0)
    return np.asarray(whole(sources + nudge).clip(0, size - 1), np.int64)


def _interpolation(
    axis: int, sources: Array, size: int, cubic: float | None, exclude_outside: int
) -> Resample:
    reach = 1 if cubic is None else 2
    taps = np.floor(sources).astype(np.int64)[:, None] + np.arange(1 - reach, 1 + reach)
    gap = np.abs(taps - sources[:, None])
    if cubic is None:
        weights = 1 - gap
    else:
        near = ((cubic + 2) * gap - (cubic + 3)) * gap**2 + 1
        weights = np.where(gap <= 1, near, cubic * (((gap - 5) * gap + 8) * gap - 4))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < size)
        weights /= weights.sum(1, keepdims=True)
    return Resample(axis, taps.clip(0, size - 1), weights.astype(np.float32))


@operator("Resize")
def resize(
    x: Value,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    antialias: Literal[0] = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Value:
    if opset < 11:
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "floor"
    chosen = [axis_of(x.shape, axis) for axis in axes or range(x.ndim)]
    before = [x.shape[axis] for axis in chosen]
    if sizes:
        factors = [wanted / size for wanted, size in zip(sizes, before, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            factors = [(min if keep_aspect_ratio_policy == "not_larger" else max)(factors)] * len(before)
        after = [floor(size * factor + 0.5) for size, factor in zip(before, factors, strict=True)]
    else:
        require(scales is not None and scales.ndim == 1, "has neither scales nor sizes")
        factors = np.asarray(scales, np.float32).tolist()
        after = [floor(np.float32(size * factor)) for size, factor in zip(before, factors, strict=True)]

    repeats = [1] * x.ndim
    for axis, size, length, factor in zip(chosen, before, after, factors, strict=True):
        require(length > 0, "would be empty")
        if factor == 1:
            continue
        sources = _sources(coordinate_transformation_mode, size, length, factor)
        if mode != "nearest":
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = apply(_interpolation(axis, sources, size, cubic, exclude_outside), x)
            continue
        indices = _nearest(sources, "ceil" if opset < 11 and factor < 1 else nearest_mode, size)
        if x.ndim == 4 and axis > 1 and np.array_equal(indices, positions(size).repeat(length // size)):
            repeats[axis] = length // size
        else:
            x = pick(x, axis, indices)
    return computed(Upsample((repeats[2], repeats[3])), x) if max(repeats, default=1) > 1 else x


@operator("Upsample")
def upsample(x: Value, scales: Array, *, mode: Mode = "nearest") -> Value:
    return resize(x, scales, mode=mode, opset=10)
