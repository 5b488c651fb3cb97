"""Lines and zones as users write them, in pixels or in percent of the picture."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from detect.arrays import Floats
from detect.detections import Detections
from detect.errors import InputError

MAX_POINTS = 1000
MAX_COORDINATE = 10**7
_FORMS = {
    "line": "X1,Y1,X2,Y2, in pixels or in percent, such as 0%,50%,100%,50%",
    "zone": "X1,Y1,X2,Y2 for a rectangle, or with three points or more for a polygon, in pixels or in percent,"
    " such as 0%,50%,100%,100%",
}
_SEPARATORS = re.compile(r"[\s,;()\[\]]+")

type Shape = Literal["line", "zone"]
type PointsSpec = str | Sequence[Any]
"""Text, or numbers, flat or in pairs."""


@dataclass(frozen=True)
class Points:
    shape: Shape
    coordinates: tuple[str, ...]
    """x, y, x, y: each a number of pixels, or a number and `%`."""

    @classmethod
    def parse(cls, spec: PointsSpec, what: Shape) -> Self:
        text = spec if isinstance(spec, str) else ",".join(map(str, np.array(spec, object).flat))
        points = cls(what, tuple(filter(None, _SEPARATORS.split(text))))
        count = len(points.coordinates)
        if count > 2 * MAX_POINTS:
            raise InputError(f"A {what} is past the limit of {MAX_POINTS:,} points.")
        for coordinate in points.coordinates:
            if not abs(_number(coordinate)) <= MAX_COORDINATE:
                raise points._error(f"holds {coordinate!r}, which is not a position")
        if count < 4 or count % 2 or (what == "line" and count > 4):
            raise points._error(f"has {count} number{'' if count == 1 else 's'}")
        # An odd size keeps pixels and percents from coinciding.
        if _is_degenerate(points._scaled(math.e, math.pi), what):
            raise points._error("has no length" if what == "line" else "has no area")
        return points

    @classmethod
    def parse_all(cls, specs: Iterable[PointsSpec], what: Shape) -> tuple[Self, ...]:
        return tuple(cls.parse(spec, what) for spec in ([specs] if isinstance(specs, str) else specs))

    def __str__(self) -> str:
        return ",".join(self.coordinates)

    def in_pixels(self, width: int, height: int) -> Floats:
        """(n, 2) points; a rectangle gives its four corners. They must meet the picture."""
        return _in_pixels(self, width, height)

    def _scaled(self, width: float, height: float) -> Floats:
        values = [
            [
                _number(text) * (side / 100 if text.endswith("%") else 1)
                for text, side in ((x, width), (y, height))
            ]
            for x, y in batched(self.coordinates, 2)
        ]
        if self.shape == "zone" and len(values) == 2:
            (x1, y1), (x2, y2) = values
            values = [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
        return np.array(values, np.float64)

    def _error(self, problem: str) -> InputError:
        return InputError(f"The {self.shape} {str(self)!r} {problem}. Write it as {_FORMS[self.shape]}.")


class Zones:
    """Keeps the objects that stand in any zone: those whose box has the middle of its lower edge there."""

    def __init__(self, specs: Iterable[PointsSpec] = ()) -> None:
        self.polygons = Points.parse_all(specs, "zone")

    def __bool__(self) -> bool:
        return bool(self.polygons)

    def keep(self, found: Detections, width: int, height: int) -> Detections:
        if not self.polygons:
            return found
        left, _, right, bottom = found.xyxy.T
        # Half a pixel in, so that a box at the picture's edge stands in a zone that ends there.
        x, y = np.clip((left + right) / 2, 0.5, width - 0.5), np.maximum(bottom - 0.5, 0.5)
        return found[
            np.any([_contains(zone.in_pixels(width, height), x, y) for zone in self.polygons], axis=0)
        ]


def _number(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        return math.nan


def _is_degenerate(points: Floats, shape: Shape) -> bool:
    return bool(np.linalg.matrix_rank(points - points[0]) < (1 if shape == "line" else 2))


@lru_cache(256)
def _in_pixels(points: Points, width: int, height: int) -> Floats:
    pixels = points._scaled(width, height)
    outline = [*pixels.tolist(), pixels[0].tolist()]
    meets = any(_crosses_picture(start, end, width, height) for start, end in pairwise(outline))
    surrounds = points.shape == "zone" and _contains(pixels, np.array([width / 2]), np.array([height / 2]))[0]
    if not meets and not surrounds:
        raise points._error(f"lies outside the picture, which is {width}×{height}")
    if pixels.max() <= 1 < min(width, height) and "%" not in str(points):
        raise points._error("is within one pixel")
    pixels.flags.writeable = False
    return pixels


def _crosses_picture(start: Sequence[float], end: Sequence[float], width: int, height: int) -> bool:
    """Liang and Barsky's clipping: whether some length of the segment is left."""
    enters, leaves = 0.0, 1.0
    for origin, target, side in zip(start, end, (width, height), strict=True):
        if origin != target:
            near, far = sorted((edge - origin) / (target - origin) for edge in (0, side))
            enters, leaves = max(enters, near), min(leaves, far)
        elif not 0 < origin < side:
            return False
    return enters < leaves and start != end


def _contains(polygon: Floats, x: Floats, y: Floats) -> NDArray[np.bool_]:
    """By the even-odd rule, for each point."""
    x1, y1 = polygon.T[:, :, None]
    x2, y2 = np.roll(polygon, -1, axis=0).T[:, :, None]
    spans = (y1 > y) != (y2 > y)
    is_left = ((x - x1) * (y2 - y1) < (y - y1) * (x2 - x1)) == (y2 > y1)
    inside: NDArray[np.bool_] = np.count_nonzero(spans & is_left, axis=0) % 2 == 1
    return inside
