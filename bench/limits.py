"""Measures what the device could do at best. It runs in a worker."""

import timeit
from pathlib import Path
from typing import Any

import numpy as np

from bench.work import Work

CHAINS = 12
"""Independent sums: enough to hide a multiply-add's latency, and few enough to stay in registers."""
COPIED_BYTES = 1 << 28


def measure(wanted: str | None) -> Work:
    from detect.runtime.discovery import choose_device

    info = choose_device(wanted)  # before pyopencl loads, as it sets PoCL up

    import pyopencl as cl

    from detect.runtime.device import open_device

    device = open_device(info.handle)
    traits, queue = device.traits, device.queue()
    source = Path(__file__).with_suffix(".cl").read_text()
    program = cl.Program(device.context, source).build(
        ["-w", f"-DVEC=float{traits.width}", f"-DCHAINS={CHAINS}"]
    )
    first, second = device.allocate(COPIED_BYTES), device.allocate(COPIED_BYTES)
    cl.enqueue_fill_buffer(queue, first, np.ones(1, np.float32), 0, COPIED_BYTES)

    def seconds(name: str, items: int, *arguments: Any) -> float:
        kernel, group = cl.Kernel(program, name), (1,) if traits.is_cpu else None
        return min(
            timeit.repeat(lambda: kernel(queue, (items,), group, *arguments).wait(), number=1, repeat=10)
        )

    def work() -> dict[str, Any]:
        items, steps, run = (64, 50_000, 4096) if traits.is_cpu else (4096, 2000, 1)
        items *= traits.compute_units
        flops = 2 * items * steps * CHAINS * traits.width
        arithmetic = seconds("multiply_add", items, second, np.float32(0.5), np.int32(steps))
        copying = seconds("copy", COPIED_BYTES // (4 * traits.width * run), first, second, np.int32(run))
        return {
            "machine": f"{info.name}, {info.compute_units} compute units, {info.platform} {info.version}",
            "limits": {"gflops": flops / arithmetic / 1e9, "gbytes": 2 * COPIED_BYTES / copying / 1e9},
        }

    return work
