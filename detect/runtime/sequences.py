"""Joins convolutions that follow each other into one launch, on PoCL. See kernels/conv/sequence.cl."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pyopencl as cl

from detect.compiler.emitter import Grid, Launch, Program
from detect.compiler.plan import Step
from detect.compiler.structs import CPU_CONVOLUTIONS, SEQUENCE_LAYER
from detect.compiler.tensor import Storage
from detect.runtime.device import Device

_SHARED_PARAMETERS = (
    "y_data",
    "y",
    "x_data",
    "x",
    "residual_data",
    "residual",
    "conv",
    "overflow",
    "weights",
    "bias",
)
_OWN_PARAMETERS = {
    "conv_depthwise": (),
    "conv_direct": ("zeros", "block_tiles", "panels_outside"),
    "conv_winograd": ("zeros", "scratch", "scratch_stride", "m", "blocks", "pitch"),
}
_COUNTER_BYTES = 64
_MAX_FLOPS = 3e8
"""Per launch and core: about a millisecond. That is all that a worker misses if it leaves a sequence early."""

type Buffers = dict[Storage, cl.Buffer]


def joined(steps: Sequence[Step], device: Device, buffers: Buffers) -> Iterator[Step]:
    """The same work in fewer launches, which no longer tell each op's time. Adds their tables to `buffers`."""
    most = _MAX_FLOPS * device.traits.compute_units
    singles = (step._replace(launches=[launch]) for step in steps for launch in step.launches)
    for joins, run in groupby(singles, _can_join):
        if not joins:
            yield from run
            continue
        layers: list[Step] = []
        for step in run:
            if layers and sum(layer.row.flops for layer in (*layers, step)) > most:
                yield _sequence(layers, device, buffers)
                layers = []
            layers.append(step)
        yield _sequence(layers, device, buffers)


def _can_join(step: Step) -> bool:
    (launch,) = step.launches
    is_bound = all(storage.kind != "argument" for storage in launch.storages)
    return launch.kernel in _OWN_PARAMETERS and is_bound and not step.row.once


def _sequence(layers: Sequence[Step], device: Device, buffers: Buffers) -> Step:
    workers = device.traits.compute_units
    records = device.host_array((len(layers),), SEQUENCE_LAYER.dtype)
    for record, step in zip(records, layers, strict=True):
        _describe(step.launches[0], record, buffers)
    table = Storage(records.nbytes, "private")
    counters = Storage(_COUNTER_BYTES * (len(layers) * (1 + workers) + 1), "private")
    buffers[table], buffers[counters] = device.upload(records), device.allocate(counters.size)
    arguments = table, np.int32(len(layers)).tobytes(), counters
    return layers[0]._replace(
        launches=[Launch("conv_sequence", Grid((1, workers), (1, 1)), arguments, Program())]
    )


def _describe(launch: Launch, record: np.void, buffers: Buffers) -> None:
    record["kernel_id"] = CPU_CONVOLUTIONS[launch.kernel.removeprefix("conv_")]
    record["shares"] = launch.grid.items[1]
    for name, argument in zip(
        _SHARED_PARAMETERS + _OWN_PARAMETERS[launch.kernel], launch.arguments, strict=True
    ):
        if isinstance(argument, Storage):  # on PoCL, a buffer's address is that of the array behind it
            record[name] = np.asarray(buffers[argument].hostbuf).ctypes.data
        elif argument:
            record[name] = np.frombuffer(argument, SEQUENCE_LAYER.dtype[name])[0]
