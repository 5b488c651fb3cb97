"""Runs a network on photos: bytes go in, and rows of boxes come out."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl

from detect.arrays import Array, Pixels
from detect.engine.launcher import BoundLaunch
from detect.engine.network import Network
from detect.engine.plan import Plan
from detect.engine.step import Copy, Step
from detect.engine.tensor import CHANNELS_LAST, Storage, Tensor
from detect.graph.graph import Node
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, IMAGE_INFO, Photo, Preprocessing
from detect.timing import OpTiming

_RESIZE = struct.Struct("4q11i9f")
_ONE = 1 << 32  # in the resize kernel's fixed-point positions


@dataclass
class Pending:
    """A batch on its way through the device."""

    rows: Array
    flag: Array
    event: cl.Event
    held: list[object] = field(default_factory=list)
    """What the device reads from, kept alive until it is done."""


class PhotoRunner:
    def __init__(self, network: Network, preprocessing: Preprocessing) -> None:
        self._network = network
        self._preprocessing = preprocessing

    def submit(self, photos: Sequence[Photo], batch: int) -> Pending:
        """Start on photos that share a canvas, in a plan for `batch` or more of them."""
        network, launcher = self._network, self._network.launcher
        with network.device.errors():
            canvas = photos[0].placement.canvas
            plan = network.plan((batch, canvas), lambda: self._inputs(batch, canvas))
            resize = self._resize(plan)
            held: list[object] = []
            for index, photo in enumerate(photos):
                with launcher.timing.stage("upload"):
                    pixels, settings = self._source(photo, index)
                    buffer = self._upload(pixels)
                held += [pixels, buffer]
                resize.kernel.set_arg(0, buffer)
                resize.kernel.set_arg(1, settings)
                launcher.enqueue_first([resize])
            if IMAGE_INFO in network.graph.inputs and (info := plan.inputs[IMAGE_INFO].storage.allocation):
                values = np.array([p.placement.info(p.size) for p in photos], np.float32)
                held.append(
                    cl.enqueue_copy(launcher.queue, info, np.resize(values, (batch, 5)), is_blocking=False)
                )
            plan.enqueue()
            (output,) = plan.outputs.values()
            rows, flag = np.empty((len(photos), *output.shape[1:]), np.float32), np.zeros(1, np.int32)
            if network.resources.half:
                held.append(
                    cl.enqueue_copy(
                        launcher.queue, flag, network.resources.overflow.buffer, is_blocking=False
                    )
                )
            event = cl.enqueue_copy(launcher.queue, rows, output.storage.buffer, is_blocking=False)
            launcher.queue.flush()
            launcher.account()
        return Pending(rows, flag, event, held)

    def collect(self, pending: Pending) -> Array:
        """Wait for a batch, and return its Nms rows."""
        with self._network.device.errors():
            pending.event.wait()
            self._network.check_overflow(pending.flag)
        return pending.rows

    def _inputs(self, batch: int, canvas: Pair) -> dict[str, Tensor]:
        network = self._network
        shape = (batch, network.graph.inputs[IMAGE][1], *canvas)
        gap = 1 if shape[1] == 3 and not network.device.traits.is_cpu else 0
        image = Tensor.new(shape, CHANNELS_LAST, half=network.resources.half, gap=gap)
        # Zeros, since a batch that is not full runs its spare places too.
        image.storage.allocation = network.device.upload(
            network.device.host_array((image.storage.size,), np.dtype(np.uint8))
        )
        return {IMAGE: image, IMAGE_INFO: Tensor.new((batch, 5))}

    def _resize(self, plan: Plan) -> BoundLaunch:
        if plan.feeder is None:
            image = plan.inputs[IMAGE]
            step = Step(Node("resize", Copy(), ()), self._network.resources)
            photo, overflow = Storage(0, borrowed=True), self._network.resources.overflow
            step.launch("resize", step.grid(*image.shape[2:]), photo, bytes(_RESIZE.size), image, overflow)
            moved = 2 * image.nbytes
            row = OpTiming("resize", "resize", (("resize", "resize"),), image.shape, "resize", bytes=moved)
            (plan.feeder,) = self._network.launcher.bind([(step.launches[0], row)], plan.half)
        return plan.feeder

    def _source(self, photo: Photo, index: int) -> tuple[Pixels, bytes]:
        """The contiguous bytes to upload, and the kernel's Resize struct for them."""
        pixels, is_rgb, place, settings = photo.pixels, photo.is_rgb, photo.placement, self._preprocessing
        if pixels.strides[2] == -1:
            pixels, is_rgb = pixels[..., ::-1], not is_rgb
        rows, columns = pixels.shape[:2]
        row_step = round(_ONE / (place.zoom or place.height / rows))
        column_step = round(_ONE / (place.zoom or place.width / columns))
        row_start, column_start = (row_step - _ONE) // 2, (column_step - _ONE) // 2
        in_place = self._network.device.traits.is_cpu and pixels.flags.c_contiguous
        row_pairs = rows > 3 * place.height and not in_place
        if row_pairs:
            first = np.clip((row_start + np.arange(place.height) * row_step) // _ONE, 0, rows - 2)
            pixels = pixels[(first[:, None] + (0, 1)).ravel()]
        return np.ascontiguousarray(pixels), _RESIZE.pack(
            *(row_start, row_step, column_start, column_step, rows, columns, 3 * columns, row_pairs),
            *(index, place.top, place.left, place.height, place.width),
            *(is_rgb == (settings.channels == "bgr"), settings.channels == "gray"),
            *(settings.fill, *settings.mean, 0, *settings.scale, 0),
        )

    def _upload(self, pixels: Pixels) -> cl.Buffer:
        device = self._network.device
        if device.traits.is_cpu:
            return device.borrow(pixels)
        return cl.Buffer(device.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=pixels)
