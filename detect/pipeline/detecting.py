"""Frames become results."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING, Any, Protocol

from detect.arrays import Pixels
from detect.detections import Detections
from detect.media.frames import End, Frame
from detect.media.sources import Spec, find_sources
from detect.outputs.result import Result
from detect.pipeline.reading import Reader, Reading

if TYPE_CHECKING:
    from detect.detector import Detector

Detected = tuple[Frame, Result] | End


class Finder(Protocol):
    """What the pipeline needs of a Detector."""

    @property
    def names(self) -> Sequence[str]: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    def __call__(self, image: Pixels) -> Detections: ...
    def map(self, images: Iterable[Pixels]) -> Iterator[Detections]: ...


def stream(detector: "Detector", sources: Spec | Iterable[Spec], *, stride: int = 1) -> Iterator[Result]:
    """One result per photo or frame, in order, with reading overlapped. Nothing is written.

    Sources are files, folders, wildcards, `camera:0` or stream addresses. One that fails gives a result with
    its `error` set, and the rest go on.
    """
    with closing(iter(Reader(find_sources(sources), Reading(stride, timing=detector.timing)))) as frames:
        for item in detect_frames(detector, frames):
            if not isinstance(item, End):
                yield item[1]
                continue
            item.release()
            if item.error:
                yield Result.failure(item.source.name, item.error)


def detect_frames(detector: Finder, frames: Iterable[Frame | End]) -> Iterator[Detected]:
    for is_stream, run in groupby(frames, lambda item: item.source.kind == "stream"):
        if is_stream:  # waiting to fill a batch would add delay
            yield from (
                item if isinstance(item, End) else _paired(item, detector(item.pixels)) for item in run
            )
        else:
            yield from _in_batches(detector, run)


def _in_batches(detector: Finder, frames: Iterable[Frame | End]) -> Iterator[Detected]:
    waiting: deque[Frame | End] = deque()

    def pixels() -> Iterator[Pixels]:
        for item in frames:
            waiting.append(item)
            if isinstance(item, Frame):
                yield item.pixels

    for found in detector.map(pixels()):
        while isinstance(item := waiting.popleft(), End):
            yield item
        yield _paired(item, found)
    yield from (item for item in waiting if isinstance(item, End))


def _paired(frame: Frame, found: Detections) -> tuple[Frame, Result]:
    height, width, _ = frame.pixels.shape
    time = None if frame.time is None else float(frame.time)
    return frame, Result(frame.source.name, found, width, height, frame.index, time, pixels=frame.pixels)
