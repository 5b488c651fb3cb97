"""Tells when tracked objects cross lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from detect.arrays import Floats
from detect.detections import Detections
from detect.regions import Points
from detect.tracking.tracker import Event

_MARGIN = 0.2
"""How far past a line a box's centre must get, as a share of its size, so that jitter counts for nothing."""


class _Position(NamedTuple):
    along: float
    """0 to 1 between the line's ends."""
    across: float
    """In pixels, positive below or to the right."""


class _Passage(NamedTuple):
    is_beyond: bool
    """The side that the object was last clearly on."""
    last: _Position
    went_through: bool
    """Whether it last changed sides between the line's ends, and not round them."""


class LineCounter:
    def __init__(self, lines: Sequence[Points]) -> None:
        self._lines = lines
        self._passages: list[dict[int, _Passage]] = [{} for _ in lines]

    def update(self, tracked: Detections, width: int, height: int) -> Iterator[Event]:
        assert tracked.track_id is not None
        objects = list(zip(tracked.track_id.tolist(), tracked.labels, tracked.xyxy.tolist(), strict=True))
        for number, (line, passages) in enumerate(zip(self._lines, self._passages, strict=True), 1):
            ends = line.in_pixels(width, height)
            for track_id, label, box in objects:
                now, margin = _position(ends, box)
                is_beyond, last, went_through = passages.get(track_id) or (now.across > 0, now, False)
                if (now.across > 0) != (last.across > 0):
                    share = last.across / (last.across - now.across)
                    went_through = 0 <= last.along + share * (now.along - last.along) <= 1
                if (now.across > 0) != is_beyond and abs(now.across) > margin:
                    is_beyond = not is_beyond
                    if went_through:
                        crossing = {"line": number, "direction": directions(ends)[is_beyond]}
                        yield {"event": "crossed", "track_id": track_id, "label": label, **crossing}
                passages[track_id] = _Passage(is_beyond, now, went_through)

    def forget(self, track_id: int) -> None:
        for passages in self._passages:
            passages.pop(track_id, None)


def directions(ends: Floats) -> tuple[str, str]:
    (x1, y1), (x2, y2) = ends.tolist()
    return ("up", "down") if abs(x2 - x1) >= abs(y2 - y1) else ("left", "right")


def _position(ends: Floats, box: Sequence[float]) -> tuple[_Position, float]:
    """Of the box's centre, and the margin for a box of that size."""
    (x1, y1), (x2, y2) = ends.tolist()
    left, top, right, bottom = box
    dx, dy = x2 - x1, y2 - y1
    x, y, length = (left + right) / 2 - x1, (top + bottom) / 2 - y1, (dx * dx + dy * dy) ** 0.5
    is_forward = dx > 0 if abs(dx) >= abs(dy) else dy < 0
    across = (y * dx - x * dy) / length * (1 if is_forward else -1)
    size = (abs(dy) * (right - left) + abs(dx) * (bottom - top)) / length
    return _Position((x * dx + y * dy) / length**2, across), _MARGIN * size
