"""How boxes overlap. Each takes (..., 4) corners, and broadcasts."""

import numpy as np

from detect.arrays import Array


def area(boxes: Array) -> Array:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return np.multiply(sides[..., 0], sides[..., 1])


def intersection(first: Array, second: Array) -> Array:
    """The common part, which is inverted if there is none."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([low, high], -1)


def iou(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    return np.divide(shared, np.maximum(area(first) + area(second) - shared, 1e-9))  # type: ignore[no-any-return]
