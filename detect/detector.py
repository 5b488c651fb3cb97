"""The public class: a model, its settings and a device."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from detect.arrays import Array, Pixels
from detect.classes import class_ids
from detect.detections import Detections
from detect.errors import DeviceMemoryError, InputError, ModelError
from detect.feature_maps import Cut
from detect.graph.graph import Graph
from detect.graph.nms import BOXES, COUNT, INDICES, KEYPOINTS, SCORES
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, Placement
from detect.graph.thresholds import Thresholds
from detect.model import Model
from detect.options import DEFAULT_MODEL, DEFAULTS, FilterOptions, Options, split_options
from detect.runtime.discovery import choose_device, refuse_if_forked
from detect.timing import Timing
from detect.zoo.download import Progress
from detect.zoo.load import load_model

if TYPE_CHECKING:
    from detect.runtime.executor import Executor
    from detect.runtime.photos import Part, Pending, PhotoRunner

type Order = Literal["bgr", "rgb"]

_GPU_BATCH_PIXELS = 16 * 416 * 416  # past this, larger batches gained nothing on an H100


class Detector:
    """Finds objects in photos. Threads may share one.

    `model` is a name, a weights, network or config file, or a loaded Model. `Options` lists the keywords.
    Those of `FilterOptions` can also be set later, as in `detector.conf = 0.8`, or given to one call.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Model = DEFAULT_MODEL,
        *,
        timing: bool = False,
        on_progress: Progress | None = None,
        **options: Unpack[Options],
    ) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"Detector takes no argument '{min(unknown)}'.")
        model_options, options = split_options(DEFAULTS | options)
        if (batch := options.get("batch")) is not None and batch < 1:
            raise InputError(f"The batch must be 1 or more, not {batch}.")
        self.timing = Timing()
        with self.timing.stage("load"):
            chosen = choose_device(options.get("device"))
            from detect.runtime.device import open_device  # the choice explains a missing pyopencl

            self._device = open_device(chosen.handle)
            self._half = options["half"] and not self._device.traits.is_cpu
            self._device.build_ahead(self._half)
            if not isinstance(model, Model):
                model = load_model(model, on_progress=on_progress, **model_options)
            elif given := [name for name, value in model_options.items() if value is not None]:
                raise InputError(f"{given[0]} cannot change a model that is loaded. Give it to load_model.")
        self.model, self.names = model, model.labels
        self.device_name, self.device_kind = chosen.name, chosen.kind
        self._profiling, self._progress = timing, on_progress
        self._thresholds = self._adjusted(Thresholds(DEFAULTS["conf"], DEFAULTS["max_det"]), options)
        self._lock = Lock()
        self._photo_runner: PhotoRunner | None = None
        self._decoder: tuple[object, Cut, Executor] | None = None
        self.batch_size = self._choose_batch(batch)
        """The most images that `map` runs at once. It falls if the device runs out of memory."""

    def __getattr__(self, name: str) -> Any:
        if name in FilterOptions.__optional_keys__:
            return getattr(self._thresholds, name)
        raise AttributeError(f"A Detector has no attribute '{name}'.", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FilterOptions.__optional_keys__:
            self._thresholds = self._adjusted(self._thresholds, {name: value})
        elif name in (*Options.__optional_keys__, "model") and "batch_size" in vars(self):  # once it is made
            raise AttributeError(f"A Detector's {name} is fixed. Make another, with {name}=....")
        else:
            super().__setattr__(name, value)

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that changes the results, as plain data."""
        values = asdict(self._thresholds) | asdict(self.model.preprocessing) | {"names": self.names}
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return {"model": self.model.fingerprint(), **plain, "half": self._half}

    def __call__(
        self,
        image: str | PathLike[str] | Pixels,
        *,
        order: Order = "bgr",
        **thresholds: Unpack[FilterOptions],
    ) -> Detections:
        """Detect in a photo file, or in a height × width × 3 uint8 array with its channels in `order`."""
        if isinstance(image, str | PathLike):
            from detect.media.photos import read_photo

            image, order = read_photo(Path(image)).pixels, "bgr"
        adjusted = self._for_call(thresholds)
        (found,) = self._collect(self._runner.submit(self._upload(image, order), 1, adjusted))
        return found

    def map(
        self,
        images: Iterable[Pixels],
        *,
        order: Order = "bgr",
        copy: bool | None = None,
        **thresholds: Unpack[FilterOptions],
    ) -> Iterator[Detections]:
        """Detect in each array, in order. On a GPU, one batch is uploaded while the one before it runs.

        Without `copy`, each array must stay as it is until its result comes. An iterator's are copied by default.
        """
        is_cpu = self._device.traits.is_cpu
        if is_cpu and self.batch_size == 1:
            yield from (self(image, order=order, **thresholds) for image in images)
            return
        if copy is None:
            copy = not isinstance(images, list | tuple | np.ndarray)
        copy |= is_cpu  # two of its buffers may not share memory, as they would if an array came twice
        adjusted = self._for_call(thresholds)
        running: deque[Pending] = deque()
        parts: list[Part] = []
        try:
            for image in images:
                parts += self._upload(image, order, copy=copy, overlap=True)
                # A GPU is idle until it gets its first batch, so that one goes when it is half full.
                if len(parts) * (1 if running or is_cpu else 2) >= self.batch_size:
                    running.extend(self._submit(parts, adjusted))
                    parts = []
                    while len(running) > 1:
                        yield from self._collect(running.popleft())
            running.extend(self._submit(parts, adjusted))
            while running:
                yield from self._collect(running.popleft())
        finally:
            if running:  # the caller left early, and the device still reads these photos
                self._runner.executor.finish()

    def decode(self, maps: Array | Mapping[str, Array], image_size: Pair | None = None) -> Detections:
        """Run what lies downstream of NCHW feature maps made elsewhere, for a photo of (height, width).

        One unnamed map is the head's own input. Without `image_size`, boxes are in the network's pixels.
        """
        size = image_size or self.model.preprocessing.size
        placement = self.model.preprocessing.place(*size)
        names = tuple(maps) if isinstance(maps, Mapping) else None
        decoder = self._decoder
        if decoder is None or decoder[0] != (names, placement.canvas):
            graph = self.model.graph
            image = (*graph.inputs[IMAGE][:2], *placement.canvas)
            cut = Cut(self.model, graph.rebuilt(inputs={**graph.inputs, IMAGE: image}), names)
            decoder = self._decoder = (names, placement.canvas), cut, self._executor(cut.graph)
        _, cut, executor = decoder
        outputs = executor.run(cut.inputs(maps, placement.info(size)), self._thresholds)
        return self._detections(outputs, 0, placement, size)

    def _adjusted(self, thresholds: Thresholds, options: Mapping[str, Any]) -> Thresholds:
        changes = {name: options[name] for name in FilterOptions.__optional_keys__ & options.keys()}
        if changes.get("classes") is not None:
            changes["classes"] = class_ids(changes["classes"], self.names)
        return replace(thresholds, **changes)

    def _for_call(self, options: FilterOptions) -> Thresholds:
        if unknown := options.keys() - FilterOptions.__optional_keys__:
            raise TypeError(f"A call takes no argument '{min(unknown)}'.")
        return self._adjusted(self._thresholds, options) if options else self._thresholds

    def _executor(self, graph: Graph) -> "Executor":
        from detect.runtime.executor import Executor

        device, timing = self._device, self.timing
        queue = device.queue(profiling=self._profiling)
        return Executor(graph, device, half=self._half, queue=queue, timing=timing, progress=self._progress)

    @property
    def _runner(self) -> "PhotoRunner":
        if self._photo_runner is None:
            from detect.runtime.photos import PhotoRunner

            refuse_if_forked()
            if not self.model.has_weights:
                raise ModelError(f"{self.model.name} was loaded without weights, so it can only decode maps.")
            with self._lock:
                if self._photo_runner is None:
                    self._photo_runner = PhotoRunner(
                        self._executor(self.model.graph), self.model.preprocessing
                    )
        return self._photo_runner

    def _choose_batch(self, wanted: int | None) -> int:
        preprocessing = self.model.preprocessing
        if not self.model.batches or preprocessing.fit == "zoom":
            return 1
        if wanted or self._device.traits.is_cpu:
            return wanted or 1
        return min(max(_GPU_BATCH_PIXELS // (preprocessing.size[0] * preprocessing.size[1]), 1), 32)

    def _upload(
        self, image: Pixels, order: Order, *, copy: bool = False, overlap: bool = False
    ) -> list["Part"]:
        if order not in ("bgr", "rgb"):
            raise InputError(f"The order of channels must be 'bgr' or 'rgb', not {order!r}.")
        if not isinstance(image, np.ndarray):
            raise InputError(f"An image must be a path or a NumPy array, not {type(image).__name__}.")
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"An image must be height × width × 3 of uint8, not {image.shape} of {image.dtype}."
            )
        return self._runner.upload(image, order == "rgb", copy=copy, overlap=overlap)

    def _submit(self, parts: list["Part"], thresholds: Thresholds) -> Iterator["Pending"]:
        while parts:
            _, alike = next(groupby(parts[: self.batch_size], lambda part: part.placement.canvas))
            batch = list(alike)
            # A last, short batch is rounded up, so that few plans are made.
            places = min(1 << (len(batch) - 1).bit_length(), self.batch_size)
            try:
                pending = self._runner.submit(batch, places, thresholds)
            except DeviceMemoryError:
                if places == 1:
                    raise
                self.batch_size = places // 2
                continue
            yield pending
            parts = parts[len(batch) :]

    def _collect(self, pending: "Pending") -> list[Detections]:
        outputs = self._runner.collect(pending)
        return [
            self._detections(outputs, place, part.placement, part.rectangle.size)
            for place, part in enumerate(pending.parts)
        ]

    def _detections(
        self, outputs: Mapping[str, Array], place: int, placement: Placement, size: Pair
    ) -> Detections:
        kept = place, slice(outputs[COUNT][place])
        fractions = self.model.box_unit == "fraction"
        keypoints = None
        if KEYPOINTS in outputs:
            keypoints = placement.keypoints_to_photo(outputs[KEYPOINTS][kept], size, fractions=fractions)
        return Detections(
            xyxy=placement.to_photo(outputs[BOXES][kept], size, fractions=fractions),
            confidence=outputs[SCORES][kept].copy(),
            class_id=outputs[INDICES][kept][:, 1].astype(np.int64),
            names=self.names,
            keypoints=keypoints,
        )
