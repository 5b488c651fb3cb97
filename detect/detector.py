"""The public class: a model, its settings and a device."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from os import PathLike
from threading import Lock
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from detect import tiling
from detect.arrays import Array
from detect.classes import class_ids
from detect.compiler.resize import Rectangle
from detect.detections import Detections
from detect.errors import DeviceMemoryError, InputError, ModelError
from detect.feature_maps import Cut, head_inputs, tensor_of, with_features
from detect.graph.graph import Graph
from detect.graph.nms import BOXES, COUNT, FEATURES, INDICES, KEYPOINTS, SCORES
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, Placement
from detect.graph.thresholds import Thresholds
from detect.media.images import ImageLike, Order, load_image
from detect.model import Model
from detect.options import DEFAULT_MODEL, DEFAULTS, FilterOptions, Options, split_options
from detect.runtime.discovery import choose_device, refuse_if_forked
from detect.timing import Timing
from detect.zoo.download import Progress
from detect.zoo.load import load_model

if TYPE_CHECKING:
    from detect.runtime.executor import Executor
    from detect.runtime.photos import Part, Pending, PhotoRunner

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
        self._mapper: tuple[tuple[str, ...], PhotoRunner] | None = None
        self._graph = with_features(model) if options.get("features") else model.graph
        self._tile = self._choose_tile(options["tile"], options.get("tile_size"))
        self._starts_early = batch is None
        """A GPU is idle until it gets its first batch, so that one goes half full, unless the user chose a size."""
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
        values = asdict(self._thresholds) | asdict(self.model.preprocessing)
        values |= {"names": self.names, "tile": self._tile, "features": FEATURES in self._graph.outputs}
        plain = {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
        return {"model": self.model.fingerprint(), **plain, "half": self._half}

    def __call__(
        self, image: ImageLike, *, order: Order = "bgr", **thresholds: Unpack[FilterOptions]
    ) -> Detections:
        """Detect in a photo's path or bytes, a PIL image, or an array whose colours are in `order`."""
        if self._tile:
            (found,) = self._pipelined([image], order, False, self._for_call(thresholds))
        else:
            pending = self._runner.submit(self._upload(image, order), 1, self._for_call(thresholds))
            ((_, found),) = self._collect(pending)
        return found

    def map(
        self,
        images: Iterable[ImageLike],
        *,
        order: Order = "bgr",
        copy: bool | None = None,
        **thresholds: Unpack[FilterOptions],
    ) -> Iterator[Detections]:
        """Detect in each image, in order. On a GPU, one batch is uploaded while the one before it runs.

        Without `copy`, each array must stay as it is until its result comes. An iterator's are copied by default.
        """
        is_cpu = self._device.traits.is_cpu
        if is_cpu and self.batch_size == 1:
            return (self(image, order=order, **thresholds) for image in images)
        if copy is None:
            copy = not isinstance(images, list | tuple | np.ndarray)
        copy |= is_cpu  # two of its buffers may not share memory, as they would if an array came twice
        return self._pipelined(images, order, copy, self._for_call(thresholds))

    def maps(
        self, image: ImageLike, names: Sequence[str] | None = None, *, order: Order = "bgr"
    ) -> dict[str, Array]:
        """NCHW feature maps by layer name: by default those that the head reads, which `decode` takes."""
        graph = self.model.graph
        names = head_inputs(graph) if names is None else [names] if isinstance(names, str) else names
        tensors = tuple(tensor_of(self.model, name) for name in names)
        mapper = self._mapper
        if mapper is None or mapper[0] != tensors:
            mapper = self._mapper = tensors, self._new_runner(graph.rebuilt(outputs=dict.fromkeys(tensors)))
        pixels, order = load_image(image, order)
        runner = mapper[1]
        outputs = runner.collect(runner.submit(runner.upload(pixels, order == "rgb"), 1, None))
        return {name: outputs[tensor] for name, tensor in zip(names, tensors, strict=True)}

    def run_network(self, images: Sequence[ImageLike]) -> dict[str, Array]:
        """The graph's own outputs for one batch of images of one size. A model with no known head has no others."""
        parts = [part for image in images for part in self._upload(image, "bgr", copy=len(images) > 1)]
        return self._runner.collect(self._runner.submit(parts, len(parts), None))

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
        return self._detections(outputs, 0, placement, size, self._thresholds.max_det)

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
            refuse_if_forked()
            with self._lock:
                self._photo_runner = self._photo_runner or self._new_runner(self._graph)
        return self._photo_runner

    def _new_runner(self, graph: Graph) -> "PhotoRunner":
        from detect.runtime.photos import PhotoRunner

        if not self.model.has_weights:
            raise ModelError(f"{self.model.name} was loaded without weights, so it can only decode maps.")
        return PhotoRunner(self._executor(graph), self.model.preprocessing)

    def _choose_tile(self, wanted: bool, side: int | None) -> Pair | None:
        preprocessing = self.model.preprocessing
        if side is not None:
            if side < tiling.MIN_TILE:
                raise InputError(f"A tile must be {tiling.MIN_TILE} pixels or more, not {side}.")
            return side, side
        return preprocessing.size if wanted else None

    def _choose_batch(self, wanted: int | None) -> int:
        preprocessing = self.model.preprocessing
        if not self.model.batches or preprocessing.fit == "zoom":
            return 1
        if wanted or self._device.traits.is_cpu:
            return wanted or 1
        return min(max(_GPU_BATCH_PIXELS // (preprocessing.size[0] * preprocessing.size[1]), 1), 32)

    def _upload(
        self, image: ImageLike, order: Order, *, copy: bool = False, overlap: bool = False
    ) -> list["Part"]:
        pixels, order = load_image(image, order)
        rectangles = tiling.tiles(pixels.shape[:2], self._tile) if self._tile else ()
        return self._runner.upload(pixels, order == "rgb", rectangles, copy=copy, overlap=overlap)

    def _pipelined(
        self, images: Iterable[ImageLike], order: Order, copy: bool, thresholds: Thresholds
    ) -> Iterator[Detections]:
        tiles: list[Detections] = []
        rectangles: list[Rectangle] = []
        running: deque[Pending] = deque()

        def collected(left_running: int) -> Iterator[Detections]:
            while len(running) > left_running:
                for part, found in self._collect(running.popleft()):
                    tiles.append(found)
                    rectangles.append(part.rectangle)
                    if part.is_last:
                        yield tiling.merge(tiles, rectangles, thresholds)
                        del tiles[:], rectangles[:]

        def run(parts: list["Part"]) -> Iterator[Detections]:
            for pending in self._submit(parts, thresholds):
                running.append(pending)
                yield from collected(left_running=1)

        parts: list[Part] = []
        try:
            for image in images:
                parts += self._upload(image, order, copy=copy, overlap=True)
                if len(parts) * (2 if self._starts_early and not running else 1) >= self.batch_size:
                    yield from run(parts)
                    parts = []
            yield from run(parts)
            yield from collected(left_running=0)
        finally:
            if running:  # the caller left early, and the device still reads these photos
                self._runner.executor.finish()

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

    def _collect(self, pending: "Pending") -> list[tuple["Part", Detections]]:
        outputs = self._runner.collect(pending)
        return [
            (part, self._detections(outputs, place, part.placement, part.rectangle.size, pending.max_det))
            for place, part in enumerate(pending.parts)
        ]

    def _detections(
        self, outputs: Mapping[str, Array], place: int, placement: Placement, size: Pair, max_det: int | None
    ) -> Detections:
        count = int(outputs[COUNT][place])
        kept = place, slice(count)
        self.model.check_fit(outputs[BOXES][kept], outputs[SCORES][kept])
        fractions = self.model.box_unit == "fraction"
        keypoints = features = None
        if FEATURES in outputs:
            features = outputs[FEATURES].reshape(*outputs[SCORES].shape, -1)[kept].copy()
        if KEYPOINTS in outputs:
            keypoints = placement.keypoints_to_photo(outputs[KEYPOINTS][kept], size, fractions=fractions)
        return Detections(
            xyxy=placement.to_photo(outputs[BOXES][kept], size, fractions=fractions),
            confidence=outputs[SCORES][kept].copy(),
            class_id=outputs[INDICES][kept][:, 1].astype(np.int64),
            names=self.names,
            keypoints=keypoints,
            features=features,
            truncated=count == max_det,
        )
