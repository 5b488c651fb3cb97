"""Runs a detector over a data set and scores what it finds."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from detect.arrays import Pixels
from detect.detections import Detections
from detect.errors import InputError
from detect.evaluation import coco, voc07
from detect.evaluation.classes import class_key, positions
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto, Metric
from detect.media.photos import read_photo

if TYPE_CHECKING:
    from detect.detector import Detector

_NOTHING = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), ())


@dataclass(frozen=True)
class ClassScore:
    name: str
    objects: int
    figures: coco.Scores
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
    def means(self) -> coco.Scores:
        columns = {key: [row.figures[key] for row in self.classes] for key in self.classes[0].figures}
        known = {key: [value for value in column if value is not None] for key, column in columns.items()}
        return {key: fmean(values) if values else None for key, values in known.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            **{f"m{key}": value for key, value in self.means.items()},
            "metric": self.metric,
            "photos": self.photos,
            "classes": [{"name": row.name, "objects": row.objects, **row.figures} for row in self.classes],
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

    found = [_NOTHING] * len(dataset.photos)
    sizes, failures = [(1, 1)] * len(found), []
    under_way: deque[int] = deque()

    def usable_photos() -> Iterator[Pixels]:
        for index, photo in enumerate(dataset.photos):
            try:
                pixels = _read(photo)
            except InputError as error:
                failures.append(str(error))
                continue
            sizes[index] = pixels.shape[1], pixels.shape[0]
            under_way.append(index)
            yield pixels

    for boxes in detector.map(usable_photos()):
        index = under_way.popleft()
        boxes = replace(boxes, class_id=from_model[boxes.class_id], names=names)
        found[index] = boxes[boxes.class_id >= 0]
        on_progress(index + 1, len(found))

    truth = [
        _scored_labels(photo.labels, from_labels, size if dataset.fractional else (1, 1))
        for photo, size in zip(dataset.photos, sizes, strict=True)
    ]
    scores = _percentages(dataset.metric, truth, found, len(names))
    classes = [ClassScore(name, objects[name], row) for name, row in zip(names, scores, strict=True)]
    return Report(dataset.metric, len(found), classes, unknown, failures)


def _object_counts(dataset: Dataset) -> dict[str, int]:
    """Of each class that has any, in the data set's order."""
    merged = positions(dataset.names, dataset.names)
    labels = (label for photo in dataset.photos for label in photo.labels)
    counts = Counter(merged[label.class_id] for label in labels if not label.ignored)
    return {dataset.names[class_id]: counts[class_id] for class_id in sorted(counts)}


def _shared_classes(labelled: list[str], detector: "Detector") -> tuple[list[str], list[str]]:
    """The labelled classes that the detector looks for, and those that its model lacks."""
    sought = [detector.names[index] for index in detector.settings["classes"] or range(len(detector.names))]
    known, wanted = set(map(class_key, detector.names)), set(map(class_key, sought))
    shared = [name for name in labelled if class_key(name) in wanted]
    if not shared:
        raise InputError(
            f"The labels ({_some(labelled)}) and the model ({_some(sought)}) have no class in common. "
            "If they only spell them differently, rename the model's classes with --names."
        )
    return shared, [name for name in labelled if class_key(name) not in known]


def _some(names: Sequence[str]) -> str:
    return ", ".join([*names[:5], "..."] if len(names) > 5 else names)


def _read(photo: LabelledPhoto) -> Pixels:
    pixels = read_photo(photo.path).pixels
    height, width, _ = pixels.shape
    if photo.size is not None and photo.size != (width, height):
        raise InputError(
            f"{photo.path} is {width}×{height} when upright, "
            f"but its labels are for {photo.size[0]}×{photo.size[1]}."
        )
    return pixels


def _scored_labels(labels: Sequence[Label], class_ids: Sequence[int], unit: tuple[int, int]) -> list[Label]:
    """Those of the shared classes, renumbered, in pixels."""
    return [
        label._replace(
            class_id=class_ids[label.class_id], xyxy=tuple(np.multiply(label.xyxy, unit * 2).tolist())
        )
        for label in labels
        if class_ids[label.class_id] >= 0
    ]


def _percentages(
    metric: Metric, truth: Sequence[Sequence[Label]], found: Sequence[Detections], classes: int
) -> list[coco.Scores]:
    if metric == "coco":
        scores = coco.average_precisions(truth, found, classes)
    else:
        scores = [{"ap": ap} for ap in voc07.average_precisions(truth, found, classes)]
    return [{key: value and 100 * value for key, value in row.items()} for row in scores]
