"""Gives tensors whose lifetimes do not overlap the same buffer."""

from collections.abc import Sequence

import pyopencl as cl

from detect.runtime.device import SLACK, Device
from detect.runtime.step import Launch
from detect.runtime.tensor import Storage


class BufferPool:
    """Plans of one network never run at once, so they draw on the same buffers."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers: list[cl.Buffer] = []

    def assign(self, launches: Sequence[Launch], others: Sequence[Storage] = ()) -> None:
        """Give a buffer to each storage of the launches, and each of the others, that lacks one."""
        storages = dict.fromkeys([*others, *(storage for launch in launches for storage in launch.storages)])
        private = [storage for storage in storages if not storage.shared and not storage.borrowed]
        slots = sorted(_share(launches), key=_size, reverse=True)
        self._device.require_room([*map(_size, slots), *(storage.size for storage in private)])
        for storage in private:
            storage.allocation = storage.allocation or self._device.allocate(storage.size)
        for index, slot in enumerate(slots):
            if index >= len(self._buffers) or self._capacity(index) < _size(slot):
                self._buffers[index : index + 1] = [self._device.allocate(_size(slot))]
            for storage in slot:
                storage.allocation = self._buffers[index]

    def _capacity(self, index: int) -> int:
        return self._buffers[index].size - SLACK


def _size(slot: list[Storage]) -> int:
    return max(storage.size for storage in slot)


def _share(launches: Sequence[Launch]) -> list[list[Storage]]:
    last_use = {storage: index for index, launch in enumerate(launches) for storage in launch.storages}
    slot_of: dict[Storage, list[Storage]] = {}
    slots: list[list[Storage]] = []
    free: list[list[Storage]] = []
    for index, launch in enumerate(launches):
        used = [storage for storage in dict.fromkeys(launch.storages) if storage.shared]
        for storage in used:
            if storage in slot_of:
                continue
            if not free:
                slots.append([])
                free.append(slots[-1])
            # The latest to be freed is likeliest to be in a cache still; failing a fit, the largest grows least.
            fitting = [i for i, slot in enumerate(free) if not slot or _size(slot) >= storage.size]
            choice = fitting[-1] if fitting else max(range(len(free)), key=lambda i: _size(free[i]))
            slot_of[storage] = free.pop(choice)
            slot_of[storage].append(storage)
        free += [slot_of[storage] for storage in used if last_use[storage] == index]
    return slots
