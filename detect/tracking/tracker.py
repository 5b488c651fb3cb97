"""Gives boxes steady ids from frame to frame."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from detect.arrays import Array, Pixels
from detect.detections import Detections
from detect.errors import InputError
from detect.overlaps import area, intersection, iou
from detect.tracking import kalman

if TYPE_CHECKING:
    from detect.tracking.camera import CameraMotion

WEAK = 0.1
"""Detections down to this confidence can carry a track."""
MISSED_SECONDS = 0.6
"""How long an object that was missed is taken to be still there."""
_MEMORY_SECONDS = 2.0
_TENTATIVE_SECONDS = 0.2
"""The memory of a track that is not yet confirmed."""
_EVIDENCE, _DOUBT = 1.5, 0.6
"""A track is confirmed once its confidences, each less this share of `conf`, add up to so much."""

# The overlap that a detection needs with a track.
_STRONG_OVERLAP, _WEAK_OVERLAP, _OTHER_CLASS_OVERLAP = 0.25, 0.4, 0.4
# What a match is worth beside its overlap: per unit of confidence, per second unseen, and if tentative.
_CONFIDENCE_WORTH, _UNSEEN_WORTH, _TENTATIVE_WORTH = 0.1, -0.1, -0.2
_AT_EDGE_WORTH = 0.8
_NO_MATCH = 1e3
_BUFFER = 0.5
"""Standard deviations of a track's position."""
_DUPLICATE_OVERLAP, _PART_INSIDE = 0.6, 0.7

type Event = dict[str, Any]


@dataclass
class _Track:
    seen: float
    id: int = 0
    """0 until it is confirmed."""
    evidence: float = 0.0
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    class_id: int = 0

    def add(self, time: float, class_id: int, confidence: float) -> None:
        self.seen = time
        self.votes[class_id] += confidence
        if self.votes[class_id] > self.votes[self.class_id]:
            self.class_id = class_id


