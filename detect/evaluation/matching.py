"""Which box found which object, at an IoU of 0.5, by VOC's rule or by COCO's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detect.arrays import Array
from detect.detections import Detections
from detect.evaluation.dataset import Label, Metric

MIN_IOU = 0.5
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1


class Matches(NamedTuple):
    """For one photo. Boxes choose best first, so dropping the unsure ones changes no other's outcome."""

    outcome: Array
    """Of each detection."""
    confidence: Array
    """Of the detection that found each label; -inf for one that none did."""


def match(labels: Sequence[Label], detections: Detections, metric: Metric) -> Matches:
    """A second box on the same object is a false positive.

    In VOC, a box can claim only the object that it overlaps most. In COCO it falls back on the next, and
    is ignored if most of it lies in a crowd.
    """
    outcome, confidence = np.full(len(detections), FALSE_POSITIVE, np.int8), np.full(len(labels), -np.inf)
    if not labels:
        return Matches(outcome, confidence)
    is_ignored = np.array([label.ignored for label in labels])
    iou = _iou(detections, labels, is_crowd=is_ignored & (metric == "coco"))
    iou *= detections.class_id[:, None] == [label.class_id for label in labels]
    is_free = ~is_ignored
    for row in np.flatnonzero(iou.max(axis=1) >= MIN_IOU):
        if metric == "voc07":
            best = iou[row].argmax()
        elif (free := iou[row] * is_free).max() >= MIN_IOU:
            best = len(labels) - 1 - free[::-1].argmax()  # of equals, pycocotools takes the last
        else:
            best = (iou[row] * is_ignored).argmax()
        if is_ignored[best] and iou[row, best] >= MIN_IOU:
            outcome[row] = IGNORED
        elif is_free[best] and iou[row, best] >= MIN_IOU:
            outcome[row], confidence[best], is_free[best] = TRUE_POSITIVE, detections.confidence[row], False
    return Matches(outcome, confidence)


def misnamed(missed: Sequence[Label], detections: Detections) -> Iterator[tuple[int, int]]:
    """Pairs of a missed object and a box of another class that lies on it, by index. Each is in one at most."""
    if not missed:
        return
    iou = _iou(detections, missed)
    iou *= detections.class_id[:, None] != [label.class_id for label in missed]
    for row in np.flatnonzero(iou.max(axis=1) >= MIN_IOU).tolist():
        if iou[row, best := int(iou[row].argmax())] >= MIN_IOU:
            iou[:, best] = 0
            yield best, row


def _iou(detections: Detections, labels: Sequence[Label], is_crowd: Array | bool = False) -> Array:
    """(detections, labels). With a crowd, it is the share of the box that lies inside."""
    a, b = detections.xyxy[:, None].astype(float), np.array([label.xyxy for label in labels])
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(0).prod(-1)
    area_a, area_b = (a[..., 2:] - a[..., :2]).prod(-1), (b[..., 2:] - b[..., :2]).prod(-1)
    union = np.where(is_crowd, area_a, area_a + area_b - intersection)
    return np.asarray(intersection / np.maximum(union, 1e-9))
