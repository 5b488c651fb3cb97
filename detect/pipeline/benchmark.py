"""Timing a model on a made-up photo."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any, Literal

import numpy as np

from detect.detector import Detector
from detect.graph.op import Pair
from detect.model import Model
from detect.timing import OpTiming, Timing
from detect.zoo.seeded import with_seeded_weights

FEWEST_RUNS = 3
MOST_WARM_UP_RUNS = 40


@dataclass(frozen=True)
class Benchmark:
    model: str
    device: str
    size: Pair
    batch: int
    precision: str
    runs: int
    wall: float
    """Median seconds for one batch, from arrays to boxes."""
    timing: Timing
    has_weights: bool
    has_head: bool

    @property
    def images_per_second(self) -> float:
        return self.batch / self.wall

    def milliseconds(self, key: Literal["op", "name"]) -> dict[str, float]:
        """Per batch, summed by the ops' kind or name."""
        totals: dict[str, float] = defaultdict(float)
        for op in self.as_json()["ops"]:
            if "once" not in op:
                totals[op[key]] += op["ms"]
        return totals

    def as_json(self) -> dict[str, Any]:
        """If the device's clock cannot be believed, an op's `ms` is its share of the wall clock."""
        ops = self.timing.ops.values()
        total = sum(op.seconds / op.calls for op in ops if not op.once) or 1e-12
        scale = 1e3 if self.timing.events_are_credible else 1e3 * self.wall / total
        return {
            "model": self.model,
            "device": self.device,
            "width": self.size[1],
            "height": self.size[0],
            "batch": self.batch,
            "precision": self.precision,
            "runs": self.runs,
            "wall_ms": round(1e3 * self.wall, 4),
            "ms_from": "events" if self.timing.events_are_credible else "shares of the wall clock",
            "ops": [self._op_as_json(op, scale) for op in ops],
        }

    def _op_as_json(self, op: OpTiming, scale: float) -> dict[str, Any]:
        fused = [{"name": name, "op": kind} for name, kind in op.parts]
        entry = {"name": op.name, "op": op.op, "fused": fused, "shape": list(op.shape), "kernel": op.kernel}
        if op.once:
            return entry | {"ms": round(scale * op.seconds / op.calls, 5), "once": True}
        return entry | {"ms": round(scale * op.seconds / self.runs, 5)}


def benchmark(model: Model, seconds: float, **settings: Any) -> Benchmark:
    """`settings` are a Detector's. The wall clock is read without profiling, which slows a GPU."""
    has_weights = model.has_weights
    model = model if has_weights else with_seeded_weights(model)
    settings["batch"] = 1 if settings.get("batch") is None else settings["batch"]
    photo = np.random.default_rng(0).integers(0, 256, (*model.preprocessing.size, 3), np.uint8)

    def run(detector: Detector) -> float:
        start = perf_counter()
        if not model.has_head:
            detector.run_network([photo] * detector.batch_size)
        elif detector.batch_size == 1:
            detector(photo)
        else:
            list(detector.map([photo] * detector.batch_size))
        return perf_counter() - start

    def warmed(timing: bool) -> Detector:
        detector = Detector(model, timing=timing, **settings)
        run(detector)
        spent = 0.0
        for _ in range(MOST_WARM_UP_RUNS):
            if (spent := spent + run(detector)) > seconds / 2:
                break
        return detector

    detector, times = warmed(timing=False), list[float]()
    deadline = perf_counter() + seconds / 2
    while len(times) < FEWEST_RUNS or perf_counter() < deadline:
        times.append(run(detector))
    del detector  # large weights should not be held twice
    detector = warmed(timing=True)
    timing = detector.timing
    timing.ops = {name: op for name, op in timing.ops.items() if op.once}
    timing.event_span = timing.wall_span = 0.0
    timing.runs = 0
    for _ in times:
        run(detector)
    precision = "float16" if detector.settings["half"] else "float32"
    size, batch = model.preprocessing.size, detector.batch_size
    return Benchmark(
        model.name,
        detector.device_name,
        size,
        batch,
        precision,
        len(times),
        median(times),
        timing,
        has_weights,
        model.has_head,
    )
