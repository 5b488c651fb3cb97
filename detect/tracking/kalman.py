"""A constant-velocity Kalman filter for many boxes at once, in seconds. Noise scales with each box's size."""

import numpy as np

from detect.arrays import Array

STATE = np.dtype(
    [(name, np.float64, 4) for name in ("value", "speed", "variance", "covariance", "speed_variance")]
)
"""Of cx, cy, width and height, which are filtered each on its own."""

# Standard deviations, in box sizes and seconds.
_MEASUREMENT = np.array([0.07, 0.07, 0.14, 0.14])
_DRIFT = np.array([0.1, 0.1, 0.15, 0.15])
_ACCELERATION = np.array([0.25, 0.15, 0.05, 0.05])
_FIRST_SPEED = np.array([3.0, 3.0, 0.3, 0.3])
_DAMPING = np.array([0, 0, 1.0, 1.0])
"""Per second. A box that is unseen keeps moving, but soon stops growing."""


def start(boxes: Array) -> Array:
    state = np.zeros(len(boxes), STATE)
    state["value"] = _centred(boxes)
    state["variance"] = (_MEASUREMENT * _scale(state)) ** 2
    state["speed_variance"] = (_FIRST_SPEED * _scale(state)) ** 2
    return state


def predict(state: Array, seconds: float) -> None:
    squares = _scale(state) ** 2 * seconds
    push = _ACCELERATION**2 * squares
    state["speed"] *= np.exp(-seconds * _DAMPING)
    state["value"] += seconds * state["speed"]
    np.maximum(state["value"][:, 2:], 1e-6, out=state["value"][:, 2:])
    spread = 2 * state["covariance"] + seconds * (state["speed_variance"] + push / 3)
    state["variance"] += seconds * spread + _DRIFT**2 * squares
    state["covariance"] += seconds * (state["speed_variance"] + push / 2)
    state["speed_variance"] += push


def correct(state: Array, boxes: Array, trust: Array) -> Array:
    """`trust`, up to 1, divides each measurement's deviation."""
    total = state["variance"] + (_MEASUREMENT * _scale(state) / trust[:, None]) ** 2
    gain, speed_gain = state["variance"] / total, state["covariance"] / total
    surprise = _centred(boxes) - state["value"]
    state["value"] += gain * surprise
    state["speed"] += speed_gain * surprise
    state["speed_variance"] -= speed_gain * state["covariance"]
    state["variance"] *= 1 - gain
    state["covariance"] *= 1 - gain
    return state


def corners(state: Array) -> Array:
    centre, half = state["value"][:, :2], state["value"][:, 2:] / 2
    return np.concatenate([centre - half, centre + half], 1)


def _centred(boxes: Array) -> Array:
    return np.concatenate(
        [(boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-6)], 1
    )


def _scale(state: Array) -> Array:
    return np.sqrt(state["value"][:, 2:3] * state["value"][:, 3:])  # type: ignore[no-any-return]
