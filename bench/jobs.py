"""Rows for tracking, tiling and blurring."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bench import commands, footage
from bench.harness import OURS, Contender, Row, Trial
from bench.inputs import Inputs
from bench.work import Work
from detect import Detections, Detector, Tracker
from detect.arrays import Array, Pixels
from detect.tiling import OVERLAP

GROUP = "Tracking, tiling and blurring"
OBJECTS = 50
_TRACKERS = ("SORTTracker", "ByteTrackTracker", "CBIoUTracker")


def _following(update: Callable[[Array, Array, Array], Any]) -> Work:
    """One frame per call, of boxes that circle."""
    random, frames = np.random.default_rng(0), count()
    centres, phases = random.uniform(100, 1800, (OBJECTS, 2)), random.uniform(0, 7, OBJECTS)
    confidence, class_id = np.full(OBJECTS, 0.9, np.float32), np.zeros(OBJECTS, int)
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)[:, None] + phases
    places = centres + 80 * np.stack([np.cos(angles), np.sin(angles)], -1)
    boxes = np.concatenate([places - 30, places + 30], -1, dtype=np.float32)
    return lambda: len(update(boxes[next(frames) % len(boxes)], confidence, class_id))


def _our_tracker() -> Work:
    tracker = Tracker()
    return _following(lambda *columns: tracker.update(Detections(*columns, ("object",))))


def _as_supervision(xyxy: Array, confidence: Array, class_id: Array) -> Any:
    import supervision

    return supervision.Detections(xyxy, confidence=confidence, class_id=class_id)


def _their_tracker(name: str) -> Work:
    import trackers

    tracker = getattr(trackers, name)()
    return _following(lambda *columns: tracker.update(_as_supervision(*columns)))


def _tracking(inputs: Inputs, scratch: Path) -> Trial:
    peers = [
        Contender(name.removesuffix("Tracker"), partial(_their_tracker, name), python=inputs.peers)
        for name in _TRACKERS
    ]
    return Trial([Contender(OURS, _our_tracker), *peers])


def _our_tiles(photo: Pixels, **options: Any) -> Work:
    detector = Detector(tile=True, **options)
    return lambda: len(detector(photo))


def _their_tiles(photo: Pixels, **options: Any) -> Work:
    """At the photo's own scale only, where ours also searches coarser ones."""
    import supervision

    detector = Detector(**options)
    side = detector.model.preprocessing.size[0]

    def detect(tile: Pixels) -> Any:
        found = detector(tile)
        return _as_supervision(found.xyxy, found.confidence, found.class_id)

    slicer = supervision.InferenceSlicer(detect, slice_wh=side, overlap_wh=round(OVERLAP * side))
    return lambda: len(slicer(photo))


def _tiling(inputs: Inputs, scratch: Path) -> Trial:
    photo = np.tile(cv2.resize(inputs.photos(1, False, None)[0], (400, 375)), (8, 10, 1))
    options = {"device": inputs.device, "half": True}
    slicer = partial(_their_tiles, photo, **options)
    ours = Contender(OURS, partial(_our_tiles, photo, **options))
    return Trial([ours, Contender("InferenceSlicer", slicer, "supervision", inputs.peers)])


def tiling_row(inputs: Inputs, target: float | None = None) -> Row:
    return Row(GROUP, "tiles of 4000x3000", partial(_tiling, inputs), target)


def rows(inputs: Inputs) -> Iterator[Row]:
    yield Row(GROUP, f"track {OBJECTS} objects", partial(_tracking, inputs), most_ms=1)
    yield tiling_row(inputs)
    clip = partial(footage.video_1080p, 120)
    for flag in ("--track", "--blur"):
        trial = partial(commands.many, "yolov3-tiny", clip, ["OpenCV"], inputs, flags=[flag])
        yield Row(GROUP, f"120 1080p frames {flag}", trial)
