"""Average precision as COCO defines it, computed by faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

from detect.arrays import Array
from detect.detections import Detections
from detect.evaluation.dataset import Label

Scores = dict[str, float | None]


def average_precisions(
    truth: Sequence[Sequence[Label]], found: Sequence[Detections], classes: int
) -> list[Scores]:
    """Each class's figures, from 0 to 1; None where it has no object to find."""
    from faster_coco_eval import COCO, COCOeval_faster

    def indexed(rows: list[dict[str, Any]]) -> Any:
        return COCO(
            {
                "images": [{"id": image} for image in range(len(truth))],
                "categories": [{"id": class_id} for class_id in range(classes)],
                "annotations": [row | {"id": number} for number, row in enumerate(rows, 1)],
            }
        )

    labelled = [
        _row(image, label.class_id, label.xyxy, label.area) | {"iscrowd": int(label.ignored)}
        for image, labels in enumerate(truth)
        for label in labels
    ]
    detected = [
        _row(image, class_id, box) | {"score": score}
        for image, photo in enumerate(found)
        for class_id, box, score in zip(
            photo.class_id.tolist(), photo.xyxy.tolist(), photo.confidence.tolist(), strict=True
        )
    ]
    evaluation = COCOeval_faster(indexed(labelled), indexed(detected), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    # Its axes are IoU threshold, recall, class, object size and the cap on detections, whose last is 100.
    return [_figures(precision) for precision in evaluation.eval["precision"][..., -1].transpose(2, 3, 0, 1)]


def _row(image: int, class_id: int, xyxy: Sequence[float], area: float = 0) -> dict[str, Any]:
    left, top, right, bottom = xyxy
    width, height = right - left, bottom - top
    box = [left, top, width, height]
    return {"image_id": image, "category_id": class_id, "bbox": box, "area": area or width * height}


def _figures(precision: Array) -> Scores:
    every, small, medium, large = precision
    curves = {"ap": every, "ap50": every[0], "ap75": every[5]}
    curves |= {"ap_small": small, "ap_medium": medium, "ap_large": large}
    return {name: float(curve.mean()) if curve.min() >= 0 else None for name, curve in curves.items()}
