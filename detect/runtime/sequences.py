"""Joins convolutions that follow each other into one launch, on PoCL. See kernels/sequence.cl."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from detect.runtime.device import Device, Program
from detect.runtime.step import Grid, Launch
from detect.runtime.tensor import Storage
from detect.timing import OpTiming

_KERNELS = ("conv_depthwise", "conv_direct", "conv_winograd")
_ARGUMENTS, _ARGUMENT_BYTES, _COUNTER_BYTES = 16, 96, 64
_MAX_FLOPS = 3e8
"""Per launch and core: about a millisecond. That is all that a worker misses if it leaves a sequence early."""

Timed = tuple[Launch, OpTiming]


def joined(launches: Sequence[Timed], device: Device) -> Iterator[Timed]:
    """The same work in fewer launches, which no longer tell each op's time."""
    most = _MAX_FLOPS * device.traits.compute_units
    for joins, run in groupby(launches, lambda timed: _can_join(*timed)):
        if not joins:
            yield from run
            continue
        layers: list[Timed] = []
        for timed in run:
            if layers and sum(row.flops for _, row in (*layers, timed)) > most:
                yield _sequence(layers, device)
                layers = []
            layers.append(timed)
        yield _sequence(layers, device)


def _can_join(launch: Launch, row: OpTiming) -> bool:
    return (
        launch.kernel in _KERNELS
        and not row.once
        and not any(storage.borrowed for storage in launch.storages)
    )


def _sequence(layers: Sequence[Timed], device: Device) -> Timed:
    records = b"".join(_record(launch) for launch, _ in layers)
    workers = device.traits.compute_units
    table = device.host_array((len(records),), np.dtype(np.uint8))
    table[:] = np.frombuffer(records, np.uint8)
    size = _COUNTER_BYTES * (len(layers) * (1 + workers) + 1)
    arguments = Storage(table.size, device.upload(table)), len(layers), Storage(size, device.allocate(size))
    return Launch("conv_sequence", Grid((1, workers), (1, 1)), arguments, Program()), layers[0][1]


def _record(launch: Launch) -> bytes:
    """The kernel's Layer. On PoCL a buffer's address is that of the array behind it."""
    values = [
        struct.pack("P", np.asarray(value.buffer.hostbuf).ctypes.data)
        if isinstance(value, Storage)
        else value or b""
        for value in launch.values
    ]
    arguments = b"".join(value.ljust(_ARGUMENT_BYTES, b"\0") for value in values)
    head = struct.pack("2i", _KERNELS.index(launch.kernel), launch.grid.items[1])
    return head + arguments.ljust(_ARGUMENTS * _ARGUMENT_BYTES, b"\0")
