"""Average precision, as PASCAL VOC 2007 and as COCO define it. Figures run from 0 to 1."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from detect.arrays import Array
from detect.detections import Detections
from detect.evaluation.dataset import Label

type GroundTruth = Sequence[Sequence[Label]]
"""Each photo's labels."""
type Metrics = dict[str, float | None]

MIN_IOU = 0.5
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1


def voc07_average_precisions(
    truth: GroundTruth, detections: Sequence[Detections], classes: int
) -> list[float | None]:
    """The 11-point AP of each class; None for a class with no object to find."""
    outcome = np.concatenate([_match(*photo) for photo in zip(truth, detections, strict=True)])
    class_id = np.concatenate([photo.class_id for photo in detections])
    best_first = np.argsort(-np.concatenate([photo.confidence for photo in detections]), kind="stable")
    outcome, class_id = outcome[best_first], class_id[best_first]
    labelled_classes = [label.class_id for labels in truth for label in labels if not label.ignored]
    objects = Counter(labelled_classes)
    return [_eleven_point_ap(outcome[class_id == index], objects[index]) for index in range(classes)]


def _match(labels: Sequence[Label], detections: Detections) -> Array:
    """The outcome of each of a photo's detections. A second one of the same object is a false positive."""
    outcome = np.full(len(detections), FALSE_POSITIVE, np.int8)
    if not labels:
        return outcome
    iou = _iou(detections.xyxy[:, None], np.array([label.xyxy for label in labels]))
    iou *= detections.class_id[:, None] == [label.class_id for label in labels]
    matched = set()
    for row in np.flatnonzero(iou.max(axis=1) >= MIN_IOU):
        best = iou[row].argmax()
        if labels[best].ignored:
            outcome[row] = IGNORED
        elif best not in matched:
            outcome[row] = TRUE_POSITIVE
        matched.add(best)
    return outcome


def _iou(a: Array, b: Array) -> Array:
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - intersection
    return np.asarray(intersection / np.maximum(union, 1e-9))


def _eleven_point_ap(outcome: Array, objects: int) -> float | None:
    if not objects:
        return None
    true_positives = np.cumsum(outcome[outcome != IGNORED] == TRUE_POSITIVE)
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    has_recall = (10 * true_positives >= tenths * objects for tenths in range(11))
    return fmean(precision[reached].max(initial=0) for reached in has_recall)


def coco_average_precisions(
    truth: GroundTruth, detections: Sequence[Detections], classes: int
) -> list[Metrics]:
    """Each class's figures, by faster-coco-eval; None where it has no object to find."""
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
