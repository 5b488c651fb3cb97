"""Measures a row: every contender in its own process, results checked first, then timed in turns."""

import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.work import Work

OURS = "detect"
TIMEOUT_SECONDS = 300
ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Contender:
    name: str
    setup: Callable[[], Work]
    """Pickled, and called in the contender's process."""
    module: str = ""
    """Whose version to report."""
    python: str = sys.executable
    is_rival: bool = True
    """False for a column that is shown, but is left out of the ratio."""


@dataclass(frozen=True)
class Trial:
    contenders: Sequence[Contender]
    """Ours first."""
    difference: Callable[[Any, Any], str | None] = lambda ours, theirs: None
    """Says how a peer's result differs from ours, if it does."""
    flops: int = 0
    bytes: int = 0
    once: bool = False
    """Time a single call."""


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    trial: Callable[[Path], Trial]
    """Given a scratch folder."""
    target: float | None = None
    """The least that the fastest peer's time over ours should be."""
    against: Mapping[str, float] = field(default_factory=dict)
    """The same, for peers by name."""
    mean_target: float | None = None
    """For the geometric mean of the ratios of the rows that have one."""
    most_ms: float | None = None
    most_bytes: float | None = None
    cores: int | None = None
    """How many every contender may use, if not all."""
    quick: bool = False


@dataclass
class Result:
    ms: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    """Why a contender has no time."""
    asides: list[str] = field(default_factory=list)
    """The contenders that are no rivals."""
    peak_bytes: int = 0
    flops: int = 0
    bytes: int = 0


@contextmanager
def on_cores(count: int | None) -> Iterator[None]:
    """Processes that are started inside inherit the limit."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Failed(Exception):
    """A contender cannot do the work."""


class Worker:
    def __init__(self, python: str) -> None:
        command = [python, "-m", "bench.worker"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, method: str, *arguments: object) -> None:
        """Start on a method of worker.Bench."""
        assert self._process.stdin
        self._process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # `receive` reports it
            # Pickled twice, so that a failed import cannot leave half a message unread.
            pickle.dump((method, pickle.dumps(arguments, 5)), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            self._process.kill()
        try:
            value, problem = pickle.load(self._process.stdout)
        except EOFError:
            raise Failed(f"its process ended with status {self._process.wait()}") from None
        # Idle thread pools spin, and would take the cores from the next contender.
        self._process.send_signal(signal.SIGSTOP)
        if problem:
            raise Failed(problem)
        return value

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


@dataclass
class Harness:
    rounds: int
    turn_seconds: float
    keep_workers: bool = False
    """Saves each row the imports, but leaves peak memory unknown."""
    versions: dict[str, str] = field(default_factory=dict)
    _workers: dict[str, Worker] = field(default_factory=dict)

    def measure(self, row: Row) -> Result:
        result = Result()
        with TemporaryDirectory(prefix="detect-bench-") as scratch, on_cores(row.cores):
            try:
                self._run(row.trial(Path(scratch)), result)
            except Exception as error:  # the other rows still count
                result.problems[OURS] = f"{type(error).__name__}: {error}"
                self.close()
        if not self.keep_workers:
            self.close()
        return result

    def worker(self, name: str, python: str = sys.executable) -> Worker:
        if name not in self._workers or not self._workers[name].is_alive:
            self._workers[name] = Worker(python)
        return self._workers[name]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def _is_far_behind(self, name: str, result: Result) -> bool:
        """Whether more turns for this peer would take long, and leave another the fastest."""
        peers = {peer: ms for peer, ms in result.ms.items() if peer not in (OURS, *result.asides)}
        return name in peers and peers[name] > max(2 * min(peers.values()), 1e3 * self.turn_seconds)

    def _run(self, trial: Trial, result: Result) -> None:
        result.flops, result.bytes = trial.flops, trial.bytes
        result.asides = [one.name for one in trial.contenders if not one.is_rival]
        running = {one.name: self.worker(one.name, one.python) for one in trial.contenders}

        @contextmanager
        def attempt(name: str) -> Iterator[Worker]:
            try:
                yield running[name]
            except Failed as failure:
                result.problems[name] = str(failure)
                result.ms.pop(name, None)
                del running[name]

        for one in trial.contenders:
            running[one.name].send("prepare", one.setup)
        outputs = {}
        for one in trial.contenders:
            with attempt(one.name) as worker:
                outputs[one.name] = worker.receive()
                if one.module and one.name not in self.versions:
                    self.versions[one.name] = worker.call("version", one.module)
                is_comparable = one.name != OURS and OURS in outputs
                if is_comparable and (difference := trial.difference(outputs[OURS], outputs[one.name])):
                    raise Failed(f"its results differ: {difference}")
        if OURS not in running:
            return
        for _ in range(1 if trial.once else self.rounds):
            for name in [name for name in running if not self._is_far_behind(name, result)]:
                with attempt(name) as worker:
                    ms = worker.call("time", 0 if trial.once else self.turn_seconds)
                    result.ms[name] = min(ms, result.ms.get(name, ms))
        if OURS in running and not self.keep_workers:
            result.peak_bytes = running[OURS].call("peak_bytes")
