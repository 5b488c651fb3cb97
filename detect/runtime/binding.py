"""Gives a plan its buffers and kernels, so that it can run."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np
import pyopencl as cl

from detect.arrays import Array
from detect.compiler.plan import Plan, slot_size
from detect.compiler.target import Target
from detect.compiler.tensor import SLACK, Storage
from detect.cores import core_count
from detect.graph.thresholds import Thresholds
from detect.runtime.device import Device
from detect.runtime.launcher import BoundLaunch, Launcher
from detect.runtime.sequences import joined

_THREADED_BYTES = 1 << 18  # from here on, packing is NumPy's work, which other threads can do meanwhile
_MAX_THREADS = 8


class Memory:
    """What the plans of one graph share: constants and, since they never run at once, buffers."""

    def __init__(self, device: Device, target: Target) -> None:
        self._device, self._target = device, target
        self._constants: dict[Storage, cl.Buffer] = {}
        self._pool: list[cl.Buffer] = []
        self.thresholds: Thresholds | None = None
        """Those that its constants hold, once a run has set them."""

    def buffers_for(self, plan: Plan) -> dict[Storage, cl.Buffer]:
        device = self._device
        slots = sorted(plan.slots, key=slot_size, reverse=True)
        private = [storage for storage in plan.storages if storage.kind == "private"]
        constants = [storage for storage in plan.storages if storage.kind == "constant"]
        device.require_room([*map(slot_size, slots), *(storage.size for storage in (*private, *constants))])
        self._pack([storage for storage in constants if storage not in self._constants])
        buffers = {storage: self._constants[storage] for storage in constants}
        # Zeros, since a batch that is not full runs its spare places too.
        buffers |= {storage: device.upload(device.host_array((storage.size,))) for storage in private}
        for index, slot in enumerate(slots):
            if index >= len(self._pool) or self._pool[index].size < slot_size(slot) + SLACK:
                self._pool[index : index + 1] = [device.allocate(slot_size(slot))]
            buffers |= dict.fromkeys(slot, self._pool[index])
        return buffers

    def _pack(self, constants: Sequence[Storage]) -> None:
        large = [storage for storage in constants if storage.size >= _THREADED_BYTES]
        with ThreadPoolExecutor(min(core_count(), _MAX_THREADS)) as threads:
            packing = {storage: threads.submit(self._packed, storage) for storage in large}
            for storage in constants:
                array = packing.pop(storage).result() if storage in packing else self._packed(storage)
                self._constants[storage] = self._device.upload(array)

    def _packed(self, storage: Storage) -> Array:
        packer = self._target.packers[storage]
        array = self._device.host_array(packer.shape, packer.dtype)
        if packer.fill:
            packer.fill(array)
        return array


class BoundPlan:
    def __init__(self, plan: Plan, memory: Memory, launcher: Launcher) -> None:
        self.plan, self._launcher = plan, launcher
        self.buffers = memory.buffers_for(plan)
        steps = plan.steps
        if launcher.device.is_native and not launcher.profiling:
            steps = list(joined(steps, launcher.device, self.buffers))
        self._first_run: list[BoundLaunch] | None = launcher.bind(steps, self.buffers, plan.half)
        self.resizes = launcher.bind([plan.resize] if plan.resize else [], self.buffers, plan.half)
        self._launches = [bound for bound in self._first_run if not bound.step.row.once]
        self.info = b""
        """What was last written to the IMAGE_INFO input."""
        self._unbound = [(bound.kernel, *argument) for bound in self._launches for argument in bound.unbound]
        self.refused_groups = {
            bound.step.node: limit
            for bound in (*self._first_run, *self.resizes)
            if (items := prod(bound.launch.grid.group)) > 1
            and items > (limit := launcher.device.group_limit(bound.kernel))
        }
        """The nodes whose work-groups are too large for their kernels, and the size that the driver grants."""

    def enqueue(self, arguments: Mapping[Storage, cl.Buffer] | None = None) -> None:
        if arguments:
            for kernel, index, storage in self._unbound:
                kernel.set_arg(index, arguments[storage])
        if self._first_run:
            self._launcher.enqueue_first(self._first_run)
            self._first_run = None
        else:
            self._launcher.enqueue(self._launches)

    def outputs_in(self, results: Array) -> dict[str, Array]:
        """Views of the bytes that were read from the plan's results."""
        return {
            name: np.ndarray(output.shape, output.dtype, results, output.offset * output.itemsize)
            for name, output in self.plan.outputs.items()
        }
