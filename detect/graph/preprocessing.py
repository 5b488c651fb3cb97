"""How a photo becomes a network's input."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect.arrays import Floats
from detect.graph.op import Pair

IMAGE = "image"
"""The graph input that takes the resized photos."""
IMAGE_INFO = "im_info"
"""An optional (batch, 5) input: the image's height and width, its zoom, and both sizes before zooming."""

Fit = Literal["stretch", "letterbox", "letterbox_rounded", "letterbox_corner", "zoom"]


class Placement(NamedTuple):
    """Where a photo lands in the network's image."""

    canvas: Pair
    top: int
    left: int
    height: int
    width: int
    zoom: float | None = None
    """Set when the photo is sampled at this exact factor, and boxes come back in its own pixels."""

    def info(self, size: Pair) -> tuple[float, ...]:
        """The IMAGE_INFO row for a photo of this size."""
        if self.zoom:
            return self.height, self.width, self.zoom, *size
        return *self.canvas, 1, *self.canvas

    def to_photo(self, boxes: Floats, size: Pair, *, fractions: bool) -> NDArray[np.float32]:
        """Corners from the network, in pixels or fractions of its image, as pixels within the photo."""
        factor, shift, limit = _inverse_transform(self, size, fractions)
        return np.fmin(np.fmax(boxes * factor - shift, 0.0), limit).astype(np.float32)

    def keypoints_to_photo(self, rows: Floats, size: Pair, *, fractions: bool) -> NDArray[np.float32]:
        """The same for rows of (x, y, confidence) triples, as (rows, points, 3). They may lie outside."""
        factor, shift, _ = _inverse_transform(self, size, fractions)
        points = rows.reshape(len(rows), rows.shape[1] // 3, 3).astype(np.float32)
        points[..., :2] = points[..., :2] * factor[:2] - shift[:2]
        return points


@lru_cache(64)
def _inverse_transform(place: Placement, size: Pair, fractions: bool) -> tuple[Floats, ...]:
    height, width = size
    step = np.array((1.0, 1.0) if place.zoom else (width / place.width, height / place.height))
    unit = step * place.canvas[::-1] if fractions else step
    return tuple(np.tile([unit, step * (place.left, place.top), (width, height)], 2))


@dataclass(frozen=True)
class Preprocessing:
    """Half-pixel bilinear resizing, then (pixel - mean) · scale, per channel in the model's order."""

    size: Pair
    """(height, width); for `zoom`, the length of the short side and the most that the long one may have."""
    channels: Literal["rgb", "bgr", "gray"] = "rgb"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    fit: Fit = "stretch"
    """Darknet's `letterbox` floors the photo's size and Ultralytics rounds it; both centre it, where
    `letterbox_corner` floors it and puts it at the top left. Faster R-CNN zooms."""
    fill: float = 127.5
    """The pixel value of a letterbox's margins."""
    stride: int | None = None
    """If set, a letterbox's margins shrink to the least that leaves each side a multiple of it."""

    def place(self, height: int, width: int) -> Placement:
        rows, columns = self.size
        if self.fit == "stretch":
            return Placement(self.size, 0, 0, rows, columns)
        if self.fit == "zoom":
            zoom = rows / min(height, width)
            if round(zoom * max(height, width)) > columns:
                zoom = columns / max(height, width)
            size = max(round(height * zoom), 1), max(round(width * zoom), 1)
            # A sliver of a photo is padded, since a network cannot run on a few pixels.
            return Placement((max(size[0], 64), max(size[1], 64)), 0, 0, *size, zoom)
        if self.fit == "letterbox_rounded":
            ratio = min(rows / height, columns / width)
            inner = round(height * ratio), round(width * ratio)
        elif columns * height < rows * width:
            inner = height * columns // width, columns
        else:
            inner = rows, width * rows // height
        inner = max(inner[0], 1), max(inner[1], 1)
        if self.stride:
            rows, columns = (side + -side % self.stride for side in inner)
        if self.fit == "letterbox_corner":
            return Placement((rows, columns), 0, 0, *inner)
        return Placement((rows, columns), (rows - inner[0]) // 2, (columns - inner[1]) // 2, *inner)
