"""Runs a detector over a data set and scores what it finds."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

import detect
from detect.detections import Detections
from detect.errors import InputError
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto, Metric
from detect.evaluation.metrics import GroundTruth, Metrics, coco_average_precisions, voc07_average_precisions
from detect.media.sources import find_sources
from detect.outputs.result import Result

if TYPE_CHECKING:
    from detect.detector import Detector

# Where VOC's and Darknet's word differs from COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


@dataclass(frozen=True)
class ClassScore:
    name: str
    objects: int
    metrics: Metrics
    """`ap`, and for COCO its variants, in percent."""


@dataclass(frozen=True)
class Report:
    metric: Metric
    photos: int
    classes: Sequence[ClassScore]
    unknown: Sequence[str]
    """Labelled classes that the model lacks. They count in no figure."""
    failures: Sequence[str]
    """Why each photo that could not be used failed. Its objects count as missed."""

    @property
    def map(self) -> float:
        """The mean of the classes' `ap`, in percent."""
        return self.means["ap"] or 0.0

    @property
    def means(self) -> Metrics:
        columns = {key: [row.metrics[key] for row in self.classes] for key in self.classes[0].metrics}
        known = {key: [value for value in column if value is not None] for key, column in columns.items()}
        return {key: fmean(values) if values else None for key, values in known.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            **{f"m{key}": value for key, value in self.means.items()},
            "metric": self.metric,
            "photos": self.photos,
            "classes": [{"name": row.name, "objects": row.objects, **row.metrics} for row in self.classes],
            "unknown_classes": list(self.unknown),
            "failures": list(self.failures),
        }


def evaluate(
    detector: "Detector", dataset: Dataset, on_progress: Callable[[int, int], None] = lambda *_: None
) -> Report:
    """Give the detector a low `conf`, such as `dataset.confidence`: AP counts the unsure boxes too."""
    objects = _object_counts(dataset)
    names, unknown = _shared_classes(list(objects), detector)
    from_model, from_labels = np.array(positions(detector.names, names)), positions(dataset.names, names)
    truth, found, failures = [], [], []
    for photo, result in zip(dataset.photos, _results(detector, dataset.photos), strict=True):
        if error := result.error or _size_mismatch(photo, result):
            failures.append(f"{photo.path}: {error}")
            result = Result.failure(result.source, error)
        boxes = replace(result.detections, class_id=from_model[result.detections.class_id], names=names)
        found.append(boxes[boxes.class_id >= 0])
        unit = (result.width or 1, result.height or 1) if dataset.fractional else (1, 1)
        truth.append(_scored_labels(photo.labels, from_labels, unit))
        on_progress(len(found), len(dataset.photos))
    scores = _average_precisions(dataset.metric, truth, found, len(names))
    classes = [ClassScore(name, objects[name], row) for name, row in zip(names, scores, strict=True)]
    return Report(dataset.metric, len(found), classes, unknown, failures)


def _results(detector: "Detector", photos: Sequence[LabelledPhoto]) -> Iterator[Result]:
    """One for each photo. A name in a label file must not be taken for a folder, a wildcard or a video."""
    paths = [photo.path.absolute() for photo in photos]
    usable = {path for path in paths if path.is_file() and next(find_sources(path)).kind == "photo"}
    results = detect.stream(detector, [path for path in paths if path in usable])
    for path in paths:
        yield next(results) if path in usable else Result.failure(str(path), "there is no such photo")


def _size_mismatch(photo: LabelledPhoto, result: Result) -> str | None:
    if photo.size in (None, (result.width, result.height)):
        return None
    stated = "×".join(map(str, photo.size or ()))
    return f"it is {result.width}×{result.height} when upright, but its labels are for {stated}"


def _normalised(name: str) -> str:
    """The same for names that differ only in case, spacing or dialect: `Potted Plant` is `pottedplant`."""
    key = re.sub(r"[\s_-]+", "", name.casefold())
    return _SYNONYMS.get(key, key)


def positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each class stands in `among`, or -1. Classes that share a name count as one."""
    index = {_normalised(name): position for position, name in enumerate(among)}
    return [index.get(_normalised(name), -1) for name in names]


def _object_counts(dataset: Dataset) -> dict[str, int]:
    """Of each class that has any, in the data set's order."""
    merged = positions(dataset.names, dataset.names)
    labels = (label for photo in dataset.photos for label in photo.labels)
    counts = Counter(merged[label.class_id] for label in labels if not label.ignored)
    return {dataset.names[class_id]: counts[class_id] for class_id in sorted(counts)}


def _shared_classes(labelled: list[str], detector: "Detector") -> tuple[list[str], list[str]]:
    """The labelled classes that the detector looks for, and those that its model lacks."""
    sought = [detector.names[index] for index in detector.settings["classes"] or range(len(detector.names))]
    known, wanted = set(map(_normalised, detector.names)), set(map(_normalised, sought))
    shared = [name for name in labelled if _normalised(name) in wanted]
    if not shared:
        raise InputError(
            f"The labels ({_first_few(labelled)}) and the model ({_first_few(sought)}) have no class in common. "
            "If they only spell them differently, rename the model's classes with --names."
        )
    return shared, [name for name in labelled if _normalised(name) not in known]


def _first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:5], "..."] if len(names) > 5 else names)


def _scored_labels(labels: Sequence[Label], class_ids: Sequence[int], unit: tuple[int, int]) -> list[Label]:
    """Those of the shared classes, renumbered, in pixels."""
    scored = []
    for label in labels:
        if (class_id := class_ids[label.class_id]) >= 0:
            xyxy = np.multiply(label.xyxy, (*unit, *unit)).tolist()
            scored.append(label._replace(class_id=class_id, xyxy=tuple(xyxy)))
    return scored


def _average_precisions(
    metric: Metric, truth: GroundTruth, found: Sequence[Detections], classes: int
) -> list[Metrics]:
    if metric == "coco":
        scores = coco_average_precisions(truth, found, classes)
    else:
        scores = [{"ap": ap} for ap in voc07_average_precisions(truth, found, classes)]
    return [{key: value and 100 * value for key, value in row.items()} for row in scores]
