"""What a tracked video shows beyond its boxes: each object's trail, and each line's tally."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import cv2
import numpy as np

from detect.arrays import Pixels
from detect.outputs.draw import DARK, colour, drawn_name, paste, text_size
from detect.outputs.lettering import text_strip
from detect.outputs.result import Result
from detect.regions import Points
from detect.tracking.lines import directions

_TRAIL_SECONDS = 1.0
_MOST_CLASSES = 3


class Overlay:
    """Give `draw` every frame of one video, in order."""

    def __init__(self, lines: Sequence[Points]) -> None:
        self._lines = lines
        self._trails: dict[int, deque[tuple[float, float, float]]] = defaultdict(deque)
        self._tallies: dict[tuple[int, str], Counter[str]] = defaultdict(Counter)

    def draw(self, pixels: Pixels, result: Result) -> None:
        for event in result.events:
            if event["event"] == "left":
                self._trails.pop(event["track_id"], None)
            elif event["event"] == "crossed":
                self._tallies[event["line"], event["direction"]][event["label"]] += 1
        size = text_size(result.width, result.height)
        self._draw_trails(pixels, result, max(size // 8, 1))
        for number, line in enumerate(self._lines, 1):
            self._draw_tally(pixels, result, number, line, size)

    def _draw_trails(self, pixels: Pixels, result: Result, thickness: int) -> None:
        now = result.time or 0
        for box in (box for box in result.boxes if "track_id" in box):
            left, top, right, bottom = box["xyxy"]
            trail = self._trails[box["track_id"]]
            trail.append(((left + right) / 2, (top + bottom) / 2, now))
            while trail[0][2] < now - _TRAIL_SECONDS:
                trail.popleft()
            points = np.array(trail)[:, :2].round().astype(np.int32)
            cv2.polylines(pixels, [points], False, colour(box["track_id"]), thickness, cv2.LINE_AA)

    def _draw_tally(self, pixels: Pixels, result: Result, number: int, line: Points, size: int) -> None:
        """At the line's first end, which traffic covers less than its middle."""
        ends, names, strips = line.in_pixels(result.width, result.height), result.detections.names, []
        for direction in directions(ends):
            tally = self._tallies[number, direction]
            counts = [
                f"{n:,} {drawn_name(name, names.index(name))}" for name, n in tally.most_common(_MOST_CLASSES)
            ]
            rest = ", ..." if len(tally) > _MOST_CLASSES else ""
            strips.append(text_strip(f" {direction}: {', '.join(counts) or 0}{rest} ", DARK, size))
        height, width = len(strips[0]), max(strip.shape[1] for strip in strips)
        left = round(min(max(ends[0, 0], 0), result.width - width))
        top = round(min(max(ends[0, 1] - height, 0), result.height - 2 * height))
        for row, strip in enumerate(strips):
            paste(pixels, strip, left, top + row * height)
