"""Moves photos to the device, and results back, without waiting for either."""

from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from detect.arrays import Array
from detect.runtime.device import Device


@dataclass
class Slot:
    """Bytes on the host, and their place on the device."""

    host: Array
    buffer: cl.Buffer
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

    def send(self, array: Array, queue: cl.CommandQueue, *, in_place: bool) -> Slot:
        """Start to upload an array. Unless it is read `in_place`, it is free to change on return.

        A GPU's driver copies from ordinary memory on threads of its own, faster than ours would.
        """
        slot = self.take(array.nbytes)
        source = array if in_place else slot.host[: array.nbytes].view(array.dtype).reshape(array.shape)
        if not in_place:
            np.copyto(source, array)
        if not self._device.traits.is_cpu:
            slot.upload = cl.enqueue_copy(queue, slot.buffer, source, is_blocking=False)
            queue.flush()
        return slot

    def release(self, slot: Slot) -> None:
        slot.upload = None
        self._free.append(slot)
