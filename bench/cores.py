"""How the lead holds as cores are added: python -m bench.cores."""

import os
from collections.abc import Iterator
from functools import partial

from bench.cli import main
from bench.harness import Harness, Row
from bench.inputs import Inputs
from bench.models import Case, against_cpu_peers
from bench.peers.runtimes import BFLOAT16_RUNTIMES, CPU_RUNTIMES

TARGETS = {2: 2, 8: 1.8, 16: 1.8}


def rows(inputs: Inputs) -> Iterator[Row]:
    counts = [count for count in (1, 2, 4, 8, 16) if count <= len(os.sched_getaffinity(0))]
    yolov2 = Case("yolov2", (416, 416))
    for case in (yolov2, Case("builtin-yolo"), Case("yolov8n")):
        for count in counts:
            trial = partial(against_cpu_peers, case, inputs, runtimes=CPU_RUNTIMES + BFLOAT16_RUNTIMES)
            target = TARGETS.get(count) if case is yolov2 else None
            yield Row(case.name, f"{case.name} on {count}", trial, target, cores=count, quick=count >= 8)


if __name__ == "__main__":
    main("cores", rows, Harness(rounds=3, turn_seconds=0.3))
