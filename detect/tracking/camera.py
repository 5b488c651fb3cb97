"""How the whole picture moved from one frame to the next."""

from typing import Any

import cv2
import numpy as np

from detect.arrays import Array, Pixels
from detect.media.pixels import shrunk

_SIDE = 256
_MOST_POINTS, _FEWEST_POINTS = 60, 12
_STILL = 0.5
"""Pixels of movement that are only noise."""
_AGREEING = 0.5
"""The share of points that must move as one."""


class CameraMotion:
    """Follows corners of the background by sparse optical flow, on small grey copies."""

    def __init__(self) -> None:
        self._previous: Any = None
        self._points: Any = None

    def update(self, pixels: Pixels, boxes: Array) -> Array | None:
        """The 2×3 similarity transform since the last frame, if it is plain. `boxes` are not background."""
        grey = cv2.cvtColor(shrunk(pixels, _SIDE), cv2.COLOR_BGR2GRAY)
        scale = max(grey.shape) / max(pixels.shape[:2])
        transform = self._flow(grey)
        background = np.ones_like(grey)
        for left, top, right, bottom in np.maximum(boxes * scale + (-2, -2, 3, 3), 0).astype(int).tolist():
            background[top:bottom, left:right] = 0
        self._previous = grey
        self._points = cv2.goodFeaturesToTrack(grey, _MOST_POINTS, 0.01, _SIDE / 20, mask=background)
        if transform is None or np.abs((transform - np.eye(2, 3)) * (_SIDE, _SIDE, 1)).max() < _STILL:
            return None
        transform[:, 2] /= scale
        return transform

    def _flow(self, grey: Any) -> Array | None:
        if self._points is None or len(self._points) < _FEWEST_POINTS or grey.shape != self._previous.shape:
            return None
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            self._previous, grey, self._points, self._points.copy(), winSize=(11, 11)
        )
        followed = found.ravel() == 1
        if followed.sum() < _FEWEST_POINTS:
            return None
        transform, agree = cv2.estimateAffinePartial2D(
            self._points[followed], moved[followed], ransacReprojThreshold=1
        )
        return transform if transform is not None and agree.mean() >= _AGREEING else None
