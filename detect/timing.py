"""Where the time went."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from time import perf_counter

from detect.graph.op import Shape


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


@dataclass
class StageTiming:
    calls: int = 0
    seconds: float = 0.0


@dataclass
class Timing:
    """Device time per op, from OpenCL events, and host time per stage (load, compile, read, upload, ...)."""

    ops: dict[str, OpTiming] = field(default_factory=dict)
    stages: dict[str, StageTiming] = field(default_factory=dict)
    event_span: float = 0.0
    """Seconds from each batch's first event to its last, by the device's clock."""
    wall_span: float = 0.0
    """The same stretches by the host's clock."""
    _lock: Lock = field(default_factory=Lock, repr=False)

    @property
    def events_are_credible(self) -> bool:
        """False for drivers whose event clock runs at the wrong rate; then only shares mean anything."""
        return self.wall_span / 10 <= self.event_span <= self.wall_span * 1.5

    def add(self, stage: str, seconds: float) -> None:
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
