"""Cuts a large photo into tiles, and merges what was found in them.

Tiles come in levels, each of twice the size of the last, up to the whole photo. Neighbours overlap, so an object of
any size lies whole within a tile of some level, and is large enough there to be found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np

from detect.arrays import Array
from detect.compiler.resize import Rectangle
from detect.detections import Detections
from detect.errors import InputError
from detect.graph.op import Pair
from detect.graph.thresholds import Thresholds
from detect.overlaps import area, intersection, iou

MIN_TILE = 32
MAX_TILES = 20_000
OVERLAP = 0.2
"""Of a tile's side, at least."""
_WORTH_TILING = 1.25
"""A photo that is no more times a tile's size is seen well enough whole."""
_EDGE = 0.015
"""A box that comes within this share of its tile's side of a seam may be cut."""
_SAME_OBJECT = 0.5
_INSIDE = 0.7
_FRAGMENT_DOUBT = 0.7
"""What no tile saw whole is often part of something else, and goes this much of the way to the threshold."""
_PAIRS_AT_ONCE = 1 << 18


def tiles(size: Pair, tile: Pair) -> list[Rectangle]:
    """The whole photo comes last."""
    rectangles: list[Rectangle] = []
    while size[0] > _WORTH_TILING * tile[0] or size[1] > _WORTH_TILING * tile[1]:
        tops, lefts = map(_starts, size, tile)
        if len(tops) * len(lefts) > MAX_TILES:
            raise InputError(f"This photo would make over {MAX_TILES:,} tiles. Give a larger --tile-size.")
        fitted = min(tile[0], size[0]), min(tile[1], size[1])
        rectangles += [Rectangle(top, left, fitted) for top, left in product(tops, lefts)]
        tile = 2 * tile[0], 2 * tile[1]
    return [*rectangles, Rectangle(0, 0, size)]


def _starts(length: int, side: int) -> list[int]:
    room = max(length - side, 0)
    steps = ceil(room / (side * (1 - OVERLAP)))
    return [room * step // max(steps, 1) for step in range(steps + 1)]


def merge(parts: Sequence[Detections], rectangles: Sequence[Rectangle], thresholds: Thresholds) -> Detections:
    """What was found in each of `tiles`, as one result for the photo."""
    if len(parts) == 1:
        return parts[0]
    windows = np.array(
        [(left, top, left + size[1], top + size[0]) for top, left, size in rectangles], np.float32
    )
    tile = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    found, window = Detections.joined(parts), windows[tile]
    found.xyxy[:] += window[:, [0, 1, 0, 1]]
    if found.keypoints is not None:
        found.keypoints[..., :2] += window[:, None, :2]

    reach = _EDGE * np.tile(window[:, 2:] - window[:, :2], 2)
    is_cut = ((np.abs(found.xyxy - window) <= reach) & (window != windows[-1])).any(1)
    order = np.lexsort((-found.confidence, is_cut))
    found, window, tile, is_cut = found[order], window[order], tile[order], is_cut[order]

    leaders = list(range(len(found)))
    for other, first in _same_objects(found, window, tile, is_cut, thresholds.agnostic):
        # A duplicate speaks for its leader only among fragments, which chain along an object.
        if leaders[other] == other and (leaders[first] == first or is_cut[first]):
            leaders[other] = leaders[first]
    return _fused(found, np.array(leaders, int), is_cut, thresholds.conf)


def _fused(found: Detections, leaders: Array, is_cut: Array, threshold: float) -> Detections:
    """A box for each leader: the mean of its whole views by confidence, or else the span of its fragments."""
    spans, sums, weights = found.xyxy.copy(), np.zeros(found.xyxy.shape), np.zeros((len(found), 1))
    np.minimum.at(spans[:, :2], leaders, found.xyxy[:, :2])
    np.maximum.at(spans[:, 2:], leaders, found.xyxy[:, 2:])
    weight = np.where(is_cut, 0, found.confidence)[:, None]
    np.add.at(sums, leaders, weight * found.xyxy)
    np.add.at(weights, leaders, weight)
    boxes = np.divide(sums, weights, out=spans, where=weights > 0, casting="same_kind")

    confidence = found.confidence.copy()
    np.maximum.at(confidence, leaders, found.confidence * (found.class_id == found.class_id[leaders]))
    confidence[is_cut] -= _FRAGMENT_DOUBT * (confidence[is_cut] - threshold)
    kept = np.unique(leaders)
    return replace(found, xyxy=boxes, confidence=confidence)[
        kept[np.argsort(-confidence[kept], kind="stable")]
    ]


def _same_objects(
    found: Detections, window: Array, tile: Array, is_cut: Array, agnostic: bool
) -> list[list[int]]:
    """Pairs of a box and an earlier one that shows the same object from another tile, in order."""
    pairs = [np.empty((0, 2), int)]
    boxes = found.xyxy
    for first, other in _side_by_side(boxes):
        competes = (found.class_id[first] == found.class_id[other]) | agnostic
        wanted = (tile[first] != tile[other]) & (competes | is_cut[other])
        first, other, competes = first[wanted], other[wanted], competes[wanted]
        # Only where both tiles could see can two boxes be expected to agree.
        seen = intersection(window[first], window[other])
        agree = iou(intersection(boxes[first], seen), intersection(boxes[other], seen)) > _SAME_OBJECT
        is_within = area(intersection(boxes[first], boxes[other])) > _INSIDE * area(boxes[other])
        is_part = is_cut[other] & ~is_cut[first] & is_within
        is_sure = found.confidence[first] > found.confidence[other] / 2
        same = np.where(competes, agree | is_part, agree & is_part) & is_sure
        pairs.append(np.column_stack([other[same], first[same]]))
    return sorted(np.concatenate(pairs).tolist())


def _side_by_side(boxes: Array) -> Iterator[tuple[Array, Array]]:
    """The pairs that overlap, each with its lower index first. A sweep from the left finds them."""
    order = np.argsort(boxes[:, 0])
    left, top, right, bottom = boxes[order].T
    counts = np.maximum(np.searchsorted(left, right) - np.arange(len(order)) - 1, 0)
    for rows in np.array_split(np.arange(len(order)), counts.sum() // _PAIRS_AT_ONCE + 1):
        one = np.repeat(rows, counts[rows])
        two = one + 1 + np.arange(len(one)) - np.repeat(counts[rows].cumsum() - counts[rows], counts[rows])
        meets = (top[one] < bottom[two]) & (top[two] < bottom[one])
        one, two = order[one[meets]], order[two[meets]]
        yield np.minimum(one, two), np.maximum(one, two)
