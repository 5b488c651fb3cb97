"""Where the time went."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Lock, current_thread, get_ident
from time import perf_counter
from typing import NamedTuple

from detect.graph.op import Shape

MAX_SPANS = 500_000


@dataclass
class OpTiming:
    """One row of the timing table. The counts are sums over its calls."""

    name: str
    op: str
    """The kind of op, or of the first one in a fused row."""
    parts: tuple[tuple[str, str], ...]
    """The name and kind of every op in the row."""
    shape: Shape
    kernel: str
    once: bool = False
    """Done once per input size, not per frame."""
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0
    """Counted as for a direct convolution, whatever the kernel saves."""
    bytes: int = 0

    @property
    def kinds(self) -> str:
        """Such as `conv+add+relu`."""
        return "+".join(dict.fromkeys(kind for _, kind in self.parts)) or self.op


class Span(NamedTuple):
    """One stage on a thread, or one launch on a device, in seconds by the host's clock."""

    name: str
    start: float
    end: float
    track: str
    """The thread's name, or the device's."""
    thread: int = 0
    op: OpTiming | None = None


_traces: list[list[Span]] = []


@contextmanager
def tracing() -> Iterator[list[Span]]:
    """Collects the first MAX_SPANS spans of every Timing in this process."""
    _traces.append([])
    try:
        yield _traces[-1]
    finally:
        _traces.pop()


def _is_tracing() -> bool:
    return bool(_traces) and len(_traces[-1]) < MAX_SPANS


@dataclass
class StageTiming:
    calls: int = 0
    seconds: float = 0.0


@dataclass
class Timing:
    """Device time per op, from OpenCL events, and host time per stage (load, compile, read, upload, ...)."""

    ops: dict[str, OpTiming] = field(default_factory=dict)
    stages: dict[str, StageTiming] = field(default_factory=dict)
    runs: int = 0
    """How many batches the ops were timed over."""
    event_span: float = 0.0
    """Seconds from each batch's first event to its last, by the device's clock."""
    wall_span: float = 0.0
    """The same stretches by the host's clock."""
    _lock: Lock = field(default_factory=Lock, repr=False)

    @property
    def events_are_credible(self) -> bool:
        """False for drivers whose event clock runs at the wrong rate; then only shares mean anything."""
        return self.wall_span / 10 <= self.event_span <= self.wall_span * 1.5

    @property
    def repeated_ops(self) -> list[OpTiming]:
        return [op for op in self.ops.values() if not op.once]

    @property
    def op_seconds(self) -> float:
        """Of the repeated ops, over all runs. It is never 0."""
        return sum(op.seconds for op in self.ops.values() if not op.once) or 1e-12

    def add_run(self, launches: Sequence[tuple[OpTiming, float, float]], device: str, started: float) -> None:
        """A batch that has just ended. Its first launch was enqueued at `started`, by the host's clock.

        Each launch comes with its row, and its start and end in seconds since then, by the device's clock.
        """
        wall = perf_counter() - started
        self.runs += any(not row.once for row, _, _ in launches)
        self.wall_span += wall
        self.event_span += launches[-1][2] - launches[0][1]
        previous = None
        for row, start, end in launches:
            if (total := self.ops.get(row.name)) is None:
                total = self.ops[row.name] = replace(row, flops=0, bytes=0)
            total.seconds += end - start
            if row is not previous:  # an op may take several launches
                total.calls += 1
                total.flops += row.flops
                total.bytes += row.bytes
            previous = row
        if _is_tracing():
            rate = 1 if self.events_are_credible else wall / (launches[-1][2] or 1)
            for row, start, end in launches:
                _traces[-1].append(
                    Span(row.name, started + rate * start, started + rate * end, device, op=row)
                )

    def add(self, stage: str, seconds: float) -> None:
        """For a stage that has just ended on this thread."""
        if _is_tracing():
            end = perf_counter()
            _traces[-1].append(Span(stage, end - seconds, end, current_thread().name, get_ident()))
        with self._lock:
            total = self.stages.setdefault(stage, StageTiming())
            total.calls += 1
            total.seconds += seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.add(name, perf_counter() - start)
