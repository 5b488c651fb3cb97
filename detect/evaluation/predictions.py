"""A result for each of a data set's photos: from a detector, or from a file of saved ones."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePath, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np

import detect
from detect.detections import Detections
from detect.errors import InputError
from detect.evaluation.dataset import Box, Dataset, LabelledPhoto, corners, parsing, stated_size
from detect.media.sources import find_sources
from detect.outputs.result import Result

if TYPE_CHECKING:
    from detect.detector import Detector

_FORMATS = "the output of --json, coco.json, detections.csv or COCO results"


def detected(detector: "Detector", photos: Sequence[LabelledPhoto]) -> Iterator[Result]:
    """A name in a label file must not be taken for a folder, a wildcard or a video."""
    paths = [photo.path.absolute() for photo in photos]
    usable = {path for path in paths if path.is_file() and next(find_sources(path)).kind == "photo"}
    results = detect.stream(detector, [path for path in paths if path in usable])
    for path in paths:
        yield next(results) if path in usable else Result.failure(str(path), "there is no such photo")


@dataclass
class _Entry:
    """What a file says of one photo."""

    size: tuple[int, int] | None = None
    error: str | None = None
    boxes: list[tuple[str, float, Box]] = field(default_factory=list)

    def add(self, label: object, confidence: str | float, xyxy: Sequence[str | float]) -> None:
        if not 0 <= float(confidence) <= 1:
            raise ValueError(f"a confidence is {confidence}, not a number from 0 to 1")
        self.boxes.append((str(label), float(confidence), corners(*map(float, xyxy))))

    def add_coco(self, label: object, annotation: Mapping[str, Any]) -> None:
        left, top, width, height = map(float, annotation["bbox"])
        self.add(label, annotation["score"], (left, top, left + width, top + height))


class SavedPredictions:
    """Reads what `--json`, `--save coco` or `--save csv` wrote, or a list of results in COCO's own format."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.path, self._dataset = path, dataset
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._lists_empty_photos = True
        self.model_classes: list[str] | None = None
        """Only a COCO file lists them all."""
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give one file: {_FORMATS}.")
        with parsing(path, f"saved predictions ({_FORMATS})", csv.Error):
            self._read(path.read_text("utf-8-sig").strip())
        boxes = [box for entry in self._entries.values() for box in entry.boxes]
        self.names = list(dict.fromkeys([*(self.model_classes or ()), *(label for label, _, _ in boxes)]))
        self.least_confidence = min((confidence for _, confidence, _ in boxes), default=0)
        self._sources = self._sources_of_photos()
        self.unused = len(self._entries.keys() - self._sources)
        """How many of its photos the data set lacks."""

    def results(self, conf: float) -> Iterator[Result]:
        class_ids = {name: index for index, name in enumerate(self.names)}
        for photo, source in zip(self._dataset.photos, self._sources, strict=True):
            entry = self._entry(photo, source)
            boxes = sorted((box for box in entry.boxes if box[1] > conf), key=lambda box: -box[1])
            detections = Detections(
                np.array([xyxy for _, _, xyxy in boxes], np.float32).reshape(-1, 4),
                np.array([confidence for _, confidence, _ in boxes], np.float32),
                np.array([class_ids[label] for label, _, _ in boxes], np.int64),
                self.names,
            )
            width, height = entry.size or photo.size or (0, 0)
            yield Result(str(photo.path), detections, width, height, error=entry.error)

    def _entry(self, photo: LabelledPhoto, source: str | None) -> _Entry:
        if source is None and self._lists_empty_photos:
            return _Entry(error=f"it is not in {self.path}")
        entry = _Entry() if source is None else self._entries[source]
        if entry.size or entry.error or not self._dataset.fractional:
            return entry
        from detect.media.photos import PhotoError, read_photo

        try:
            height, width, _ = read_photo(photo.path).pixels.shape
        except PhotoError as error:
            return _Entry(error=error.cause)
        return replace(entry, size=(width, height))

    def _read(self, text: str) -> None:
        if not text:
            raise ValueError("it is empty")
        if text.startswith("["):
            self._read_coco_results(json.loads(text))
        elif not text.startswith("{"):
            self._read_csv(text)
        elif "source" in (first := json.JSONDecoder().raw_decode(text)[0]):
            self._read_json_lines(text)
        else:
            self._read_coco(first)

    def _read_json_lines(self, text: str) -> None:
        for record in map(json.loads, filter(str.strip, text.split("\n"))):
            entry = _Entry(stated_size(record.get("width"), record.get("height")), record.get("error"))
            for box in () if entry.error else record["detections"]:
                entry.add(box["label"], box["confidence"], box["xyxy"])
            self._entries[str(record["source"])] = entry

    def _read_csv(self, text: str) -> None:
        self._lists_empty_photos = False
        rows = csv.DictReader(StringIO(text), restval="")
        if not {"source", "label", "confidence", "x1", "y1", "x2", "y2"} <= set(rows.fieldnames or ()):
            raise ValueError("its first line is not the names of detect's columns, with commas between them")
        for row in rows:
            if any(row.values()):
                entry = self._entries[_unescaped(row["source"])]
                xyxy = [row[edge] for edge in ("x1", "y1", "x2", "y2")]
                entry.add(_unescaped(row["label"]), row["confidence"], xyxy)

    def _read_coco(self, content: Mapping[str, Any]) -> None:
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        self.model_classes = list(names.values())
        entries = {}
        for image in content["images"]:
            entry = _Entry(stated_size(image.get("width"), image.get("height")))
            entries[image["id"]] = self._entries[str(image["file_name"])] = entry
        for annotation in content["annotations"]:
            entries[annotation["image_id"]].add_coco(names[annotation["category_id"]], annotation)

    def _read_coco_results(self, annotations: Sequence[Mapping[str, Any]]) -> None:
        dataset, self._lists_empty_photos = self._dataset, False
        if dataset.coco_ids is None:
            raise ValueError("a list of results names photos and classes by id, so its labels must be COCO's")
        image_ids, category_ids = dataset.coco_ids
        photos = dict(zip(image_ids, dataset.photos, strict=True))
        names = dict(zip(category_ids, dataset.names, strict=True))
        for annotation in annotations:
            image, category = annotation["image_id"], annotation["category_id"]
            if image not in photos or category not in names:
                raise ValueError(f"a result has image {image} and category {category}; the labels lack one")
            self._entries[os.path.abspath(photos[image].path)].add_coco(names[category], annotation)  # noqa: PTH100

    def _sources_of_photos(self) -> list[str | None]:
        """The photos may have moved, so one folder of the file's is taken to be the data set's.

        It is the one whose path ends most like that folder's, and then the one with the most of its photos.
        """
        paths = [PurePath(os.path.abspath(photo.path)) for photo in self._dataset.photos]  # noqa: PTH100
        root = PurePath(os.path.commonpath([path.parent for path in paths])).parts
        names = [path.parts[len(root) :] for path in paths]
        known = set(names)
        folders: defaultdict[tuple[str, ...], dict[tuple[str, ...], str]] = defaultdict(dict)
        for source in self._entries:
            parts = PureWindowsPath(source).parts  # which takes either slash
            for cut in range(len(parts)):
                if parts[cut:] in known:
                    folders[parts[:cut]][parts[cut:]] = source
        if not folders:
            if self._entries:
                raise InputError(f"{self.path} has none of the data set's photos, such as {paths[0].name}.")
            return [None] * len(paths)

        def similarity(folder: tuple[str, ...]) -> tuple[int, int]:
            shared_ending = takewhile(bool, map(eq, reversed(folder), reversed(root)))
            return sum(shared_ending), len(folders[folder])

        best, *others = sorted(folders, key=similarity, reverse=True)
        if others and similarity(best) == similarity(others[0]):
            raise InputError(
                f"{self.path} has photos of the data set's names in both {PurePath(*best)} and "
                f"{PurePath(*others[0])}. Save the predictions for one of them."
            )
        return [folders[best].get(name) for name in names]


def _unescaped(cell: str) -> str:
    """Without the quote that keeps spreadsheets from running it as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@")) else cell
