"""A job's reading, detecting and writing, shared among other processes that see the same files."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from detect.errors import InputError
from detect.media.sources import Source, Spec
from detect.outputs.names import Names
from detect.outputs.result import Result
from detect.outputs.saver import Saver
from detect.pipeline.detecting import detect_frames
from detect.pipeline.reading import Reader, Reading
from detect.pipeline.threads import POLL_SECONDS, thread_count
from detect.pipeline.writing import Outcome, write

if TYPE_CHECKING:
    from detect.detector import Detector

PHOTOS_PER_TASK = 128
TASKS_PER_WORKER = 4
LOAD_SECONDS = 600


class WorkerLost(Exception):
    """A task cannot be done, since whoever took it died."""


class Workers(ABC):
    """Stands in for a Detector in `Job.run`. It takes a Detector's arguments, and each worker makes its own."""

    def __init__(self, model: Spec, settings: dict[str, Any]) -> None:
        paths = {key: Path(settings[key]).absolute() for key in ("network", "names") if settings.get(key)}
        found = Path(model).absolute() if Path(model).exists() else model
        self._recipe = _Recipe(os.urandom(8).hex(), settings | paths | {"model": found})
        try:
            loading = [self._submit(self._recipe.describe) for _ in range(self._count())]
            description = self._wait(loading[0], LOAD_SECONDS)
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError | WorkerLost):
                raise InputError("No worker could load the model. Each needs detect installed.") from None
            raise
        self.names: Sequence[str] = description[0]
        self.settings: dict[str, Any] = description[1]

    @abstractmethod
    def _count(self) -> int:
        """How many workers there are now; at least 1."""

    def _neighbours(self) -> int:
        """How many workers share a machine's cores."""
        return 1

    @abstractmethod
    def _submit(self, task: Callable[[], Any]) -> Any: ...

    @abstractmethod
    def _wait(self, future: Any, seconds: float) -> Any:
        """The task's result. Raises TimeoutError or WorkerLost."""

    @abstractmethod
    def close(self) -> None: ...

    def process(
        self, sources: Sequence[Source], saver: Saver, names: Mapping[str, Names], reading: Reading
    ) -> Iterator[Outcome]:
        if any(source.kind == "stream" for source in sources):
            raise InputError("Workers take photos and video files, not cameras or streams.")
        size = len(sources) // (TASKS_PER_WORKER * self._count())
        shares = _shares(sources, max(min(size, PHOTOS_PER_TASK), 1))
        waiting: deque[tuple[list[Source], Any]] = deque()
        while not reading.stop.is_set():
            for share in islice(shares, max(TASKS_PER_WORKER * self._count() - len(waiting), 0)):
                named = {source.location: names[source.location] for source in share if not source.error}
                task = _Task(self._recipe, share, saver, named, reading.stride, self._neighbours())
                waiting.append((share, self._submit(task.run)))
            if not waiting:
                return
            share, future = waiting[0]
            try:
                outcomes = self._wait(future, 5 * POLL_SECONDS)
            except TimeoutError:
                continue
            except WorkerLost:
                outcomes = [Outcome(one, Result.failure(one.name, "its worker died"), True) for one in share]
            waiting.popleft()
            yield from outcomes


def _shares(sources: Sequence[Source], size: int) -> Iterator[list[Source]]:
    for kind, run in groupby(sources, lambda source: source.kind):
        while share := list(islice(run, size if kind == "photo" else 1)):
            yield share


# The rest runs in a worker, which has one detector and does one task at a time.

_lock = Lock()
_loaded: dict[str, "Detector"] = {}


@dataclass(frozen=True)
class _Recipe:
    token: str
    """New for each run, since the model's files may have changed."""
    arguments: dict[str, Any]

    def detector(self) -> "Detector":
        from detect.detector import Detector

        if self.token not in _loaded:
            _loaded.clear()
            _loaded[self.token] = Detector(**self.arguments)
        return _loaded[self.token]

    def describe(self) -> tuple[Sequence[str], dict[str, Any]]:
        with _lock:
            return self.detector().names, self.detector().settings


@dataclass(frozen=True)
class _Task:
    recipe: _Recipe
    sources: list[Source]
    saver: Saver
    names: dict[str, Names]
    stride: int
    neighbours: int

    def run(self) -> list[Outcome]:
        reading = Reading(self.stride, keep_sound=self.saver.annotate, threads=thread_count(self.neighbours))
        with _lock, closing(iter(Reader(self.sources, reading))) as frames:
            outcomes = write(detect_frames(self.recipe.detector(), frames), self.saver, self.names, reading)
            return [one._replace(result=one.result and replace(one.result, pixels=None)) for one in outcomes]
