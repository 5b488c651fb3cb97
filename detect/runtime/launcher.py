"""Launches with their arguments bound, ready to be enqueued again and again."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from time import perf_counter

import pyopencl as cl

from detect.compiler.emitter import Launch
from detect.compiler.plan import Step
from detect.compiler.tensor import Storage
from detect.errors import DeviceError
from detect.runtime.device import Device
from detect.timing import OpTiming, Timing

type Progress = Callable[[str, int, int], None]
COMPILING = "Compiling kernels"

_SUCCESS = 0
_ENQUEUE_ND_RANGE_KERNEL = 59  # its place in cl_khr_icd's dispatch table


def enqueue_without_event(queue: cl.CommandQueue) -> Callable[..., int]:
    """The driver's clEnqueueNDRangeKernel. By cl_khr_icd, each of its objects starts with the table's address."""
    table = ctypes.POINTER(ctypes.c_void_p).from_address(queue.int_ptr)
    return ctypes.PYFUNCTYPE(ctypes.c_int)(table[_ENQUEUE_ND_RANGE_KERNEL])


class BoundLaunch:
    def __init__(
        self,
        program: cl.Program,
        queue: cl.CommandQueue,
        launch: Launch,
        step: Step,
        buffers: Mapping[Storage, cl.Buffer],
    ) -> None:
        self.launch, self.step = launch, step
        self.variant = (program.int_ptr, launch.kernel)
        self.kernel = cl.Kernel(program, launch.kernel)
        self.unbound: list[tuple[int, Storage]] = []
        """The arguments that each run supplies."""
        self._arguments = list(launch.arguments)
        if len(self._arguments) != self.kernel.num_args:
            raise DeviceError(
                f"{launch.kernel} takes {self.kernel.num_args} arguments, not {len(self._arguments)}."
            )
        for index, argument in enumerate(self._arguments):
            if not isinstance(argument, Storage):
                self.kernel.set_arg(index, argument)
            elif argument.kind == "argument":
                self.unbound.append((index, argument))
            else:
                self.kernel.set_arg(index, buffers[argument])
        sizes = ((ctypes.c_size_t * len(size))(*size) for size in launch.grid)
        handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(self.kernel.int_ptr)
        self.call = (*handles, len(launch.grid.items), None, *sizes, 0, None, None)
        """The arguments of clEnqueueNDRangeKernel."""

    def update(self, index: int, value: bytes) -> None:
        """Change a struct argument. pyopencl takes microseconds over it, so the same value is not set again."""
        if value != self._arguments[index]:
            self._arguments[index] = value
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
        # pyopencl asks for an event with every launch, which doubles its cost on NVIDIA's driver.
        self._quick_enqueue = enqueue_without_event(queue) if device.traits.nvidia_capability else None
        self._events: list[tuple[OpTiming, cl.Event]] = []
        self._started = 0.0

    def bind(
        self, steps: Sequence[Step], buffers: Mapping[Storage, cl.Buffer], half: bool
    ) -> list[BoundLaunch]:
        device = self.device
        launches = [(launch, step) for step in steps for launch in step.launches]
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
            BoundLaunch(build.result(), self.queue, launch, step, buffers)
            for build, (launch, step) in zip(builds, launches, strict=True)
        ]

    def enqueue(self, launches: Sequence[BoundLaunch]) -> None:
        queue, enqueue, quick_enqueue = self.queue, cl.enqueue_nd_range_kernel, self._quick_enqueue
        if not self.profiling:
            for bound in launches:
                # After a failure, pyopencl fails too, and raises its own error.
                if not quick_enqueue or quick_enqueue(*bound.call) != _SUCCESS:
                    enqueue(queue, bound.kernel, *bound.launch.grid)
            return
        if not self._events:
            self._started = perf_counter()
        self._events += [
            (bound.step.row, enqueue(queue, bound.kernel, *bound.launch.grid)) for bound in launches
        ]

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
        origin = self._events[0][1].profile.queued
        launches = [
            (row, (event.profile.start - origin) / 1e9, (event.profile.end - origin) / 1e9)
            for row, event in self._events
        ]
        self.timing.add_run(launches, self.device.name, self._started)
        self._events.clear()


def _seconds(event: cl.Event) -> float:
    return (event.profile.end - event.profile.start) / 1e9
