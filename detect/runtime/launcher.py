"""Launches with their arguments bound, ready to be enqueued again and again."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from time import perf_counter

import pyopencl as cl
from pyopencl import _cl

from detect.errors import DeviceError
from detect.runtime.device import Device
from detect.runtime.step import Launch
from detect.runtime.tensor import Storage
from detect.timing import OpTiming, Timing

Progress = Callable[[str, int, int], None]
COMPILING = "Compiling kernels"

# pyopencl makes an event for every launch, which doubles its cost on NVIDIA's driver. Small networks are bound
# by that cost, so we call the OpenCL library that pyopencl loaded.
_enqueue_without_event = ctypes.PyDLL(
    "OpenCL" if sys.platform == "win32" else _cl.__file__
).clEnqueueNDRangeKernel


class BoundLaunch:
    def __init__(
        self, program: cl.Program, queue: cl.CommandQueue, launch: Launch, half: bool, row: OpTiming
    ) -> None:
        self.launch = launch
        self.row = row
        self.variant = (launch.program, half, launch.kernel)
        self.kernel = cl.Kernel(program, launch.kernel)
        self.borrowed: list[tuple[int, Storage]] = []
        values = launch.values
        if len(values) != self.kernel.num_args:
            raise DeviceError(f"{launch.kernel} takes {self.kernel.num_args} arguments, not {len(values)}.")
        for index, value in enumerate(values):
            if not isinstance(value, Storage):
                self.kernel.set_arg(index, value)
            elif value.borrowed:
                self.borrowed.append((index, value))
            else:
                self.kernel.set_arg(index, value.buffer)
        self._values = values
        sizes = ((ctypes.c_size_t * len(size))(*size) for size in launch.grid)
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(self.kernel.int_ptr)
        self.call = (*handles, len(launch.grid.items), None, *sizes, 0, None, None)
        """The arguments of clEnqueueNDRangeKernel."""

    def update(self, index: int, value: bytes) -> None:
        """Change a struct argument. pyopencl takes microseconds over it, so the same value is not set again."""
        if value != self._values[index]:
            self._values[index] = value
            self.kernel.set_arg(index, value)


class Launcher:
    """Puts launches on one in-order queue, and accounts for their time."""

    def __init__(
        self, device: Device, queue: cl.CommandQueue, timing: Timing, progress: Progress | None
    ) -> None:
        self.device = device
        self.queue = queue
        self.timing = timing
        self.progress = progress or (lambda what, done, total: None)
        self.profiling = bool(queue.properties & cl.command_queue_properties.PROFILING_ENABLE)
        self._events: list[tuple[OpTiming, cl.Event]] = []
        self._started = 0.0

    def bind(self, launches: Sequence[tuple[Launch, OpTiming]], half: bool) -> list[BoundLaunch]:
        device = self.device
        builds = [
            device.build(device.program_of(launch.kernel, launch.program), half) for launch, _ in launches
        ]
        unfinished = {build for build in builds if not build.done()}
        if unfinished:
            self.progress(COMPILING, 0, len(unfinished))
            with self.timing.stage("compile"):
                for done, _ in enumerate(as_completed(unfinished), 1):
                    self.progress(COMPILING, done, len(unfinished))
        return [
            BoundLaunch(build.result(), self.queue, launch, half, row)
            for build, (launch, row) in zip(builds, launches, strict=True)
        ]

    def enqueue(self, launches: Sequence[BoundLaunch]) -> None:
        queue, enqueue = self.queue, cl.enqueue_nd_range_kernel
        if not self.profiling:
            for bound in launches:
                if _enqueue_without_event(*bound.call):
                    enqueue(
                        queue, bound.kernel, *bound.launch.grid
                    )  # fails again, and raises pyopencl's error
            return
        if not self._events:
            self._started = perf_counter()
        self._events += [(bound.row, enqueue(queue, bound.kernel, *bound.launch.grid)) for bound in launches]

    def enqueue_first(self, launches: Sequence[BoundLaunch]) -> None:
        """Enqueue, waiting for each kernel that never ran: that is when PoCL compiles it."""
        new = {bound.variant for bound in launches} - self.device.launched
        for bound in launches:
            if bound.variant in self.device.launched:
                self.enqueue([bound])
                continue
            self.progress(COMPILING, len(new & self.device.launched), len(new))
            self.queue.finish()
            start = perf_counter()
            self.enqueue([bound])
            self.queue.finish()
            ran = _seconds(self._events[-1][1]) if self.profiling else 0.0
            self.timing.add("compile", max(perf_counter() - start - ran, 0))
            self.device.launched.add(bound.variant)
        if new:
            self.progress(COMPILING, len(new), len(new))

    def account(self) -> None:
        """Add the time of the launches so far to the timing table, once they have run."""
        if not self._events:
            return
        self.queue.finish()
        self.timing.wall_span += perf_counter() - self._started
        self.timing.event_span += (self._events[-1][1].profile.end - self._events[0][1].profile.start) / 1e9
        previous = None
        for row, event in self._events:
            total = self.timing.ops.get(row.name)
            if total is None:
                total = self.timing.ops[row.name] = replace(row, flops=0, bytes=0)
            total.seconds += _seconds(event)
            if row is not previous:
                total.calls += 1
                total.flops += row.flops
                total.bytes += row.bytes
            previous = row
        self._events.clear()


def _seconds(event: cl.Event) -> float:
    return (event.profile.end - event.profile.start) / 1e9
