"""Sets predictions against labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from heapq import nlargest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detect.detections import Detections
from detect.errors import InputError
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto
from detect.evaluation.matching import FALSE_POSITIVE, TRUE_POSITIVE, Matches, match, misnamed
from detect.evaluation.metrics import Metrics, coco_average_precisions, curves
from detect.evaluation.predictions import SavedPredictions, detected
from detect.evaluation.report import ClassScore, PhotoErrors, Report
from detect.outputs.result import Result

if TYPE_CHECKING:
    from detect.detector import Detector

type OnProgress = Callable[[int, int], None]

WORST_PHOTOS = 20
_HIGH_CUT_OFF = 0.05
# Where VOC's and Darknet's word differs from COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def evaluate(detector: "Detector", dataset: Dataset, on_progress: OnProgress = lambda *_: None) -> Report:
    """Give the detector a low `conf`, such as `dataset.confidence`: AP counts the unsure boxes too."""
    sought = [detector.names[index] for index in detector.settings["classes"] or range(len(detector.names))]
    return _score(dataset, detected(detector, dataset.photos), detector.names, sought, on_progress)


def evaluate_saved(
    path: str | PathLike[str],
    dataset: Dataset,
    *,
    conf: float | None = None,
    classes: Iterable[str] | None = None,
) -> Report:
    """Scores a file of predictions. Unless it lists its model's classes, every labelled class is scored."""
    saved = SavedPredictions(Path(path), dataset)
    names = saved.names if saved.model_classes else [*saved.names, *dataset.names]
    sought = list(classes or names)
    if -1 in (places := positions(sought, names)):
        raise InputError(f"There is no class called {sought[places.index(-1)]!r} in {path}.")
    report = _score(dataset, saved.results(-1 if conf is None else conf), names, sought, lambda *_: None)
    notes = []
    if saved.unused:
        notes.append(f"{saved.unused:,} of the photos in {path} are not in the data set, and were left out.")
    if absent := [row.name for row in report.classes if positions([row.name], saved.names) == [-1]]:
        notes.append(
            f"With no box in {path}, these score 0 (--classes narrows the list): {_first_few(absent)}."
        )
    if saved.least_confidence > max(_HIGH_CUT_OFF, conf or 0):
        notes.append(
            f"{path} has no box below a confidence of {saved.least_confidence:.2g}, which lowers AP. "
            f"For the model's own AP, save its boxes with --conf {dataset.confidence}."
        )
    return replace(report, notes=notes)


def _score(
    dataset: Dataset,
    results: Iterable[Result],
    model_names: Sequence[str],
    sought: Sequence[str],
    on_progress: OnProgress,
) -> Report:
    objects = _object_counts(dataset)
    scored, unknown = _shared_classes(list(objects), model_names, sought)
    # The model's other classes follow. Nobody labelled them, so their boxes count only as confusions.
    names = scored + [name for name, at in zip(sought, positions(sought, scored), strict=True) if at < 0]
    from_model, from_labels = np.array(positions(model_names, names)), positions(dataset.names, scored)
    truth, everything, failures = [], [], {}
    for index, (photo, result) in enumerate(zip(dataset.photos, results, strict=True)):
        if error := result.error or _size_mismatch(photo, result):
            failures[index] = f"{photo.path}: {error}"
            result = Result.failure(result.source, error)
        boxes = replace(result.detections, class_id=from_model[result.detections.class_id], names=names)
        everything.append(boxes[boxes.class_id >= 0])
        unit = (result.width or 1, result.height or 1) if dataset.fractional else (1, 1)
        truth.append(_scored_labels(photo.labels, from_labels, unit))
        on_progress(index + 1, len(dataset.photos))

    detections = [boxes[boxes.class_id < len(scored)] for boxes in everything]
    matches = [match(labels, boxes, dataset.metric) for labels, boxes in zip(truth, detections, strict=True)]
    by_class, overall = curves(truth, detections, matches, len(scored))
    precisions: list[Metrics] = [{"ap": curve.eleven_point_ap} for curve in by_class]
    if dataset.metric == "coco":
        precisions = coco_average_precisions(truth, detections, len(scored))
    classes = [
        ClassScore(name, objects[name], {key: value and 100 * value for key, value in row.items()}, curve)
        for name, row, curve in zip(scored, precisions, by_class, strict=True)
    ]

    conf = np.float32(overall.best.best_conf or 0)
    confusions: Counter[tuple[str | None, str | None]] = Counter()
    errors = []
    for index, photo in enumerate(dataset.photos):
        errors.append(_errors(photo.path, truth[index], detections[index], matches[index], conf))
        boxes = everything[index]
        unscored = boxes[(boxes.class_id >= len(scored)) & (boxes.confidence > conf)]
        confusions.update(_confusions(errors[-1], unscored))
    readable = (photo for index, photo in enumerate(errors) if photo.count and index not in failures)
    worst = nlargest(WORST_PHOTOS, readable, key=lambda photo: photo.count)
    return Report(
        dataset.metric, len(truth), classes, overall, confusions, worst, unknown, [*failures.values()]
    )


def _errors(
    path: Path, labels: Sequence[Label], detections: Detections, matches: Matches, conf: np.float32
) -> PhotoErrors:
    is_kept = detections.confidence > conf
    unfound = (label for label, found_at in zip(labels, matches.confidence, strict=True) if found_at <= conf)
    return PhotoErrors(
        path,
        missed=[label for label in unfound if not label.ignored],
        false_positives=detections[is_kept & (matches.outcome == FALSE_POSITIVE)],
        true_positives=detections[is_kept & (matches.outcome == TRUE_POSITIVE)],
    )


def _confusions(photo: PhotoErrors, unscored: Detections) -> list[tuple[str | None, str | None]]:
    """A pair of labelled and predicted class for each object, and for each false box that lies on none."""
    pairs: list[tuple[str | None, str | None]] = [(name, name) for name in photo.true_positives.labels]
    missed = list(photo.missed)
    for boxes in (photo.false_positives, unscored):
        label_of = {row: label for label, row in misnamed(missed, boxes)}
        for row, name in enumerate(boxes.labels):
            if row in label_of:
                pairs.append((boxes.names[missed[label_of[row]].class_id], name))
            elif boxes is not unscored:
                pairs.append((None, name))
        claimed = set(label_of.values())
        missed = [label for index, label in enumerate(missed) if index not in claimed]
    return pairs + [(unscored.names[label.class_id], None) for label in missed]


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


def _shared_classes(
    labelled: list[str], model_names: Sequence[str], sought: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The labelled classes that are sought, and those that the model lacks."""
    known, wanted = set(map(_normalised, model_names)), set(map(_normalised, sought))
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
