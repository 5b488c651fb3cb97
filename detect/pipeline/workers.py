"""A job's reading, detecting and writing, shared among other processes that see the same files."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from threading import Lock
from typing import Any

from detect.errors import InputError
from detect.media.sources import Source, Spec
from detect.options import Options
from detect.outputs.names import Names
from detect.outputs.result import Result
from detect.outputs.saver import Saver
from detect.pipeline.backend import Backend, Task, Threads
from detect.pipeline.reading import Reading
from detect.pipeline.threads import POLL_SECONDS, thread_count
from detect.pipeline.writing import Outcome

PHOTOS_PER_TASK = 128
TASKS_PER_WORKER = 4
LOAD_SECONDS = 600


class WorkerLost(Exception):
    """A task cannot be done, since whoever took it died."""


class Workers(Backend):
    """Each worker makes its own Detector from the model and options, and runs its shares on `Threads`."""

    _per_machine = 1

    def __init__(self, model: Spec, options: Options) -> None:
        # Workers may have another working directory.
        if network := options.get("network"):
            options["network"] = Path(network).absolute()
        if names := options.get("names"):
            options["names"] = Path(names).absolute()
        model = Path(model).absolute() if Path(model).exists() else model
        self._loader = _Loader(os.urandom(8).hex(), model, options)
        try:
            loading = [self._submit(self._loader.describe) for _ in range(self._count())]
            self.classes, self._settings, self.assumptions = self._wait(loading[0], LOAD_SECONDS)
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError | WorkerLost):
                raise InputError("No worker could load the model. Each needs detect installed.") from None
            raise

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    @abstractmethod
    def _count(self) -> int:
        """How many workers there are now; at least 1."""

    @abstractmethod
    def _submit(self, task: Callable[[], Any]) -> Any: ...

    @abstractmethod
    def _wait(self, future: Any, seconds: float) -> Any:
        """The task's result. Raises TimeoutError or WorkerLost."""

    @abstractmethod
    def close(self) -> None: ...

    def process(self, task: Task) -> Generator[Outcome]:
        sources, names, reading = task.sources, task.names, task.reading
        if any(source.kind == "stream" for source in sources):
            raise InputError("Workers take photos and video files, not cameras or streams.")
        size = len(sources) // (TASKS_PER_WORKER * self._count())
        shares = _shares(sources, max(min(size, PHOTOS_PER_TASK), 1))
        threads = thread_count(self._per_machine)
        waiting: deque[tuple[list[Source], Any]] = deque()
        while not reading.stop.is_set():
            for share in islice(shares, max(TASKS_PER_WORKER * self._count() - len(waiting), 0)):
                named = {source.location: names[source.location] for source in share if not source.error}
                work = partial(self._loader.run, share, task.saver, named, reading.stride, threads)
                waiting.append((share, self._submit(work)))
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
_loaded: dict[str, Threads] = {}


@dataclass(frozen=True)
class _Loader:
    token: str
    """New for each run, since the model's files may have changed."""
    model: Spec
    options: Options

    def load(self) -> Threads:
        from detect.detector import Detector

        if self.token not in _loaded:
            _loaded.clear()
            _loaded[self.token] = Threads(Detector(self.model, **self.options))
        return _loaded[self.token]

    def describe(self) -> tuple[Sequence[str], dict[str, Any], Sequence[str]]:
        with _lock:
            backend = self.load()
            return backend.classes, backend.settings(), backend.assumptions

    def run(
        self, sources: list[Source], saver: Saver, names: dict[str, Names], stride: int, threads: int
    ) -> list[Outcome]:
        reading = Reading(stride, keep_sound=saver.annotate, threads=threads)
        with _lock:
            outcomes = self.load().process(Task(sources, saver, names, reading))
            return [one._replace(result=one.result and replace(one.result, pixels=None)) for one in outcomes]
