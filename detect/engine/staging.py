"""Moves photos to the device, and results back, without waiting for either."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyopencl as cl

from detect.arrays import Array
from detect.engine.device import Device

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_COPYING_THREADS = 8


@dataclass
class Slot:
    """Bytes on the host, and their place on the device."""

    host: Array
    buffer: cl.Buffer
    copying: "Future[Array] | None" = None
    upload: cl.Event | None = None


class Staging:
    """Reuses slots. A GPU's are in pinned memory, which it copies from while the host goes on."""

    def __init__(self, device: Device, queue: cl.CommandQueue) -> None:
        self._device = device
        self._queue = queue
        self._free: list[Slot] = []

    def take(self, size: int) -> Slot:
        for index in reversed(range(len(self._free))):
            if len(self._free[index].host) >= size:
                return self._free.pop(index)
        del self._free[:1]  # too small, and this one takes its place
        size = 1 << (size - 1).bit_length()
        device = self._device
        if device.traits.is_cpu:
            host = np.empty(size, np.uint8)
            return Slot(host, device.borrow(host))
        pinned = cl.Buffer(device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cl.map_flags.WRITE
        host, _ = cl.enqueue_map_buffer(self._queue, pinned, access, 0, (size,), np.dtype(np.uint8))
        return Slot(host, device.allocate(size))

    def send(self, array: Array, queue: cl.CommandQueue, *, in_place: bool = False) -> Slot:
        """Start to upload an array. Unless it is read `in_place`, it is free to change on return."""
        slot = self.take(array.nbytes)
        if not in_place:
            array = _copied(array, slot)
        self._upload(array, slot, queue)
        return slot

    def send_later(self, array: Array) -> Slot:
        """Copy an array on another thread: one core moves pixels more slowly than a GPU takes them."""
        slot = self.take(array.nbytes)
        slot.copying = self._copiers.submit(_copied, array, slot)
        return slot

    def finish_sending(self, slot: Slot, queue: cl.CommandQueue) -> None:
        assert slot.copying
        self._upload(slot.copying.result(), slot, queue)
        slot.copying = None

    def _upload(self, array: Array, slot: Slot, queue: cl.CommandQueue) -> None:
        if not self._device.traits.is_cpu:
            slot.upload = cl.enqueue_copy(queue, slot.buffer, array, is_blocking=False)
            queue.flush()

    @cached_property
    def _copiers(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(_COPYING_THREADS)

    def release(self, slot: Slot) -> None:
        slot.upload = None
        self._free.append(slot)


def _copied(array: Array, slot: Slot) -> Array:
    copy = slot.host[: array.nbytes].view(array.dtype).reshape(array.shape)
    np.copyto(copy, array)
    return copy
