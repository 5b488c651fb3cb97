"""Where a job's stages run: on this process's threads here, or on workers (workers.py)."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from detect.arrays import Array
from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.outputs.result import Outcome
from detect.outputs.saver import Saver
from detect.pipeline.analysis import Analysis
from detect.pipeline.reading import Reader, Reading
from detect.pipeline.stages import Detected, one_by_one, run_detector
from detect.pipeline.writing import write

if TYPE_CHECKING:
    from detect.detector import Detector


@dataclass(frozen=True)
class Task:
    sources: Sequence[Source]
    saver: Saver
    analysis: Analysis
    reading: Reading
    reader: Reader | None = None
    """One that has already started on these sources."""


class Backend(ABC):
    classes: Sequence[str]
    assumptions: Sequence[str]

    @property
    def input_size(self) -> Sequence[int]:
        """The network's height and width."""
        return list(self.settings()["size"])

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that changes the model's results."""

    @abstractmethod
    def process(self, task: Task) -> Generator[Outcome]:
        """Reads, detects and writes, and gives the outcomes in order."""


class Threads(Backend):
    """The detector runs on the caller's thread, while others read and write."""

    def __init__(self, detector: "Detector") -> None:
        self.detector = detector
        self.classes, self.assumptions = detector.names, detector.model.assumptions

    def settings(self) -> dict[str, Any]:
        return self.detector.settings

    def detect(self, frames: Iterable[Frame | End], conf: float) -> Iterator[Detected | End]:
        return run_detector(self.detector, frames, conf=conf)

    def process(self, task: Task) -> Generator[Outcome]:
        with closing(iter(task.reader or Reader(task.sources, task.reading))) as frames:
            conf = self.detector.conf
            detected = self.detect(frames, task.analysis.lowest_confidence(conf))
            yield from write(task.analysis.run(detected, conf), task.saver, task.reading)


class Decoding(Threads):
    """Takes the boxes from feature maps that were made elsewhere, and only the size from the photo."""

    def __init__(self, detector: "Detector", maps: Array | Mapping[str, Array]) -> None:
        super().__init__(detector)
        self._maps = maps

    def settings(self) -> dict[str, Any]:
        return self.detector.settings | {"model": "feature maps"}

    def detect(self, frames: Iterable[Frame | End], conf: float) -> Iterator[Detected | End]:
        return one_by_one(lambda frame: self.detector.decode(self._maps, frame.pixels.shape[:2]), frames)
