"""Precision and recall, and their average as PASCAL VOC 2007 and as COCO define it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from detect.arrays import Array
from detect.detections import Detections
from detect.evaluation.dataset import Label
from detect.evaluation.matching import IGNORED, TRUE_POSITIVE, Matches, match

type GroundTruth = Sequence[Sequence[Label]]
"""Each photo's labels."""
type Metrics = dict[str, float | None]


class OperatingPoint(NamedTuple):
    """Precision, recall and F1 in percent, of the boxes above `best_conf`. That is None if no box is right."""

    precision: float = 0.0
    recall: float = 0.0
    f1: float = 0.0
    best_conf: float | None = None


@dataclass(frozen=True, eq=False)
class Curve:
    """Precision and recall, from 0 to 1, as boxes are added one by one, best first."""

    confidence: Array
    true_positives: Array
    """How many there are so far."""
    objects: int

    @property
    def precision(self) -> Array:
        return self.true_positives / np.arange(1, len(self.confidence) + 1)

    @property
    def recall(self) -> Array:
        return self.true_positives / self.objects

    @property
    def f1(self) -> Array:
        boxes = np.arange(1, len(self.confidence) + 1)
        return np.asarray(2 * self.true_positives / (boxes + self.objects))

    @property
    def eleven_point_ap(self) -> float | None:
        """None if there is no object to find."""
        if not self.objects:
            return None
        precision = self.precision
        has_recall = (10 * self.true_positives >= tenths * self.objects for tenths in range(11))
        return fmean(precision[reached].max(initial=0) for reached in has_recall)

    @cached_property
    def best(self) -> OperatingPoint:
        next_confidence = np.pad(self.confidence, (0, 1))[1:]
        f1 = self.f1 * (self.confidence > next_confidence)  # no threshold parts boxes of equal confidence
        if not f1.any():
            return OperatingPoint()
        last = f1.argmax()
        precision, recall, best_f1 = (100 * float(row[last]) for row in (self.precision, self.recall, f1))
        conf = _shortest_between(float(next_confidence[last]), float(self.confidence[last]))
        return OperatingPoint(precision, recall, best_f1, conf)


def _shortest_between(dropped: float, kept: float) -> float:
    """A threshold of few decimals that parts two confidences, as a device compares them."""
    for decimals in range(2, 10):
        threshold = math.floor((dropped + kept) / 2 * 10**decimals + 0.5) / 10**decimals
        if np.float32(dropped) <= np.float32(threshold) < np.float32(kept):
            return float(threshold)
    return dropped


def curves(
    truth: GroundTruth, detections: Sequence[Detections], matches: Sequence[Matches], classes: int
) -> tuple[list[Curve], Curve]:
    """Each class's, and that of all their boxes together."""
    outcome = np.concatenate([photo.outcome for photo in matches])
    class_id = np.concatenate([photo.class_id for photo in detections])
    confidence = np.concatenate([photo.confidence for photo in detections])
    best_first = np.argsort(-confidence, kind="stable")
    best_first = best_first[outcome[best_first] != IGNORED]
    objects = Counter(label.class_id for labels in truth for label in labels if not label.ignored)

    def curve(rows: Array, objects: int) -> Curve:
        return Curve(confidence[rows], np.cumsum(outcome[rows] == TRUE_POSITIVE), objects)

    ranked_classes = class_id[best_first]
    by_class = [curve(best_first[ranked_classes == index], objects[index]) for index in range(classes)]
    return by_class, curve(best_first, objects.total())


def voc07_average_precisions(
    truth: GroundTruth, detections: Sequence[Detections], classes: int
) -> list[float | None]:
    """Each class's, from 0 to 1."""
    matches = [match(labels, boxes, "voc07") for labels, boxes in zip(truth, detections, strict=True)]
    return [curve.eleven_point_ap for curve in curves(truth, detections, matches, classes)[0]]


def coco_average_precisions(
    truth: GroundTruth, detections: Sequence[Detections], classes: int
) -> list[Metrics]:
    """Each class's figures from 0 to 1, by faster-coco-eval; None where it has no object to find."""
    from faster_coco_eval import COCO, COCOeval_faster

    def as_coco(rows: list[dict[str, Any]]) -> Any:
        images = [{"id": image} for image in range(len(truth))]
        categories = [{"id": class_id} for class_id in range(classes)]
        annotations = [row | {"id": number} for number, row in enumerate(rows, 1)]
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    labelled = [
        _annotation(image, label.class_id, label.xyxy, label.area) | {"iscrowd": int(label.ignored)}
        for image, labels in enumerate(truth)
        for label in labels
    ]
    detected = [
        _annotation(image, class_id, box) | {"score": score}
        for image, photo in enumerate(detections)
        for class_id, box, score in zip(
            photo.class_id.tolist(), photo.xyxy.tolist(), photo.confidence.tolist(), strict=True
        )
    ]
    evaluation = COCOeval_faster(as_coco(labelled), as_coco(detected), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    # Its axes are IoU threshold, recall, class, object size and the cap on detections, whose last is 100.
    by_class = evaluation.eval["precision"][..., -1].transpose(2, 3, 0, 1)
    return [_coco_summary(precision) for precision in by_class]


def _annotation(image: int, class_id: int, xyxy: Sequence[float], area: float = 0) -> dict[str, Any]:
    left, top, right, bottom = xyxy
    width, height = right - left, bottom - top
    box = [left, top, width, height]
    return {"image_id": image, "category_id": class_id, "bbox": box, "area": area or width * height}


def _coco_summary(precision: Array) -> Metrics:
    any_size, small, medium, large = precision
    curves = {"ap": any_size, "ap50": any_size[0], "ap75": any_size[5]}
    curves |= {"ap_small": small, "ap_medium": medium, "ap_large": large}
    return {name: float(curve.mean()) if curve.min() >= 0 else None for name, curve in curves.items()}
