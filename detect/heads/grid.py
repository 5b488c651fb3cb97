"""A dense head as a declaration: which channels hold what, and which of the shared decoders reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil, log2

import numpy as np

from detect.arrays import Array
from detect.graph.editor import Symbol
from detect.graph.elementwise import Activate, Activation
from detect.graph.grid import ClassScores, DecodeGrid, DecodeKeypoints, GridCoding, KeypointCoding, Levels
from detect.graph.movement import Slice
from detect.graph.nms import Nms
from detect.graph.op import require, show
from detect.graph.ssd import Sides
from detect.graph.tracing import expect
from detect.heads.head import Backbone, Head, InputFormat, as_rows
from detect.heads.maps import Part, Probe, sigmoid, softmax

LABELS_BY_KEYPOINTS = {
    (4, 1): ("plate",),
    (4, 2): ("plate", "two-row plate"),
    (5, 1): ("face",),
    (17, 1): ("person",),
}
"""By the numbers of points and classes."""


@dataclass(frozen=True)
class Decoding:
    """See graph/grid.py for the arithmetic."""

    coding: GridCoding
    boxes: Part
    classes: Part
    objectness: Part | None = None
    scores: ClassScores = field(default_factory=ClassScores)
    offset: float = 0.0
    anchors: Sequence[Sides] = ()
    anchor_count: int = 1
    """For a head with several boxes per cell, but no anchors' sizes."""
    strides: Sequence[float] = ()
    keypoints: Part | None = None
    keypoint_coding: KeypointCoding = field(default_factory=KeypointCoding)

    def levels(self, image: Symbol) -> Levels:
        strides = self.strides or [stride_of(tensor, image) for tensor in self.boxes.maps]
        anchors = self.anchors or [((stride, stride),) * self.anchor_count for stride in strides]
        return Levels(tuple(strides), tuple(anchors))


