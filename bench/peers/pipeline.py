"""A CPU peer's whole job: uint8 arrays in, boxes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from bench.peers.heads import Head, RcnnHead, suppressed
from bench.peers.runtimes import NetworkFile, Runtime
from bench.work import Work
from detect.arrays import Array, Pixels
from detect.graph.nms import Nms
from detect.graph.op import Shape
from detect.graph.preprocessing import Placement, Preprocessing


@dataclass(frozen=True)
class Job:
    """The photos share a size."""

    photos: Sequence[Pixels]
    preprocessing: Preprocessing
    nms: Nms
    fractions: bool

    @property
    def place(self) -> Placement:
        return self.preprocessing.place(*self.photos[0].shape[:2])

    def on_photo(self, rows: Array) -> Array:
        rows[:, :4] = self.place.to_photo(rows[:, :4], self.photos[0].shape[:2], fractions=self.fractions)
        return rows

    def blank_input(self) -> Array:
        """The network's input, with a letterbox's margins filled."""
        settings = self.preprocessing
        margin = (settings.fill - np.array(settings.mean)) * settings.scale
        return np.tile(margin.astype(np.float32)[:, None, None], (len(self.photos), 1, *self.place.canvas))


def _preparing(job: Job) -> Callable[[], Array]:
    settings, place, blob = job.preprocessing, job.place, job.blank_input()
    window = blob[..., place.top : place.top + place.height, place.left : place.left + place.width]

    def prepare() -> Array:
        for photo, target in zip(job.photos, window, strict=True):
            resized = cv2.resize(photo, (place.width, place.height))
            planes = cv2.split(resized)[:: -1 if settings.channels == "rgb" else 1]
            for plane, channel, mean, scale in zip(
                planes, target, settings.mean, settings.scale, strict=True
            ):
                cv2.addWeighted(plane, scale, plane, 0, -mean * scale, channel, cv2.CV_32F)
        return blob

    return prepare


def network_alone(runtime: Runtime, file: NetworkFile, extra_inputs: Sequence[Shape], job: Job) -> Work:
    """Up to the file's outputs, and so without the decoding and NMS that most files leave to their user."""
    run, prepare = runtime.open(file), _preparing(job)
    extras = [np.ones(shape, np.float32) for shape in extra_inputs]
    return lambda: len(run(prepare(), *extras))


def detect_with(runtime: Runtime, stages: Sequence[NetworkFile], head: Head, job: Job) -> Work:
    first, *second = map(runtime.open, stages)
    prepare = _preparing(job)

    def work() -> list[Array]:
        outputs = first(prepare())
        if isinstance(head, RcnnHead):
            scores, offsets, features = outputs
            rois = head.proposals(scores, offsets)
            outputs = [array[None] for array in (rois, *second[0](features, rois))]
        return [
            job.on_photo(suppressed(job.nms, *head(share, job.nms.confidence)))
            for share in zip(*outputs, strict=True)
        ]

    return work
