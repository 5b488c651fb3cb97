"""The stages between sources and outputs, each a generator over the items of the one before it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, Unpack

from detect.arrays import Pixels
from detect.detections import Detections
from detect.media.frames import End, Frame
from detect.media.sources import Spec, find_sources
from detect.options import FilterOptions
from detect.outputs.result import Result
from detect.pipeline.reading import Reader, Reading

if TYPE_CHECKING:
    from detect.detector import Detector


class Detected(NamedTuple):
    frame: Frame
    result: Result

    @classmethod
    def of(cls, frame: Frame, found: Detections) -> "Detected":
        height, width, _ = frame.pixels.shape
        time = None if frame.time is None else float(frame.time)
        name, pixels = frame.source.name, frame.pixels
        return cls(
            frame, Result(name, found, width, height, frame.index, time, None, pixels, (), frame.captured)
        )


def stream(detector: "Detector", sources: Spec | Iterable[Spec], *, stride: int = 1) -> Generator[Result]:
    """One result per photo or frame, in order, with reading overlapped. Nothing is written.

    Sources are files, folders, wildcards, `camera:0` or stream addresses. One that fails gives a result with
    its `error` set, and the rest go on.
    """
    reader = Reader(find_sources(sources), Reading(stride, timing=detector.timing))
    with closing(iter(reader)) as frames:
        for item in run_detector(detector, frames):
            if isinstance(item, Detected):
                yield item.result
                continue
            item.release()
            if item.error:
                yield Result.failure(item.source.name, item.error)


def run_detector(
    detector: "Detector", frames: Iterable[Frame | End], **thresholds: Unpack[FilterOptions]
) -> Iterator[Detected | End]:
    for is_stream, items in groupby(frames, lambda item: item.source.kind == "stream"):
        if is_stream:  # waiting to fill a batch would add delay
            yield from one_by_one(lambda frame: detector(frame.pixels, **thresholds), items)
        else:
            yield from _in_batches(detector, items, thresholds)


def one_by_one(
    detect: Callable[[Frame], Detections], frames: Iterable[Frame | End]
) -> Iterator[Detected | End]:
    for item in frames:
        yield item if isinstance(item, End) else Detected.of(item, detect(item))


def _in_batches(
    detector: "Detector", frames: Iterable[Frame | End], thresholds: FilterOptions
) -> Iterator[Detected | End]:
    waiting: deque[Frame | End] = deque()

    def pixels() -> Iterator[Pixels]:
        for item in frames:
            waiting.append(item)
            if isinstance(item, Frame):
                yield item.pixels

    for found in detector.map(pixels(), copy=False, **thresholds):
        while isinstance(item := waiting.popleft(), End):
            yield item
        yield Detected.of(item, found)
    yield from (item for item in waiting if isinstance(item, End))
