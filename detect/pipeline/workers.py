"""A job's reading, detecting and writing, shared among other processes that see the same files."""

import os
import pickle
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

from detect.errors import InputError
from detect.media.sources import Source, Spec
from detect.options import Options
from detect.outputs.result import Outcome, Spool
from detect.outputs.saver import Saver
from detect.pipeline.analysis import Analysis
from detect.pipeline.backend import Backend, Task, Threads
from detect.pipeline.reading import Reading
from detect.pipeline.threads import POLL_SECONDS, thread_count

PHOTOS_PER_TASK = 128
TASKS_PER_WORKER = 4
LOAD_SECONDS = 600
REPORT_SECONDS = 0.3
"""How often a worker sends what it has, and looks whether it is to stop."""


class WorkerLost(Exception):
    """A task cannot be done, since whoever took it died."""


class Channel(NamedTuple):
    """Links a run with its tasks while they work."""

    reports: Any
    """A queue of pickled `_Report`s."""
    stop: Any
    """An event."""


class _Report(NamedTuple):
    share: int
    start: int
    """How many of the share's outcomes come before these."""
    outcomes: list[Outcome]


@dataclass
class _Share:
    sources: list[Source]
    future: Any
    received: int = 0
    finished: int = 0
    backlog: Spool = field(default_factory=Spool)

    def receive(self, report: _Report) -> None:
        """A task that is run again, after its worker died, repeats what it had sent."""
        if report.start <= self.received and (new := report.outcomes[self.received - report.start :]):
            self.backlog.add(new)
            self.received += len(new)
            self.finished += sum(outcome.is_last for outcome in new)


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
            self._channel = self._open_channel()
            self.classes, self._settings, self.assumptions = self._wait(loading[0], LOAD_SECONDS)
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError | WorkerLost):
                raise InputError("No worker could load the model. Each needs detect installed.") from None
            raise
        self._shares_made = 0

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    @abstractmethod
    def _count(self) -> int:
        """How many workers there are now; at least 1."""

    @abstractmethod
    def _open_channel(self) -> Channel: ...

    @abstractmethod
    def _submit(self, task: Callable[[], Any]) -> Any: ...

    @abstractmethod
    def _wait(self, future: Any, seconds: float) -> Any:
        """The task's result. Raises TimeoutError or WorkerLost."""

    def _check_workers(self, is_stopped: bool) -> None:
        """Called while nothing arrives. Raises an error if waiting has no point."""

    @abstractmethod
    def close(self) -> None: ...

    def process(self, task: Task) -> Generator[Outcome]:
        if any(source.kind == "stream" for source in task.sources):
            raise InputError("Workers take photos and video files, not cameras or streams.")
        self._channel.stop.clear()
        shares: dict[int, _Share] = {}
        try:
            yield from self._in_order(task, shares)
        finally:
            for share in shares.values():
                share.backlog.close()

    def _in_order(self, task: Task, shares: dict[int, _Share]) -> Iterator[Outcome]:
        """Once stopped, it still takes all that the tasks under way have done."""
        size = len(task.sources) // (TASKS_PER_WORKER * self._count())
        groups = _groups(task.sources, max(min(size, PHOTOS_PER_TASK), 1))
        settings = task.saver, task.analysis, task.reading.stride, thread_count(self._per_machine)
        order: deque[int] = deque()
        while True:
            if is_stopped := task.reading.stop.is_set():
                self._channel.stop.set()
            for sources in islice(
                groups, 0 if is_stopped else max(TASKS_PER_WORKER * self._count() - len(order), 0)
            ):
                number = self._shares_made = self._shares_made + 1
                work = partial(self._loader.run, number, self._channel, sources, *settings)
                shares[number] = _Share(sources, self._submit(work))
                order.append(number)
            if not order:
                return
            first = shares[order[0]]
            is_done = self._receive(first, shares)
            yield from first.backlog.drain()
            if is_done:
                shares.pop(order.popleft()).backlog.close()
            else:
                self._check_workers(is_stopped)

    def _receive(self, first: _Share, shares: dict[int, _Share]) -> bool:
        """Takes in what has been sent. Gives whether the first share is done."""
        last = None
        try:
            last, is_done = self._wait(first.future, POLL_SECONDS), True
        except (TimeoutError, WorkerLost) as error:
            is_done = isinstance(error, WorkerLost)
        for _ in range(self._channel.reports.qsize()):
            report = pickle.loads(self._channel.reports.get())
            if report.share in shares:
                shares[report.share].receive(report)
        if last:
            first.receive(last)
        elif is_done:
            first.backlog.add(
                [Outcome.failure(one, "its worker died") for one in first.sources[first.finished :]]
            )
        return is_done


def _groups(sources: Sequence[Source], size: int) -> Iterator[list[Source]]:
    for kind, run in groupby(sources, lambda source: source.kind):
        while group := list(islice(run, size if kind == "photo" else 1)):
            yield group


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
        self,
        share: int,
        channel: Channel,
        sources: list[Source],
        saver: Saver,
        analysis: Analysis,
        stride: int,
        threads: int,
    ) -> _Report:
        """Gives the last report, having sent any before it."""
        report = _Report(share, 0, [])
        reading = Reading(stride, keep_sound=saver.keeps_copies, threads=threads)
        with _lock:
            if channel.stop.is_set():
                return report
            due = monotonic() + REPORT_SECONDS
            with closing(self.load().process(Task(sources, saver, analysis, reading))) as outcomes:
                for outcome in outcomes:
                    report.outcomes.append(outcome.without_pixels())
                    if monotonic() > due:
                        channel.reports.put(pickle.dumps(report))
                        report = _Report(share, report.start + len(report.outcomes), [])
                        due = monotonic() + REPORT_SECONDS
                        if channel.stop.is_set():
                            reading.stop.set()
        return report
