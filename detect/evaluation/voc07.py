"""Average precision as the PASCAL VOC 2007 challenge defines it."""

from collections.abc import Sequence

import numpy as np

from detect.arrays import Array
from detect.detections import Detections
from detect.evaluation.dataset import Label

MIN_IOU = 0.5


def average_precisions(
    truth: Sequence[Sequence[Label]], found: Sequence[Detections], classes: int
) -> list[float | None]:
    """The 11-point AP of each class, from 0 to 1; None for a class with no object to find."""
    outcome = np.concatenate([_judge(*photo) for photo in zip(truth, found, strict=True)])
    class_id = np.concatenate([photo.class_id for photo in found])
    best_first = np.argsort(-np.concatenate([photo.confidence for photo in found]), kind="stable")
    outcome, class_id = outcome[best_first], class_id[best_first]
    wanted = [label.class_id for labels in truth for label in labels if not label.ignored]
    return [
        _eleven_point(outcome[(class_id == index) & (outcome >= 0)], objects) if objects else None
        for index, objects in enumerate(np.bincount(np.array(wanted, int), minlength=classes))
    ]


def _judge(labels: Sequence[Label], found: Detections) -> Array:
    """For each detection of one photo: 1 if right, 0 if wrong or repeated, -1 if it goes unscored."""
    outcome = np.zeros(len(found), np.int8)
    if not labels:
        return outcome
    overlap = _iou(found.xyxy[:, None], np.array([label.xyxy for label in labels]))
    overlap *= found.class_id[:, None] == [label.class_id for label in labels]
    taken = set()
    for row in np.flatnonzero(overlap.max(axis=1) >= MIN_IOU):
        nearest = overlap[row].argmax()
        outcome[row] = -1 if labels[nearest].ignored else nearest not in taken
        taken.add(nearest)
    return outcome


def _iou(a: Array, b: Array) -> Array:
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return np.asarray(shared / np.maximum(union, 1e-9))


def _eleven_point(right: Array, objects: int) -> float:
    hits = np.cumsum(right, dtype=np.int64)
    precision = hits / np.arange(1, len(hits) + 1)
    return float(np.mean([precision[10 * hits >= tenths * objects].max(initial=0) for tenths in range(11)]))
