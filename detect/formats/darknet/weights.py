"""Darknet's weights file: a header, then every layer's numbers with nothing between them."""

import struct
from math import prod
from pathlib import Path

import numpy as np

from detect.arrays import Floats
from detect.errors import ModelError
from detect.graph.elementwise import Affine

MAX_WEIGHTS = 1 << 30


def deviation(variance: Floats) -> Floats:
    """What batch norm divides by in Darknet's GPU code, with which models are trained."""
    return (variance + 1e-5) ** 0.5


def zeros(*shape: int) -> Floats:
    """Takes no memory."""
    return np.broadcast_to(np.float32(0), shape)


class Weights:
    """Hands out views of the mapped file in order, and zeros once it runs out or when there is none."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._values, self._header, self._size, self._taken = zeros(0), 20, 0, 0
        self._all_finite = True
        if path is None:
            return
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        self._size = data.size
        major, minor = struct.unpack("<2i", data[:8].tobytes().ljust(8))
        if 10 * major + minor < 2 or max(major, minor) >= 1000:
            self._header = 16  # old files count the images seen in 32 bits
        self._values = data[self._header : data.size // 4 * 4].view("<f4")

    def take(self, *shape: int) -> Floats:
        start = self._taken
        self._taken += prod(shape)
        if self._taken > MAX_WEIGHTS:
            raise ModelError(f"The network has more than {MAX_WEIGHTS} weights, which is the limit.")
        if self._taken > self._values.size:
            return zeros(*shape)
        return self._values[start : self._taken].reshape(shape)

    def take_bias(self, filters: int) -> Floats:
        return self._checked(self.take(filters))

    def take_batch_norm(self, filters: int) -> Affine:
        bias, gamma, mean, variance = self.take(4, filters)
        if self._taken > self._values.size:
            return Affine(zeros(filters), zeros(filters))
        with np.errstate(all="ignore"):
            scale = gamma / deviation(variance)
            return Affine(scale, self._checked(bias - mean * scale))

    def check(self, network: Path) -> None:
        """Refuse a file that does not hold exactly what was taken."""
        expected = self._header + 4 * self._taken
        if self._path and self._size != expected:
            cause = "is cut short, or belongs" if self._size < expected else "belongs"
            raise ModelError(
                f"{self._path} has {self._size} bytes, but {network} needs {expected}. "
                f"The file {cause} to another network or number of classes."
            )
        if not self._all_finite:
            raise ModelError(f"{self._path} holds NaN or infinity: it is damaged, or its training diverged.")

    def _checked(self, values: Floats) -> Floats:
        # Training that diverges spoils the biases too, so the filters need not be read at each start.
        self._all_finite &= bool(np.isfinite(values).all())
        return values
