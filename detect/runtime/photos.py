"""Runs a graph on photos. Each is uploaded once; rectangles of it are submitted, and their outputs collected."""

from collections.abc import Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from detect.arrays import Array, Pixels
from detect.compiler.resize import Rectangle, compile_for_photos, resize_struct, sampled_rows
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE_INFO, Placement, Preprocessing
from detect.graph.thresholds import Thresholds
from detect.runtime.binding import BoundPlan
from detect.runtime.executor import Executor, check_overflow

_FLAG_BYTES = 4


class Slot(NamedTuple):
    """Pinned host memory, which a GPU copies from or to while the host goes on, and a buffer as large."""

    host: Array
    buffer: cl.Buffer


class Photo(NamedTuple):
    """On its way to the device."""

    size: Pair
    is_rgb: bool
    row_pairs: bool
    """Whether only the rows that resizing reads were sent."""
    buffer: cl.Buffer
    slot: Slot | None = None
    upload: cl.Event | None = None


class Part(NamedTuple):
    """What takes one place in a batch."""

    photo: Photo
    rectangle: Rectangle
    placement: Placement
    is_last: bool
    """Whether the photo's memory is free for another once this part is collected."""


class Pending(NamedTuple):
    """A batch on its way through the device."""

    parts: Sequence[Part]
    plan: BoundPlan
    results: Array
    """The overflow flag, then the plan's results."""
    slot: Slot | None
    transfers: list[cl.Event]
    max_det: int | None


class PhotoRunner:
    def __init__(self, executor: Executor, preprocessing: Preprocessing) -> None:
        self.executor = executor
        self._preprocessing = preprocessing
        self._device, self._queue = executor.device, executor.launcher.queue
        self._free_for_photos: list[Slot] = []
        self._free_for_results: list[Slot] = []

    def upload(
        self,
        pixels: Pixels,
        is_rgb: bool,
        rectangles: Sequence[Rectangle] = (),
        *,
        copy: bool = False,
        overlap: bool = False,
    ) -> list[Part]:
        """Start to send a photo, and return its rectangles, or the whole of it, as parts to submit in order.

        Without `copy`, the array must stay as it is until they are collected. `overlap` sends it beside
        the batches that are running, instead of after them.
        """
        start, size = perf_counter(), pixels.shape[:2]
        if pixels.strides[2] == -1:
            pixels, is_rgb = pixels[..., ::-1], not is_rgb
        copy = copy or not pixels.flags.c_contiguous
        is_moved = copy or not self._device.traits.is_cpu
        rows = sampled_rows(self._preprocessing, size) if is_moved and not rectangles else None
        if rows is not None:
            pixels, copy = np.ascontiguousarray(pixels[rows]), False
        with self.executor.running():
            photo = Photo(size, is_rgb, rows is not None, *self._send(pixels, copy, overlap))
        self.executor.launcher.timing.add("upload", perf_counter() - start)
        rectangles = rectangles or [Rectangle(0, 0, size)]
        return [
            Part(photo, rectangle, self._preprocessing.place(*rectangle.size), number == len(rectangles))
            for number, rectangle in enumerate(rectangles, 1)
        ]

    def submit(self, parts: Sequence[Part], batch: int, thresholds: Thresholds | None) -> Pending:
        """Start on parts that share a canvas, in a plan with `batch` places."""
        executor, queue, canvas = self.executor, self._queue, parts[0].placement.canvas
        with executor.running():
            compile_for = partial(compile_for_photos, batch=batch, canvas=canvas)
            bound = executor.plan((batch, canvas), compile_for, thresholds)
            uploads = [part.photo.upload for part in parts if part.photo.upload]
            if uploads and uploads[-1].command_queue != queue:
                cl.enqueue_barrier(queue, wait_for=uploads[-1:])
            for resize, (photo, rectangle, _, _) in zip(bound.resizes, parts, strict=False):
                resize.kernel.set_arg(0, photo.buffer)
                layout = photo.size[1], photo.is_rgb, photo.row_pairs
                resize.update(1, resize_struct(self._preprocessing, rectangle, *layout))
            executor.launcher.enqueue_first(bound.resizes[: len(parts)])
            transfers = executor.set_thresholds(bound, thresholds) + self._set_info(bound, parts)
            bound.enqueue()

            size = _FLAG_BYTES + bound.plan.results.size
            slot = None if self._device.traits.is_cpu else self._take_slot(self._free_for_results, size)
            results = slot.host[:size] if slot else np.empty(size, np.uint8)
            if executor.target.half:
                flag = bound.buffers[executor.target.overflow]
                transfers.append(cl.enqueue_copy(queue, results[:_FLAG_BYTES], flag, is_blocking=False))
            source = bound.buffers[bound.plan.results]
            transfers.append(cl.enqueue_copy(queue, results[_FLAG_BYTES:], source, is_blocking=False))
            queue.flush()
            executor.launcher.account()
        return Pending(parts, bound, results, slot, transfers, thresholds.max_det if thresholds else None)

    def collect(self, pending: Pending) -> dict[str, Array]:
        """Wait for a batch, and return its outputs."""
        try:
            with self._device.errors():
                pending.transfers[-1].wait()  # other threads submit meanwhile
        except BaseException:
            self.executor.finish()
            raise
        results = pending.results
        if pending.slot:
            results = results.copy()
            with self.executor.running():
                if self.executor.target.half:
                    check_overflow(results[:_FLAG_BYTES])
                self._free_for_results.append(pending.slot)
                finished = (part.photo for part in pending.parts if part.is_last)
                self._free_for_photos += [photo.slot for photo in finished if photo.slot]
        return pending.plan.outputs_in(results[_FLAG_BYTES:])

    def _send(
        self, pixels: Pixels, copy: bool, overlap: bool
    ) -> tuple[cl.Buffer, Slot | None, cl.Event | None]:
        if self._device.traits.is_cpu:
            return self._device.borrow(pixels.copy() if copy else pixels), None, None
        slot = self._take_slot(self._free_for_photos, pixels.nbytes)
        # Without a copy, the driver reads ordinary memory on threads of its own, faster than ours would.
        source = slot.host[: pixels.nbytes].reshape(pixels.shape) if copy else pixels
        if copy:
            np.copyto(source, pixels)
        queue = self._upload_queue if overlap else self._queue
        upload = cl.enqueue_copy(queue, slot.buffer, source, is_blocking=False)
        queue.flush()
        return slot.buffer, slot, upload

    def _take_slot(self, free: list[Slot], size: int) -> Slot:
        for index in reversed(range(len(free))):
            if len(free[index].host) >= size:
                return free.pop(index)
        del free[:1]  # too small, and the new one takes its place
        size = 1 << (size - 1).bit_length()
        pinned = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        host, _ = cl.enqueue_map_buffer(self._queue, pinned, access, 0, (size,), np.dtype(np.uint8))
        return Slot(host, self._device.allocate(size))

    def _set_info(self, bound: BoundPlan, parts: Sequence[Part]) -> list[cl.Event]:
        tensor = bound.plan.inputs[IMAGE_INFO]
        if tensor.storage not in bound.buffers:
            return []
        rows = np.array([part.placement.info(part.rectangle.size) for part in parts], np.float32)
        values = np.resize(rows, tensor.shape).tobytes()
        if values == bound.info:
            return []
        bound.info = values
        return [cl.enqueue_copy(self._queue, bound.buffers[tensor.storage], values, is_blocking=False)]

    @cached_property
    def _upload_queue(self) -> cl.CommandQueue:
        return self._device.queue()
