"""Writes the files that belong to one photo or frame."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from detect.errors import InputError
from detect.media.frames import Frame
from detect.media.sources import Source
from detect.outputs import labels
from detect.outputs.folder import CROPS, Folder, discard
from detect.outputs.names import Names, as_file_name
from detect.outputs.result import Result
from detect.timing import Timing

FORMATS = ("coco", "yolo", "yolo-conf", "voc", "csv", "crops")
_LABEL_FILES = {"yolo": ("labels", ".txt"), "yolo-conf": ("labels-conf", ".txt"), "voc": ("voc", ".xml")}
_CROP = re.compile(r"\d+-.*\.jpg")


@dataclass(frozen=True)
class Saver:
    folder: Folder
    formats: frozenset[str] = frozenset()
    annotate: bool = True
    """Whether photos and video files get an annotated copy."""
    record: bool = False
    """Whether cameras and streams do too."""
    show: bool = False
    """Whether to draw on the pixels even if no copy is written."""

    def __post_init__(self) -> None:
        if unknown := self.formats - set(FORMATS):
            raise InputError(f"There is no format {min(unknown)!r} to save. There are: {', '.join(FORMATS)}.")

    def annotates(self, source: Source) -> bool:
        return self.annotate and (self.record or source.kind != "stream")

    def files(self, source: Source, names: Names) -> Iterator[str]:
        """What a finished source has in the folder, crops apart. A video has folders of labels."""
        if self.annotates(source):
            yield names.picture
        for format, (folder, suffix) in _LABEL_FILES.items():
            if format in self.formats:
                yield f"{folder}/{names.stem}{suffix if source.kind == 'photo' else ''}"

    def save(self, frame: Frame, result: Result, names: Names, timing: Timing) -> None:
        """Writes labels and crops, draws on the frame, and writes it if it is a photo."""
        from detect.media.photos import Photo, encode_photo
        from detect.outputs.draw import draw

        is_photo = frame.source.kind == "photo"
        if self.formats:
            with timing.stage("write labels"):
                stem = names.stem if is_photo else f"{names.stem}/{frame.index:06}"
                self._save_labels(frame, result, names, stem)
        if self.show or self.annotates(frame.source):
            with timing.stage("draw"):
                draw(frame.pixels, result.detections)
        if is_photo and self.annotate:
            with timing.stage("write"):
                suffix = names.picture[names.picture.rfind(".") :]
                self.folder.write(names.picture, encode_photo(Photo(frame.pixels, frame.profile), suffix))

    def _save_labels(self, frame: Frame, result: Result, names: Names, stem: str) -> None:
        for format, (folder, suffix) in _LABEL_FILES.items():
            if format in self.formats:
                if format == "voc":
                    data = labels.voc(result, names.relative)
                else:
                    data = labels.yolo(result, with_confidence=format == "yolo-conf")
                self.folder.write(f"{folder}/{stem}{suffix}", data)
        if "crops" in self.formats:
            self._save_crops(frame, result, PurePosixPath(CROPS, stem))

    def _save_crops(self, frame: Frame, result: Result, folder: PurePosixPath) -> None:
        from detect.media import jpeg

        with suppress(FileNotFoundError):  # an earlier run may have found more
            for name in filter(_CROP.fullmatch, os.listdir(self.folder / str(folder))):  # noqa: PTH208
                discard(self.folder / str(folder / name))
        for number, box in enumerate(result.boxes, 1):
            left, top, right, bottom = labels.whole_pixels(box["xyxy"], result)
            data = jpeg.encode(frame.pixels[top:bottom, left:right], frame.profile)
            self.folder.write(str(folder / f"{number}-{as_file_name(box['label'])}.jpg"), data)
