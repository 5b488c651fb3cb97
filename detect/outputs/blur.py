"""Hiding what was found."""

import math

import cv2

from detect.arrays import Floats, Pixels

MARGIN = 0.15
"""Of the box's size, on each side: boxes are tight, and lag behind what moves."""
CELLS = 5
"""How many colours are left along the longer side."""
_LEAST_MARGIN = 2


def blur(pixels: Pixels, xyxy: Floats) -> None:
    """Replaces each box by a few mean colours, smoothly joined. Unlike a Gaussian blur, that cannot be undone."""
    for left, top, right, bottom in xyxy.tolist():
        area = pixels[_with_margin(top, bottom), _with_margin(left, right)]
        if not area.size:
            continue
        height, width = area.shape[:2]
        cell = max(width, height) / CELLS
        columns, rows = max(round(width / cell), 1), max(round(height / cell), 1)
        means = cv2.resize(area, (columns, rows), interpolation=cv2.INTER_AREA)
        area[:] = cv2.resize(means, (width, height), interpolation=cv2.INTER_LINEAR)


def _with_margin(start: float, end: float) -> slice:
    margin = max(MARGIN * (end - start), _LEAST_MARGIN)
    return slice(max(math.floor(start - margin), 0), max(math.ceil(end + margin), 0))
