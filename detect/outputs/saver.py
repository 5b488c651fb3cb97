"""Writes the files that belong to one photo or frame, as drafts."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

from detect.errors import InputError
from detect.media.frames import Frame, Photo
from detect.media.sources import Source
from detect.outputs import labels
from detect.outputs.drafts import Draft, Drafts
from detect.outputs.names import Mirror, as_file_name, numbered, picture_suffix
from detect.outputs.result import Result
from detect.outputs.style import Style
from detect.timing import Timing

if TYPE_CHECKING:
    from detect.outputs.overlay import Overlay

FORMATS = (
    "coco",
    "yolo",
    "yolo-conf",
    "voc",
    "csv",
    "crops",
    "tracks",
    "mot",
    "sorted",
    "html",
    "features",
    "timing",
)
"""What `--save` takes. Those with a table for the whole folder are also in tables.py."""
COPY, IMAGES, THUMBNAILS, PARTIAL = "copy", "images", "thumbnails", "partial"
"""The annotated copy, a data set's clean photos, a page's small ones, and the copy of a video that was stopped."""
PARTIAL_PATTERN = "{picture}.partial.mp4"
LINKED = frozenset({IMAGES, "sorted"})
"""The formats that may point at the source."""
EMPTY = "empty"
THUMBNAIL_SIDE = 320
_LABELS = {"yolo": "labels/{}.txt", "yolo-conf": "labels-conf/{}.txt", "voc": "voc/{}.xml"}
_OWN_FILES = frozenset({*_LABELS, "crops", "sorted"})
_NEEDS = {"coco": IMAGES, "yolo": IMAGES, "html": THUMBNAILS}
_READ_BY_ALL = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
"""By labelling and training tools."""


def source_formats(save: Iterable[str], annotate: bool) -> frozenset[str]:
    """The kinds of file that each source gets."""
    asked = set(save)
    if unknown := asked - set(FORMATS):
        raise InputError(f"There is no format {min(unknown)!r} to save. There are: {', '.join(FORMATS)}.")
    needed = {_NEEDS[format] for format in asked & _NEEDS.keys()}
    return frozenset(asked & _OWN_FILES | needed | ({COPY} if annotate else set()))


@dataclass(frozen=True)
class Saver:
    drafts: Drafts
    mirror: Mirror
    formats: frozenset[str] = frozenset()
    style: Style = field(default_factory=Style)
    only_found: bool = False
    """No copy of a photo with nothing in it."""
    record: bool = False
    """Whether cameras and streams get a copy too."""
    show: bool = False
    """Whether to draw on the pixels even if no copy is written."""
    is_recorded: bool = True
    """Whether the run has an output folder at all."""

    def __post_init__(self) -> None:
        if self.style.blur and "crops" in self.formats:
            raise InputError("--blur hides the very things that --save crops would show. Choose one.")

    @cached_property
    def variants(self) -> dict[str, str]:
        """Each format, with the options that shape its files."""
        look = json.dumps([self.style.labels, self.style.line_width, self.only_found])
        is_plain = self.style.labels and not self.style.line_width and not self.only_found
        return {format: "" if format != COPY or is_plain else look for format in sorted(self.formats)}

    @property
    def keeps_copies(self) -> bool:
        return COPY in self.formats

    def annotates(self, source: Source) -> bool:
        return self.keeps_copies and (self.record or source.kind != "stream")

    def needs_pixels(self, source: Source) -> bool:
        is_linked = self._can_link(source) and is_read_by_all(source.location)
        return not self.formats <= _LABELS.keys() | (LINKED if is_linked else set())

    def patterns(self, source: Source) -> Iterator[str]:
        """The names that it takes whatever is found. A video takes folders."""
        if self.annotates(source):
            yield "{picture}"
        for format in self.formats & {*_LABELS, IMAGES, THUMBNAILS}:
            pattern = _LABELS.get(format, format + "/{}" + self._suffix(format, source))
            yield (
                pattern.format("{stem}") if source.kind == "photo" else pattern.partition("/")[0] + "/{stem}"
            )

    def save(
        self,
        frame: Frame,
        result: Result,
        timing: Timing,
        overlay: "Overlay | None" = None,
        thumbnail: bool = True,
    ) -> list[Draft]:
        """Leaves the frame annotated, for a window or a recording."""
        from detect.outputs.blur import blur
        from detect.outputs.draw import annotate

        source, drafts = frame.source, list[Draft]()
        is_copied = source.kind == "photo" and COPY in self.formats
        is_copied &= len(result.detections) > 0 or not self.only_found
        is_drawn = self.show or (is_copied if source.kind == "photo" else self.annotates(source))
        if self.style.blur:  # first, so that nothing below sees what is hidden
            with timing.stage("draw"):
                blur(frame.pixels, result.detections.xyxy if result.hidden is None else result.hidden)
        if self.formats - {COPY}:
            with timing.stage("write labels"):
                drafts += self.save_without_pixels(source, result)
                drafts += self._save_clean_pixels(frame, result, thumbnail)
        if is_drawn and not self.style.blur:
            with timing.stage("draw"):
                annotate(frame.pixels, result.detections, self.style)
                if overlay:
                    overlay.draw(frame.pixels, result)
        if is_copied:
            with timing.stage("write"):
                drafts.append(self._save_photo(COPY, "{picture}", frame, picture_suffix(source)))
        return drafts

    def save_crop(self, stem: str, number: int, label: str, crop: Photo) -> Draft:
        return self._save_photo("crops", f"crops/{stem}/{number}-{as_file_name(label)}.jpg", crop, ".jpg")

    def save_without_pixels(self, source: Source, result: Result) -> Iterator[Draft]:
        stem = _stem(source, result)
        for format, pattern in _LABELS.items():
            if format in self.formats:
                if format == "voc":
                    data = labels.voc(result, self.mirror.relative(source))
                else:
                    data = labels.yolo(result, with_confidence=format == "yolo-conf")
                yield self.drafts.write(format, pattern.format(stem), [data])
        if IMAGES in self.formats and self._can_link(source) and is_read_by_all(source.location):
            yield self.drafts.link(IMAGES, f"{IMAGES}/{stem}{self._suffix(IMAGES, source)}", source.location)
        if source.kind == "photo":
            yield from self.sort(source, result.detections.labels)

    def sort(self, source: Source, found: Iterable[str]) -> Iterator[Draft]:
        """A link in the folder of each class that was found."""
        if "sorted" in self.formats and self._can_link(source):
            for folder in _class_folders(found):
                yield self.drafts.link("sorted", f"sorted/{folder}/{{relative}}", source.location)

    def reserve_recording(self, source: Source) -> str:
        """A live recording has its name from the start, so that it outlives a kill."""
        name = wanted = self.mirror.relative(source)
        for number in count(2):
            try:
                os.close(os.open(self.drafts.path(name), os.O_CREAT | os.O_EXCL, 0o666))
                break
            except FileExistsError:
                name = numbered(wanted, number)
        return name

    def _can_link(self, source: Source) -> bool:
        return not self.style.blur and not source.is_remote

    def _suffix(self, format: str, source: Source) -> str:
        return image_suffix(source.location) if format == IMAGES and not source.is_remote else ".jpg"

    def _save_clean_pixels(self, frame: Frame, result: Result, thumbnail: bool) -> Iterator[Draft]:
        source, stem = frame.source, _stem(frame.source, result)
        if IMAGES in self.formats and not (self._can_link(source) and is_read_by_all(source.location)):
            suffix = self._suffix(IMAGES, source)
            yield self._save_photo(IMAGES, f"{IMAGES}/{stem}{suffix}", frame, suffix)
        if "sorted" in self.formats and source.kind == "photo" and not self._can_link(source):
            for folder in _class_folders(result.detections.labels):
                yield self._save_photo(
                    "sorted", f"sorted/{folder}/{{picture}}", frame, picture_suffix(source)
                )
        if THUMBNAILS in self.formats and thumbnail:
            yield self._save_photo(THUMBNAILS, f"{THUMBNAILS}/{stem}.jpg", _shrunk(frame), ".jpg")
        if (
            "crops" in self.formats and result.detections.track_id is None
        ):  # a tracked object gets one, at its end
            for number, box in enumerate(result.boxes, 1):
                yield self.save_crop(stem, number, box["label"], cropped(frame, box["xyxy"], result))

    def _save_photo(self, format: str, pattern: str, image: Frame | Photo, suffix: str) -> Draft:
        from detect.media.photos import encode_photo

        return self.drafts.write(format, pattern, [encode_photo(Photo(image.pixels, image.profile), suffix)])


def is_read_by_all(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _READ_BY_ALL


def image_suffix(path: str) -> str:
    """That of a source's clean photo in a data set."""
    return path[path.rfind(".") :] if is_read_by_all(path) else ".jpg"


def frame_stem(stem: str, frame: int) -> str:
    return f"{stem}/{frame:06}"


def _stem(source: Source, result: Result) -> str:
    return "{stem}" if source.kind == "photo" else frame_stem("{stem}", result.frame)


def _class_folders(found: Iterable[str]) -> Sequence[str]:
    names = {as_file_name(label) or "unnamed" for label in found}
    return sorted(f"{name}-class" if name.casefold() == EMPTY else name for name in names) or [EMPTY]


def cropped(frame: Frame, corners: Sequence[float], result: Result) -> Photo:
    left, top, right, bottom = labels.whole_pixels(corners, result)
    return Photo(frame.pixels[top:bottom, left:right], frame.profile)


def _shrunk(frame: Frame) -> Photo:
    from detect.media.pixels import shrunk

    return Photo(shrunk(frame.pixels, THUMBNAIL_SIDE), frame.profile)