class Tracker:
    """Follows the objects of one video. Give `update` every frame's detections, weak ones included.

    Only a detection above `conf` starts a track. `fps` times the frames that come without a time.
    """

    def __init__(self, fps: float = 30.0, conf: float = 0.25) -> None:
        if not 0 < fps < np.inf:
            raise InputError(f"The frame rate must be above 0, not {fps}.")
        self.fps, self.conf = fps, conf
        self.events: list[Event] = []
        """Which objects appeared or left in the latest frame."""
        self._tracks: list[_Track] = []
        self._state = kalman.start(np.empty((0, 4)))
        self._time: float | None = None
        self._count = 0
        self._camera: CameraMotion | None = None

    def update(
        self, found: Detections, time: float | None = None, pixels: Pixels | None = None
    ) -> Detections:
        """The detections that belong to a confirmed track, with its id, smoothed box and most likely class.

        `time` is in seconds. With the frame's `pixels`, the camera's own movement is allowed for.
        """
        previous = self._time
        now = self._time = (0 if previous is None else previous + 1 / self.fps) if time is None else time
        if previous is not None and not now >= previous:
            self._time = previous
            raise InputError(f"Frames must come in order, but {now} s comes after {previous} s.")
        found = found[np.isfinite(found.xyxy).all(1)]
        kalman.predict(self._state, 0 if previous is None else now - previous)
        corner = None if pixels is None else np.tile(pixels.shape[1::-1], 2)
        if pixels is not None:
            self._follow_camera(pixels, found)
        rows, columns = self._match(found, now if previous is None else previous, corner)
        trust = np.clip(found.confidence[columns], 0.05, 1) ** 0.5
        self._state[rows] = kalman.correct(self._state[rows], found.xyxy[columns], trust)

        new = self._starters(found, columns)
        rows = np.concatenate([rows, np.arange(len(new)) + len(self._tracks)])
        columns = np.concatenate([columns, new])
        if len(new):
            self._tracks += [_Track(now) for _ in new]
            self._state = np.concatenate([self._state, kalman.start(found.xyxy[new])])
        order = np.argsort(columns)
        rows, found = rows[order], found[columns[order]]
        tracks = [self._tracks[row] for row in rows.tolist()]
        self.events = []
        for track, class_id, confidence in zip(
            tracks, found.class_id.tolist(), found.confidence.tolist(), strict=True
        ):
            track.add(now, class_id, confidence)
            track.evidence += confidence - _DOUBT * self.conf
            is_there_from_the_start = previous is None and confidence > (1 + self.conf) / 2
            if not track.id and (track.evidence > _EVIDENCE or is_there_from_the_start):
                track.id = self._count = self._count + 1
                self.events.append(_event("appeared", track, found))
        boxes = _visible(kalman.corners(self._state[rows]), corner)
        ids = np.array([track.id for track in tracks], np.int64)
        class_ids = np.array([track.class_id for track in tracks], np.int64)
        self._forget(now, found)
        return replace(found, xyxy=boxes.astype(np.float32), class_id=class_ids, track_id=ids)[ids > 0]

    def expected_boxes(self) -> Array:
        """Where every object of the last `MISSED_SECONDS` should now be, widened by the doubt about it."""
        recent = [(self._time or 0) - track.seen <= MISSED_SECONDS for track in self._tracks]
        state = self._state[np.array(recent, bool)]
        return kalman.corners(state) + _buffers(state)

    def _follow_camera(self, pixels: Pixels, found: Detections) -> None:
        from detect.tracking.camera import CameraMotion

        self._camera = self._camera or CameraMotion()
        transform = self._camera.update(pixels, found.xyxy[found.confidence > self.conf])
        if transform is not None:
            value = self._state["value"]
            value[:, :2] = value[:, :2] @ transform[:, :2].T + transform[:, 2]
            value[:, 2:] *= np.hypot(*transform[0, :2])

    def _match(self, found: Detections, previous: float, corner: Array | None) -> tuple[Array, Array]:
        """Tracks, and the detection that each gets. Both boxes of a pair grow with the doubt about the track."""
        from lap import lapjv

        if not len(found) or not self._tracks:
            return np.empty(0, int), np.empty(0, int)
        unseen, class_ids, ids = np.array([(previous - t.seen, t.class_id, t.id) for t in self._tracks]).T[
            :, :, None
        ]
        expected, buffers = kalman.corners(self._state)[:, None], _buffers(self._state)[:, None]
        # An object that is leaving the picture shrinks faster than its track does.
        at_edge = _likeness(_visible(expected, corner), found.xyxy, buffers) * (unseen == 0)
        overlap = np.maximum(_likeness(expected, found.xyxy, buffers), _AT_EDGE_WORTH * at_edge)
        least = np.where(found.confidence > self.conf, _STRONG_OVERLAP, _WEAK_OVERLAP)
        least = np.where(class_ids == found.class_id, least, _OTHER_CLASS_OVERLAP)
        merit = (
            overlap
            + _CONFIDENCE_WORTH * found.confidence
            + _UNSEEN_WORTH * unseen
            + _TENTATIVE_WORTH * (ids == 0)
        )
        cost = np.where(overlap > least, -merit, _NO_MATCH)
        columns = lapjv(cost, extend_cost=True, cost_limit=0.0, return_cost=False)[0]
        rows = np.flatnonzero(columns >= 0)
        return rows, columns[rows]

    def _starters(self, found: Detections, matched: Array) -> Array:
        """The strong detections that are left over, unless they only show a better one again."""
        is_left = found.confidence > self.conf
        is_left[matched] = False
        left = np.flatnonzero(is_left)
        if not len(left):
            return left
        boxes = found.xyxy[left, None]
        is_better = found.confidence > found.confidence[left, None]
        is_better[:, matched] = True
        is_part = area(intersection(boxes, found.xyxy)) > _PART_INSIDE * area(boxes)
        is_part &= found.class_id[left, None] == found.class_id
        return left[~(is_better & (is_part | (iou(boxes, found.xyxy) > _DUPLICATE_OVERLAP))).any(1)]

    def _forget(self, now: float, found: Detections) -> None:
        stays = [
            now - track.seen <= (_MEMORY_SECONDS if track.id else _TENTATIVE_SECONDS)
            for track in self._tracks
        ]
        if not all(stays):
            pairs = list(zip(self._tracks, stays, strict=True))
            self.events += [_event("left", track, found) for track, kept in pairs if track.id and not kept]
            self._tracks = [track for track, kept in pairs if kept]
            self._state = self._state[stays]


def _likeness(expected: Array, boxes: Array, buffers: Array) -> Array:
    """Overlap, times the ratio of heights: height tells near from far, and changes slowly."""
    heights = [np.maximum(corners[..., 3] - corners[..., 1], 1e-9) for corners in (expected, boxes)]
    return np.asarray(iou(expected + buffers, boxes + buffers) * np.minimum(*heights) / np.maximum(*heights))


def _visible(boxes: Array, corner: Array | None) -> Array:
    """Clipped to the picture, as detections are, if its size is known."""
    return boxes if corner is None else np.clip(boxes, 0, corner)


def _buffers(state: Array) -> Array:
    """What to add to the corners."""
    reach = np.minimum(_BUFFER * np.sqrt(state["variance"][:, :2]), state["value"][:, 2:])
    return np.concatenate([-reach, reach], 1)


def _event(name: str, track: _Track, found: Detections) -> Event:
    return {"event": name, "track_id": track.id, "label": found.names[track.class_id]}
