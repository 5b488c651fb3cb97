"""Where labels go: at their boxes, off each other, and without hiding what was found."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

type Rect = tuple[int, int, int, int]
"""Left, top, right, bottom; the last two are exclusive."""

_MOST_HIDDEN = 0.2
"""The share of a box that one label may cover."""
_MOST_COVERED = 0.1
"""The share of the picture that labels may cover. The first is let off, for the sake of thumbnails."""


def area(rect: Rect) -> int:
    return (rect[2] - rect[0]) * (rect[3] - rect[1])


def overlap(a: Rect, b: Rect) -> int:
    if a[0] >= b[2] or b[0] >= a[2] or a[1] >= b[3] or b[1] >= a[3]:
        return 0
    return (min(a[2], b[2]) - max(a[0], b[0])) * (min(a[3], b[3]) - max(a[1], b[1]))


class Placer:
    """Finds room for one label after another. Obstacles are kept by grid cell, so that a crowd takes linear time."""

    def __init__(self, width: int, height: int, boxes: Sequence[Rect], largest_label: int) -> None:
        self._width, self._height = width, height
        self._cell = math.ceil(math.sqrt(4 * width * height / max(len(boxes), 1)))
        self._obstacles: defaultdict[tuple[int, int], list[tuple[Rect, float]]] = defaultdict(list)
        self._covered = 0
        for box in boxes:
            if (allowed := _MOST_HIDDEN * area(box)) < largest_label:
                self._add(box, allowed)

    def place(self, box: Rect, width: int, height: int) -> Rect | None:
        """The first free spot on the box's edge, which is then taken."""
        if self._covered and self._covered + width * height > _MOST_COVERED * self._width * self._height:
            return None
        spot = next(filter(self._is_free, self._candidates(box, width, height)), None)
        if spot:
            self._add(spot, 0)
            self._covered += width * height
        return spot

    def _candidates(self, box: Rect, width: int, height: int) -> Iterator[Rect]:
        if width > self._width:
            return
        box_left, box_top, box_right, box_bottom = box
        above, below, inside = box_top - height, box_bottom, (box_top, box_bottom - height)
        is_roomy = box_bottom - box_top > 4 * height
        for wanted in (box_left, box_right - width):
            left = max(min(wanted, self._width - width), 0)
            for top in (above, *inside, below) if is_roomy else (above, below, *inside):
                if 0 <= top <= self._height - height:
                    yield left, top, left + width, top + height

    def _is_free(self, spot: Rect) -> bool:
        for cell in self._cells(spot):
            for obstacle, allowed in self._obstacles[cell]:
                if overlap(spot, obstacle) > allowed:
                    return False
        return True

    def _add(self, rect: Rect, allowed: float) -> None:
        for cell in self._cells(rect):
            self._obstacles[cell].append((rect, allowed))

    def _cells(self, rect: Rect) -> list[tuple[int, int]]:
        columns = range(rect[0] // self._cell, rect[2] // self._cell + 1)
        rows = range(rect[1] // self._cell, rect[3] // self._cell + 1)
        return [(column, row) for column in columns for row in rows]
