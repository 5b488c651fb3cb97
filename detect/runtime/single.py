"""Runs one op on a caller's arrays, keeping what it set up for the next call."""

import os
from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
from cachetools import LRUCache

from detect.errors import InputError, ModelError
from detect.graph.graph import Graph
from detect.graph.op import DType, Op, Shape
from detect.runtime.device import Device, open_device
from detect.runtime.discovery import DEVICE_VARIABLE, choose_device
from detect.runtime.executor import Executor

DeviceArray = pyopencl.array.Array
Queue = cl.CommandQueue
to_device = pyopencl.array.to_device

_executors: LRUCache[object, Executor] = LRUCache(32)
_lock = Lock()


def as_operand(name: str, values: Any, beside: Any = None) -> tuple[Any, Queue | None]:
    """Floats that `run_op` takes, on the host or device as `beside` is, and their queue if they have one."""
    if not isinstance(values, DeviceArray):
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError(f"{name} must be an array, with rows of one length.") from None
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    dtype = np.float16 if values.dtype == np.float16 else np.float32
    if isinstance(values, np.ndarray):
        values = np.asarray(values, dtype, order="C")
        if not isinstance(beside, DeviceArray) or beside.queue is None:
            return values, None
        values = to_device(beside.queue, values)
    if values.queue is None:
        raise InputError(f"{name} has no queue: give it one with with_queue().")
    if isinstance(beside, np.ndarray):
        return as_operand(name, values.get())
    if beside is not None and beside.context != values.context:
        raise InputError(f"{name} belongs to another OpenCL context than the first argument.")
    if not values.flags.c_contiguous:
        raise InputError(f"{name} must be contiguous, in C order.")
    if values.dtype != dtype:
        values = values.astype(dtype)
    return values.copy() if values.offset else values, values.queue


def empty_like(model: Any, shape: Shape) -> Any:
    if isinstance(model, DeviceArray):
        return DeviceArray(model.queue, shape, model.dtype)
    return np.empty(shape, model.dtype)


def run_op(
    op: Op,
    arrays: Sequence[Any],
    place: Queue | str | int | None,
    *,
    output_type: DType = "float32",
    shapes: Sequence[Shape] = (),
) -> Any:
    """The first output, for pyopencl arrays if `place` is their queue, else for NumPy arrays on that device.

    `shapes` stands for the inputs of an op that reads no values.
    """
    inputs = {str(index): array for index, array in enumerate(arrays)}
    target = os.environ.get(DEVICE_VARIABLE) if place is None else place
    key = type(op), *vars(op).values(), *shapes, type(target), target
    try:
        with _lock:
            if (executor := _executors.get(key)) is None:
                executor = _executors[key] = _executor(
                    op, shapes or [array.shape for array in arrays], target
                )
        if not isinstance(place, Queue):
            return executor.run(inputs, output_type=output_type)[op.kind]
        result = executor.run_on_device(inputs, output_type)[op.kind]
        result.add_event(cl.enqueue_marker(place))
        return result
    except ModelError as error:
        raise InputError(str(error).replace(f"Layer '{op.kind}'", op.kind)) from None


def _executor(op: Op, shapes: Sequence[Shape], place: Queue | str | int | None) -> Executor:
    graph = Graph({str(index): shape for index, shape in enumerate(shapes)}, (op.kind,))
    graph.add(op.kind, op, *graph.inputs)
    if not isinstance(place, Queue):
        return Executor(graph, _device(place))
    if place.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InputError("The array's queue runs out of order; give it one that runs in order.")
    executor = Executor(graph, open_device(place.device, place.context), queue=place)
    executor.launcher.profiling = False  # nothing would collect the events
    return executor


@cache
def _device(wanted: str | int | None) -> Device:
    return open_device(choose_device(wanted).handle)
