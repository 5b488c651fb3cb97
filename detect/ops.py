"""Single ops on your own feature maps. docs/ops.md gives each one's exact meaning.

Maps are NCHW, as NumPy or pyopencl arrays, and results are of the same kind. NumPy arrays run on `device`
(as for Detector); pyopencl arrays run on their own queue, without waiting. Sizes are (height, width).
"""

from collections.abc import Sequence
from math import isfinite
from operator import index
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from detect.arrays import Array
from detect.errors import InputError, ModelError
from detect.graph.nms import MAX_BOXES, Nms
from detect.graph.op import DType, Pair
from detect.graph.roi import RoiAlign, RoiOp, RoiPool
from detect.graph.spatial import Reorg
from detect.graph.ssd import PriorBox, prior_sides
from detect.graph.yolo import Region
from detect.runtime.single import DeviceArray, Queue, as_operand, empty_like, run_op, to_device

__all__ = ["nms", "prior_box", "region", "reorg", "roi_align", "roi_pool"]

type Size = int | Sequence[int]
type DeviceChoice = str | int | None


def reorg[AnyArray: (Array, DeviceArray)](
    x: AnyArray, stride: int, *, device: DeviceChoice = None
) -> AnyArray:
    """Darknet's reorg: (N, C, H, W) becomes (N, C·stride², H/stride, W/stride). It is not SpaceToDepth."""
    source, queue = as_operand("x", x)
    op = Reorg(_whole("stride", stride))
    return cast(AnyArray, run_op(op, [source], queue or device, output_type=source.dtype.name))


def region[AnyArray: (Array, DeviceArray)](
    x: AnyArray,
    anchors: ArrayLike,
    *,
    thresh: float = 0.0,
    classfix: int = 0,
    softmax: bool = True,
    device: DeviceChoice = None,
) -> AnyArray:
    """Darknet's region layer: float32 rows of cx, cy, w, h, objectness, scores, as (N, rows·cols·A, 5+K).

    `anchors` are (width, height) pairs in cells, and boxes are fractions of the image. A score becomes 0
    unless it is above `thresh`; with `classfix=-1`, also where objectness is below 0.5.
    """
    source, queue = as_operand("x", x)
    sides = _numbers("anchors", anchors)
    if len(sides) % 2:
        raise InputError(f"anchors must be (width, height) pairs, but there are {len(sides)} numbers.")
    op = Region(
        tuple(zip(sides[::2], sides[1::2], strict=True)),
        "softmax" if softmax else "sigmoid",
        threshold=_number("thresh", thresh),
        min_objectness=0.5 if _choice("classfix", classfix, (-1, 0, 1, 2)) == -1 else 0.0,
    )
    return cast(AnyArray, run_op(op, [source], queue or device))


def prior_box(
    map_size: Size,
    image_size: Size,
    min_sizes: ArrayLike,
    max_sizes: ArrayLike = (),
    aspect_ratios: ArrayLike = (),
    *,
    flip: bool = True,
    clip: bool = False,
    variances: ArrayLike = (0.1, 0.1, 0.2, 0.2),
    step: float | Sequence[float] | None = None,
    offset: float = 0.5,
    dtype: DTypeLike = np.float32,
    device: DeviceChoice | Queue = None,
) -> Any:
    """SSD's priors, as (2, priors, 4): corners as fractions of the image, then variances.

    Sizes and `step` count pixels. The result is a pyopencl array if `device` is a pyopencl queue.
    """
    lists = {"min_sizes": min_sizes, "max_sizes": max_sizes, "aspect_ratios": aspect_ratios}
    small, large, ratios = (_numbers(name, values) for name, values in lists.items())
    try:
        sides = prior_sides(small, large, ratios, flip)
    except ModelError as error:
        raise InputError(f"prior_box {error}.") from None
    spread = _numbers("variances", variances)
    op = PriorBox(
        sides,
        spread * 4 if len(spread) == 1 else spread,
        bool(clip),
        None if step is None else _two("step", _numbers("step", step)),
        _number("offset", offset),
        _size("image_size", image_size),
    )
    output_type = cast(DType, _choice("dtype", np.dtype(dtype).name, ("float32", "float16")))
    shape = (1, 1, *_size("map_size", map_size))
    return run_op(op, [], device, output_type=output_type, shapes=[shape, shape]).reshape(2, -1, 4)


