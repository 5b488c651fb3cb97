"""Runs a network on photos: bytes go in, and rows of boxes come out."""

import struct
from collections.abc import Sequence
from functools import cached_property
from time import perf_counter
from typing import Literal, NamedTuple

import numpy as np
import pyopencl as cl

from detect.arrays import Array, Pixels
from detect.graph.graph import Node
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, IMAGE_INFO, Placement, Preprocessing
from detect.runtime.executor import Executor
from detect.runtime.launcher import BoundLaunch
from detect.runtime.plan import Plan
from detect.runtime.staging import Slot, Staging
from detect.runtime.step import Copy, Step
from detect.runtime.tensor import Storage, Tensor
from detect.timing import OpTiming

_RESIZE = struct.Struct("4q10i9f4x")
_ONE = 1 << 32  # in the resize kernel's fixed-point positions

Handover = Literal["alone", "lent", "fleeting"]
"""How long a photo's array stays as it is: until its result is collected, with no other photo under way
(`alone`) or with some (`lent`); or only until it is staged."""


class Staged(NamedTuple):
    """A photo on its way to the device."""

    size: Pair
    placement: Placement
    settings: bytes
    """The kernel's Resize struct."""
    buffer: cl.Buffer
    slot: Slot | None
    """None where the device reads the caller's own array."""


class Pending(NamedTuple):
    """A batch on its way through the device."""

    photos: Sequence[Staged]
    results: Slot
    rows: Array
    transfers: list[cl.Event]
    """The last one brings the rows."""


class PhotoRunner:
    def __init__(self, network: Executor, preprocessing: Preprocessing) -> None:
        self._network = network
        self._preprocessing = preprocessing
        self._queue = network.launcher.queue
        self._staging = Staging(network.device, self._queue)
        self._result_staging = Staging(network.device, self._queue)
        self._step = Step(Node("resize", Copy(), ()), network.resources)

    def stage(self, pixels: Pixels, is_rgb: bool, handover: Handover) -> Staged:
        """Start to upload a photo."""
        start, device = perf_counter(), self._network.device
        size = rows, columns = pixels.shape[0], pixels.shape[1]
        model = self._preprocessing
        place = model.place(rows, columns)
        if pixels.strides[2] == -1:
            pixels, is_rgb = pixels[..., ::-1], not is_rgb
        row_step = round(_ONE / (place.zoom or place.height / rows))
        column_step = round(_ONE / (place.zoom or place.width / columns))
        row_start, column_start = (row_step - _ONE) // 2, (column_step - _ONE) // 2
        in_place = pixels.flags.c_contiguous and handover != "fleeting"
        borrows = in_place and device.traits.is_cpu
        row_pairs = rows > 4 * place.height and not borrows
        if row_pairs:
            first = np.clip((row_start + np.arange(place.height) * row_step) // _ONE, 0, rows - 2)
            pixels = np.ascontiguousarray(pixels[(first[:, None] + (0, 1)).ravel()])
        settings = _RESIZE.pack(
            *(row_start, row_step, column_start, column_step, rows, columns, 3 * columns, row_pairs),
            *(place.top, place.left, place.height, place.width),
            *(is_rgb == (model.channels == "bgr"), model.channels == "gray"),
            *(model.fill, *model.mean, 0, *model.scale, 0),
        )
        with device.errors():
            queue = self._queue if handover == "alone" else self._upload_queue
            slot = None if borrows else self._staging.send(pixels, queue, in_place=in_place)
            buffer = slot.buffer if slot else device.borrow(pixels)
        self._network.launcher.timing.add("upload", perf_counter() - start)
        return Staged(size, place, settings, buffer, slot)

    def submit(self, photos: Sequence[Staged], batch: int) -> Pending:
        """Start on photos that share a canvas, in a plan with `batch` places."""
        network, launcher, queue = self._network, self._network.launcher, self._queue
        with network.running():
            canvas, last = photos[0].placement.canvas, photos[-1].slot
            plan = network.plan((batch, canvas), lambda: self._inputs(batch, canvas))
            plan.feeders = plan.feeders or self._resizes(plan)
            if last and last.upload and last.upload.command_queue != queue:
                cl.enqueue_barrier(queue, wait_for=[last.upload])
            for resize, photo in zip(plan.feeders, photos, strict=False):
                resize.kernel.set_arg(0, photo.buffer)
                resize.update(1, photo.settings)
            launcher.enqueue_first(plan.feeders[: len(photos)])
            transfers = []
            if info := plan.inputs[IMAGE_INFO].storage.allocation:
                values = np.resize(
                    np.array([p.placement.info(p.size) for p in photos], np.float32), (batch, 5)
                )
                if values.tobytes() != plan.info:
                    plan.info = values.tobytes()
                    transfers.append(cl.enqueue_copy(queue, info, values, is_blocking=False))
            plan.enqueue()

            (output,) = plan.outputs.values()
            size = output.nbytes // batch * len(photos)
            results = self._result_staging.take(size + 4)
            rows = results.host[4 : 4 + size].view(np.float32).reshape(len(photos), *output.shape[1:])
            if network.resources.half:
                flag = network.resources.overflow.buffer
                transfers.append(cl.enqueue_copy(queue, results.host[:4], flag, is_blocking=False))
            transfers.append(cl.enqueue_copy(queue, rows, output.storage.buffer, is_blocking=False))
            queue.flush()
            launcher.account()
        return Pending(photos, results, rows, transfers)

    def collect(self, pending: Pending) -> Array:
        """Wait for a batch, and return its Nms rows."""
        with self._network.running():
            pending.transfers[-1].wait()
            self._network.check_overflow(pending.results.host[:4].view(np.int32))
        rows = pending.rows.copy()
        self._result_staging.release(pending.results)
        for photo in pending.photos:
            if photo.slot:
                self._staging.release(photo.slot)
        return rows

    @cached_property
    def _upload_queue(self) -> cl.CommandQueue:
        return self._network.device.queue()

    def _inputs(self, batch: int, canvas: Pair) -> dict[str, Tensor]:
        network, device = self._network, self._network.device
        shape = (batch, network.graph.inputs[IMAGE][1], *canvas)
        image = self._step.feature_map(shape, half=network.resources.half)
        device.require_room([image.storage.size])
        # Zeros, since a batch that is not full runs its spare places too.
        image.storage.allocation = device.upload(device.host_array((image.storage.size,), np.dtype(np.uint8)))
        return {IMAGE: image, IMAGE_INFO: Tensor.new((batch, 5))}

    def _resizes(self, plan: Plan) -> list[BoundLaunch]:
        """One launch for each place in the batch."""
        step, images = Step(self._step.node, self._network.resources), plan.inputs[IMAGE]
        grid, photo = step.grid(*images.shape[2:]), Storage(0, borrowed=True)
        for index in range(images.shape[0]):
            image = images.sliced(0, range(index, index + 1))
            step.launch("resize", grid, photo, bytes(_RESIZE.size), image, step.resources.overflow)
        row = OpTiming(
            "resize", "resize", (("resize", "resize"),), images.shape, "resize", bytes=2 * images.nbytes
        )
        return self._network.launcher.bind([(launch, row) for launch in step.launches], plan.half)