def stride_of(feature_map: Symbol, image: Symbol) -> float:
    """A power of two, if halving and rounding the image's size can have led to the map's."""
    side, cells = max(zip(image.shape[2:], feature_map.shape[2:], strict=True))
    power = 2.0 ** round(log2(side / cells))
    return power if cells in (side // power, ceil(side / power)) else side / cells


def family_head(backbone: Backbone, family: str, decoding: Decoding, pixels: InputFormat, nms: Nms) -> Head:
    """Raises Mismatch if the file decodes anything in another way."""
    levels = decoding.levels(backbone.image)
    expect(all(_agrees(probe, decoding, levels) for probe in backbone.head_maps.probes))
    if backbone.metadata.is_end_to_end:
        nms = Nms(1.0)
    nms = backbone.predictions.nms(nms, decoding.classes.width)
    points = decoding.keypoints.width // decoding.keypoint_coding.values if decoding.keypoints else 0
    labels = LABELS_BY_KEYPOINTS.get((points, decoding.classes.width))
    return replace(grid_head(backbone.image, decoding, nms), family=family, input=pixels, labels=labels)


def grid_head(image: Symbol, decoding: Decoding, nms: Nms) -> Head:
    levels, maps = decoding.levels(image), decoding.boxes.maps
    count = levels.anchor_count
    parts = [p for p in (decoding.boxes, decoding.classes, decoding.objectness, decoding.keypoints) if p]
    for part in parts:
        for tensor, level in zip(part.maps, maps, strict=True):
            require(
                tensor.shape[1:] == (part.maps[0].shape[1], *level.shape[2:])
                and tensor.shape[1] % count == 0
                and 0 <= part.start < part.stop <= tensor.shape[1] // count,
                f"'{tensor.name}' ({show(tensor.shape)}) does not hold channels {part.start} to {part.stop} "
                f"for each of {count} anchors, laid out as in the other maps.",
            )
    all_rows = cache(lambda maps: as_rows(maps, maps[0].shape[1] // count))

    def rows(part: Part) -> Symbol:
        whole: Symbol = all_rows(part.maps)
        return whole if part.width == whole.shape[2] else whole.then(Slice(2, part.start, part.stop))

    boxes = rows(decoding.boxes).then(DecodeGrid(levels, decoding.coding, decoding.offset), *maps)
    classes, rule = decoding.classes, decoding.scores
    is_plain = not decoding.objectness and (rule.activation, rule.powers[1]) == ("sigmoid", 1)
    if is_plain and classes.width * count == classes.maps[0].shape[1]:  # the convolutions do it for free
        activated = tuple(tensor.then(Activate(Activation("sigmoid"))) for tensor in classes.maps)
        scores = rows(classes._replace(maps=activated))
    else:
        scores = rows(classes).then(rule, *map(rows, filter(None, [decoding.objectness])))
    # Boxes that are fractions of the image hold its size.
    any_size = [tensor for part in parts for tensor in part.maps if decoding.coding != "sigmoid_sizes"]
    head = Head(boxes, scores, nms, maps=any_size, stride=ceil(max(levels.strides)))
    if not (points := decoding.keypoints):
        return head
    op = DecodeKeypoints(levels, decoding.keypoint_coding)
    return replace(head, keypoints=lambda kept: kept.then(op, rows(points), *maps))


def corners(coding: GridCoding, t: Array, points: Array, stride: float, anchors: Array) -> Array:
    """DecodeGrid in NumPy, for rows of one level."""
    if coding == "distances":
        bins = t.reshape(len(t), 4, t.shape[1] // 4)
        distances = t if t.shape[1] == 4 else softmax(bins, 2) @ np.arange(bins.shape[2])
        return np.asarray(np.tile(points, 2) + distances * (-1, -1, 1, 1) * stride)
    if coding == "log_sizes":
        shift, growth = t[:, :2], np.exp(t[:, 2:])
    elif coding == "anchor_ratios":
        shift, growth = 2 * sigmoid(t[:, :2]) - 1, (2 * sigmoid(t[:, 2:])) ** 2
    else:
        shift, growth = np.tanh(t[:, :2]), sigmoid(t[:, 2:])
    centres, halves = points + shift * stride, growth * anchors / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _agrees(probe: Probe, decoding: Decoding, levels: Levels) -> bool:
    """Whether each value that the file decodes for this cell is one that we would."""
    theirs = np.concatenate([values for _, values in probe.decoded.values()])
    stride, anchors = levels.strides[probe.level], np.array(levels.anchors[probe.level])
    cell = np.array([probe.column, probe.row])

    def given(part: Part) -> Array:
        return probe.given[part.maps[probe.level]].reshape(len(anchors), -1)[:, part.start : part.stop]

    boxes = corners(
        decoding.coding, given(decoding.boxes), (cell + decoding.offset) * stride, stride, anchors
    )
    coordinates = [boxes, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]
    if decoding.keypoints:
        op = decoding.keypoint_coding
        t = given(decoding.keypoints).reshape(len(anchors), -1, op.values)[..., :2]
        unit = anchors[:, None] if op.unit == "anchor" else stride
        coordinates.append((cell + op.offset) * stride + op.gain * t * unit)
    scores = sigmoid(given(decoding.classes)) ** decoding.scores.powers[1]
    if decoding.objectness:
        scores = scores * sigmoid(given(decoding.objectness)) ** decoding.scores.powers[0]
    is_coordinate = _is_among(theirs, np.concatenate([array.ravel() for array in coordinates]), 2e-3 * stride)
    return bool((is_coordinate | _is_among(theirs, scores.ravel(), 1e-5)).all())


def _is_among(values: Array, known: Array, tolerance: float) -> Array:
    known = np.sort(known)
    nearest_above = known[np.searchsorted(known, values - tolerance).clip(max=len(known) - 1)]
    return np.asarray(np.abs(nearest_above - values) <= tolerance)
