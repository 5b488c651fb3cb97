"""What scoring finds out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from detect.detections import Detections
from detect.evaluation.dataset import Label, Metric
from detect.evaluation.metrics import Curve, Metrics, OperatingPoint

METRIC_NAMES = {"voc07": "VOC07 mAP", "coco": "COCO AP"}
AP_NAMES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
}


@dataclass(frozen=True)
class ClassScore:
    name: str
    objects: int
    metrics: Metrics
    """`ap`, and for COCO its variants, in percent."""
    curve: Curve

    @property
    def best(self) -> OperatingPoint:
        return self.curve.best

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "objects": self.objects, **self.metrics, **self.best._asdict()}


@dataclass(frozen=True)
class PhotoErrors:
    """At the confidence with the best F1 over all classes. Class ids index the names that the boxes carry."""

    path: Path
    missed: Sequence[Label]
    false_positives: Detections
    true_positives: Detections

    @property
    def count(self) -> int:
        return len(self.missed) + len(self.false_positives)

    def as_json(self) -> dict[str, Any]:
        counts = {"missed": len(self.missed), "false": len(self.false_positives)}
        return {"photo": str(self.path), **counts, "found": len(self.true_positives)}


@dataclass(frozen=True)
class Report:
    metric: Metric
    photos: int
    classes: Sequence[ClassScore]
    curve: Curve
    """Of all classes' boxes together."""
    confusions: Counter[tuple[str | None, str | None]]
    """By labelled class and the class that a box gave it. None stands for no object, or for no box."""
    worst_photos: Sequence[PhotoErrors]
    unknown: Sequence[str]
    """Labelled classes that the model lacks. They count in no figure."""
    failures: Sequence[str]
    """Why each photo that could not be used failed. Its objects count as missed."""
    notes: Sequence[str] = ()

    @property
    def map(self) -> float:
        """The mean of the classes' `ap`, in percent."""
        return self.means["ap"] or 0.0

    @property
    def means(self) -> Metrics:
        means: Metrics = {}
        for key in self.classes[0].metrics:
            known = [value for row in self.classes if (value := row.metrics[key]) is not None]
            means[key] = fmean(known) if known else None
        return means

    @property
    def best(self) -> OperatingPoint:
        return self.curve.best

    @property
    def overall(self) -> ClassScore:
        return ClassScore("all", sum(row.objects for row in self.classes), self.means, self.curve)

    @property
    def mix_ups(self) -> list[tuple[str, str, int]]:
        """A labelled class, another that the model took it for, and how often; the commonest first."""
        pairs = self.confusions.most_common()
        return [(label, box, count) for (label, box), count in pairs if label and box and label != box]

    def as_json(self) -> dict[str, Any]:
        return {
            **{f"m{key}": value for key, value in self.means.items()},
            **self.best._asdict(),
            "metric": self.metric,
            "photos": self.photos,
            "classes": [row.as_json() for row in self.classes],
            "confusions": [
                {"labelled": label, "predicted": box, "count": count} for label, box, count in self.mix_ups
            ],
            "worst_photos": [photo.as_json() for photo in self.worst_photos],
            "unknown_classes": list(self.unknown),
            "failures": list(self.failures),
        }


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def confidence_text(point: OperatingPoint) -> str:
    return "–" if point.best_conf is None else f"{point.best_conf:.10g}"
