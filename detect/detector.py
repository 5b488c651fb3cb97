"""The public class: a model, its settings and a device."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detect.arrays import Array, Pixels
from detect.detections import Detections
from detect.errors import DeviceMemoryError, InputError, ModelError
from detect.feature_maps import Cut
from detect.graph.graph import Graph
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, Placement
from detect.model import Model
from detect.runtime.discovery import choose_device
from detect.thresholds import class_ids, with_thresholds
from detect.timing import Timing
from detect.zoo.download import Progress
from detect.zoo.load import load_model

if TYPE_CHECKING:
    from detect.runtime.device import Device
    from detect.runtime.executor import Executor
    from detect.runtime.photos import Handover, Pending, PhotoRunner, Staged

Order = Literal["bgr", "rgb"]
PerChannel = float | Sequence[float]

_GPU_BATCH_PIXELS = 16 * 416 * 416  # past this, larger batches gained nothing on an H100


class Detector:
    """Finds objects in photos. Use it from one thread at a time.

    `model` is a name, a weights, network or config file, or a loaded Model. Detections score above `conf`;
    `iou` defaults to the model's own rule. `imgsz` is one number or (height, width). The model's input is
    (pixel - mean) * scale, with its channels in the order `channels`.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Model = "builtin-yolo",
        *,
        conf: float = 0.25,
        iou: float | None = None,
        classes: Iterable[str | int] | str | None = None,
        max_det: int = 300,
        imgsz: int | Pair | None = None,
        letterbox: bool | None = None,
        channels: Order | None = None,
        mean: PerChannel | None = None,
        scale: PerChannel | None = None,
        network: str | PathLike[str] | None = None,
        names: str | PathLike[str] | None = None,
        device: str | int | None = None,
        half: bool = False,
        batch: int | None = None,
        timing: bool = False,
        on_progress: Progress | None = None,
    ) -> None:
        if batch is not None and batch < 1:
            raise InputError(f"The batch must be 1 or more, not {batch}.")
        self.timing = Timing()
        self._profiling, self._half, self._progress = timing, half, on_progress
        with self.timing.stage("load"):
            self._device = choose_device(device)
            self._open_device().build_ahead(half and self._device.kind != "cpu")
            if not isinstance(model, Model):
                model = load_model(
                    model,
                    on_progress=on_progress,
                    network=network,
                    names=names,
                    imgsz=imgsz,
                    letterbox=letterbox,
                    channels=channels,
                    mean=mean,
                    scale=scale,
                )
        self.model = model
        self.names = model.labels
        self.device_name = self._device.name
        wanted = None if classes is None else class_ids(classes, model.labels)
        self._thresholds: dict[str, Any] = {"conf": conf, "iou": iou, "classes": wanted, "max_det": max_det}
        self._graph = with_thresholds(model.graph, **self._thresholds)
        self._decoder: tuple[object, Cut, Executor] | None = None
        self.batch_size = self._choose_batch(batch)
        """The most images that `map` runs at once. It falls if the device runs out of memory."""

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that changes the results, as plain data."""
        return {
            "model": self.model.fingerprint(),
            **{
                name: list(value) if isinstance(value, tuple) else value
                for name, value in self._thresholds.items()
            },
            **{
                name: list(value) if isinstance(value, tuple) else value
                for name, value in vars(self.model.preprocessing).items()
            },
            "names": list(self.names),
            "half": self._half and self._device.kind != "cpu",
        }

    def __call__(self, image: str | PathLike[str] | Pixels, *, order: Order = "bgr") -> Detections:
        """Detect in a photo file, or in a height × width × 3 uint8 array with its channels in `order`."""
        if isinstance(image, str | PathLike):
            from detect.media.photos import read_photo

            image, order = read_photo(Path(image)).pixels, "bgr"
        photo = self._stage(image, order, "alone")
        (rows,) = self._runner.collect(self._runner.submit([photo], 1))
        return self._detections(rows, photo.placement, photo.size)

    def map(self, images: Iterable[Pixels], *, order: Order = "bgr") -> Iterator[Detections]:
        """Detect in each array, in order. On a GPU, one batch is uploaded while the one before it runs."""
        if self._device.kind == "cpu" and self.batch_size == 1:
            yield from (self(image, order=order) for image in images)
            return
        running: deque[Pending] = deque()

        def finished(keep: int) -> Iterator[Detections]:
            while len(running) > keep:
                pending = running.popleft()
                for photo, rows in zip(pending.photos, self._runner.collect(pending), strict=True):
                    yield self._detections(rows, photo.placement, photo.size)

        # An iterator may hand over the same array each time, as a camera loop does.
        handover: Handover = "lent" if isinstance(images, list | tuple | np.ndarray) else "fleeting"
        photos: list[Staged] = []
        for image in images:
            photos.append(self._stage(image, order, handover))
            # A GPU is idle until it gets its first batch, so that one goes when it is half full.
            is_waiting = not running and self._device.kind != "cpu"
            if len(photos) * (2 if is_waiting else 1) >= self.batch_size:
                running.extend(self._submit(photos))
                photos = []
                yield from finished(keep=1)
        running.extend(self._submit(photos))
        yield from finished(keep=0)

    def decode(self, maps: Array | Mapping[str, Array], image_size: Pair | None = None) -> Detections:
        """Run what lies downstream of NCHW feature maps made elsewhere, for a photo of (height, width).

        One unnamed map is the head's own input. Without `image_size`, boxes are in the network's pixels.
        """
        size = image_size or self.model.preprocessing.size
        placement = self.model.preprocessing.place(*size)
        names = tuple(maps) if isinstance(maps, Mapping) else None
        if self._decoder is None or self._decoder[0] != (names, placement.canvas):
            image = (*self._graph.inputs[IMAGE][:2], *placement.canvas)
            cut = Cut(self.model, self._graph.rebuilt(inputs={**self._graph.inputs, IMAGE: image}), names)
            self._decoder = (names, placement.canvas), cut, self._network(cut.graph)
        _, cut, network = self._decoder
        (rows,) = network.run(cut.inputs(maps, placement.info(size))).values()
        return self._detections(rows[0], placement, size)

    def _open_device(self) -> "Device":
        from detect.runtime.device import open_device

        return open_device(self._device.handle)

    def _network(self, graph: Graph) -> "Executor":
        from detect.runtime.executor import Executor

        device = self._open_device()
        queue = device.queue(profiling=self._profiling)
        return Executor(
            graph, device, half=self._half, queue=queue, timing=self.timing, progress=self._progress
        )

    @cached_property
    def _runner(self) -> "PhotoRunner":
        from detect.runtime.photos import PhotoRunner

        if not self.model.has_weights:
            raise ModelError(f"{self.model.name} was loaded without its weights, so it can only decode maps.")
        return PhotoRunner(self._network(self._graph), self.model.preprocessing)

    def _choose_batch(self, wanted: int | None) -> int:
        preprocessing = self.model.preprocessing
        if not self.model.batches or preprocessing.fit == "zoom":
            return 1
        if wanted or self._device.kind == "cpu":
            return wanted or 1
        return min(max(_GPU_BATCH_PIXELS // (preprocessing.size[0] * preprocessing.size[1]), 1), 32)

    def _submit(self, photos: list["Staged"]) -> Iterator["Pending"]:
        while photos:
            _, alike = next(groupby(photos[: self.batch_size], lambda photo: photo.placement.canvas))
            part = list(alike)
            # A last, short batch is rounded up, so that few plans are made.
            places = min(1 << (len(part) - 1).bit_length(), self.batch_size)
            try:
                pending = self._runner.submit(part, places)
            except DeviceMemoryError:
                if places == 1:
                    raise
                self.batch_size = places // 2
                continue
            yield pending
            photos = photos[len(part) :]

    def _stage(self, image: Pixels, order: Order, handover: "Handover") -> "Staged":
        if order not in ("bgr", "rgb"):
            raise InputError(f"The order of channels must be 'bgr' or 'rgb', not {order!r}.")
        if not isinstance(image, np.ndarray):
            raise InputError(f"An image must be a path or a NumPy array, not {type(image).__name__}.")
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"An image must be height × width × 3 of uint8, not {image.shape} of {image.dtype}."
            )
        return self._runner.stage(image, order == "rgb", handover)

    def _detections(self, rows: Array, placement: Placement, size: Pair) -> Detections:
        rows = rows[: np.count_nonzero(rows[:, 5] >= 0)]
        xyxy = placement.to_photo(rows[:, :4], size, fractions=self.model.box_unit == "fraction")
        return Detections(xyxy, rows[:, 4].copy(), rows[:, 5].astype(np.int64), self.names)