def roi_pool[AnyArray: (Array, DeviceArray)](
    x: AnyArray,
    rois: ArrayLike | DeviceArray,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    convention: Literal["caffe", "acl"] = "caffe",
    device: DeviceChoice = None,
) -> AnyArray:
    """The maximum of each bin of each roi, as (rois, C, *output_size).

    `rois` are rows of (batch, x1, y1, x2, y2). One whose batch is absent, or that holds NaN, gives zeros.
    """
    op = RoiPool(
        _size("output_size", output_size),
        _number("spatial_scale", spatial_scale),
        _choice("convention", convention, ("caffe", "acl")),
    )
    return cast(AnyArray, _cut_out(op, x, rois, device))


def roi_align[AnyArray: (Array, DeviceArray)](
    x: AnyArray,
    rois: ArrayLike | DeviceArray,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    convention: Literal["torchvision", "acl"] = "torchvision",
    device: DeviceChoice = None,
) -> AnyArray:
    """The mean of bilinear samples in each bin of each roi, as (rois, C, *output_size).

    `rois` are rows of (batch, x1, y1, x2, y2). One whose batch is absent, or that holds NaN, gives zeros.
    """
    op = RoiAlign(
        _size("output_size", output_size),
        _number("spatial_scale", spatial_scale),
        _whole("sampling_ratio", sampling_ratio),
        bool(aligned),
        _choice("convention", convention, ("torchvision", "acl")),
    )
    return cast(AnyArray, _cut_out(op, x, rois, device))


def nms[AnyArray: (Array, DeviceArray)](
    boxes: AnyArray, scores: ArrayLike | DeviceArray, iou_threshold: float, *, device: DeviceChoice = None
) -> AnyArray:
    """The int64 indices of the (x1, y1, x2, y2) boxes that survive, best first; equal scores go by index.

    A box is dropped when its IoU with a kept one is above the threshold, or its score is NaN or -inf.
    """
    corners, queue = as_operand("boxes", boxes)
    values, _ = as_operand("scores", scores, beside=corners)
    count = values.size
    if values.ndim != 1 or (corners.shape != (count, 4) and (count or corners.size)):
        raise InputError(f"nms needs (n, 4) boxes and n scores, not {corners.shape} and {values.shape}.")
    if not 0 <= _number("iou_threshold", iou_threshold) <= 1:
        raise InputError(f"iou_threshold must be from 0 to 1, not {iou_threshold}.")
    kept = np.empty(0, np.int64)
    if count:
        op = Nms(float(iou_threshold), max_kept=MAX_BOXES)
        slots = run_op(op, [corners.reshape(1, count, 4), values.reshape(1, count, 1)], queue or device)
        indices = (slots.get() if queue else slots)[0, :, 0]
        kept = indices[indices >= 0].astype(np.int64)
    return cast(AnyArray, to_device(queue, kept) if queue else kept)


def _cut_out(op: RoiOp, x: object, rois: object, device: DeviceChoice) -> Any:
    source, queue = as_operand("x", x)
    rows, _ = as_operand("rois", rois, beside=source)
    if rows.shape in ((0,), (0, 5)) and source.ndim == 4:
        return empty_like(source, (0, source.shape[1], *op.output_size))
    return run_op(op, [source, rows], queue or device, output_type=source.dtype.name)


def _choice[Value](name: str, value: Value, choices: tuple[object, ...]) -> Value:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def _whole(name: str, value: Any) -> int:
    try:
        return index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def _number(name: str, value: Any) -> float:
    try:
        if isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a finite number, not {value!r}.")


def _numbers(name: str, values: Any) -> tuple[float, ...]:
    return tuple(_number(f"Each of {name}", value) for value in np.array(values, object).flat)


def _two[Value](name: str, values: Sequence[Value]) -> tuple[Value, Value]:
    if len(values) not in (1, 2):
        raise InputError(f"{name} must be one number or (height, width), not {len(values)} numbers.")
    return values[0], values[-1]


def _size(name: str, size: Any) -> Pair:
    sides = size if isinstance(size, tuple | list) else np.ravel(size).tolist()
    height, width = _two(name, [_whole(name, side) for side in sides])
    if min(height, width) < 1:
        raise InputError(f"{name} must be positive, not {size}.")
    return height, width
