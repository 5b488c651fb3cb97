"""Turned, deep, transparent and HDR pixels become the upright 8-bit BGR that models were trained on."""

from functools import cache
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from detect.arrays import Array, Pixels

PQ, HLG = 16, 18
"""The HDR transfer functions, by their numbers in ITU-T H.273."""
BT2020 = 9
"""The wide colour primaries, by the same standard."""
TRANSPOSED = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""

_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""By orientation, after any transposing: OpenCV's 1 mirrors left and right, 0 top and bottom, -1 both."""
_BT2020_TO_BT709_BGR = np.array(
    [[1.1187, -0.1006, -0.0182], [-0.0083, 1.1329, -0.1246], [-0.0728, -0.5876, 1.6605]], np.float32
)
_REFERENCE_WHITE_NITS = 203
_KNEE = 0.5
"""Up to this share of the reference white, tone mapping changes nothing."""
_STRIP_ROWS = 32
_INTEGER_WHITES = (255, 1023, 4095, 16383, 65535)
_RANGE_SAMPLE = 1 << 20


def upright(pixels: Pixels, orientation: int | None) -> Pixels:
    """Undoes an EXIF orientation."""
    turned: Any = pixels
    if orientation in TRANSPOSED:
        turned = cv2.transpose(turned)
    if orientation in _FLIP_CODES:
        turned = cv2.flip(turned, _FLIP_CODES[orientation])
    return cast(Pixels, turned)


def shrunk(pixels: Pixels, side: int) -> Pixels:
    """A copy whose longer side is at most `side`."""
    height, width = pixels.shape[:2]
    scale = min(side / max(width, height), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # A mean of a few samples is smooth enough, and far quicker than one of every pixel.
    sampled = cv2.resize(pixels, (2 * size[0], 2 * size[1])) if scale < 0.5 else pixels
    return cast(Pixels, cv2.resize(sampled, size, interpolation=cv2.INTER_AREA))


def to_bgr(samples: Array) -> Pixels:
    """From grey, BGR or BGRA of any numeric type. Deep samples are scaled by the range that they use."""
    pixels = _to_8bit(samples)
    if pixels.ndim == 2:
        return cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR))
    return _flatten_alpha(pixels) if pixels.shape[2] == 4 else pixels


def _to_8bit(samples: Array) -> Pixels:
    if samples.dtype == np.uint8:
        return samples
    if samples.ndim == 3 and samples.shape[2] == 4:
        alpha = samples[..., 3]
        opaque = 1 if alpha.max() <= 1 else _nominal_white(alpha.max()) or alpha.max()
        return np.dstack([_to_8bit(samples[..., :3]), _scaled(alpha, 0, opaque)])
    return _scaled(samples, *_black_and_white(samples))


def _scaled(samples: Array, black: float, white: float) -> Pixels:
    scaled = np.empty(samples.shape, np.uint8)
    for top in range(0, len(samples), _STRIP_ROWS):  # in strips, so that a huge photo needs no float copy
        rows = slice(top, top + _STRIP_ROWS)
        clipped = np.fmin(np.fmax(samples[rows], float(black)), float(white))  # NaN becomes black
        scaled[rows] = (clipped - black) * (255 / (white - black)) + 0.5
    return scaled


def _black_and_white(samples: Array) -> tuple[float, float]:
    step = max(round((samples.size / _RANGE_SAMPLE) ** 0.5), 1)
    sample = samples[::step, ::step]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 1
    low, high = np.percentile(sample, [0.1, 99.9]).tolist()  # a dead or a hot pixel must not set the range
    white: float | None
    if samples.dtype.kind != "f":
        white = _nominal_white(samples.max())
    elif high <= 1.1:  # resampling overshoots
        white = 1
    else:
        white = 255 if 128 <= high <= 1.1 * 255 else None
    # Thermal counts and degrees sit in a narrow band far from zero.
    is_offset = samples.ndim == 2 and low > high / 2
    if high > low and (white is None or is_offset or low < -0.1 * white):
        return low, high
    return 0, white or max(high, 1)


def _nominal_white(peak: float) -> int | None:
    return next((white for white in _INTEGER_WHITES if peak <= white), None)


def _flatten_alpha(pixels: Pixels) -> Pixels:
    """Four channels become three, laid over white as a browser shows them."""
    ink: Any = cv2.bitwise_not(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR))
    alpha = cv2.cvtColor(cv2.extractChannel(pixels, 3), cv2.COLOR_GRAY2BGR)
    return cast(Pixels, cv2.bitwise_not(cv2.multiply(ink, alpha, scale=1 / 255)))


def tone_map(signal: NDArray[np.uint16], transfer: int, primaries: int) -> Pixels:
    """Full-range 16-bit BGR in PQ or HLG becomes BT.709, with the highlights rolled off."""
    pixels = np.empty(signal.shape, np.uint8)
    for top in range(0, len(signal), _STRIP_ROWS):  # strips stay in the cache between the three passes
        rows = slice(top, top + _STRIP_ROWS)
        linear = cv2.LUT(signal[rows], _to_linear(transfer))
        if primaries == BT2020:
            linear = cv2.transform(linear, _BT2020_TO_BT709_BGR)
        cv2.LUT(linear, _to_gamma(), pixels[rows])
    return pixels


@cache
def _to_linear(transfer: int) -> NDArray[np.uint16]:
    signal = np.linspace(0, 1, 1 << 16)
    light = (_pq_nits(signal) if transfer == PQ else _hlg_nits(signal)) / _REFERENCE_WHITE_NITS
    excess = np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    mapped = np.minimum(light, _KNEE) + (1 - _KNEE) * excess / (1 + excess)  # Reinhard's curve above the knee
    return np.asarray(np.round(65535 * mapped), np.uint16)


@cache
def _to_gamma() -> Pixels:
    """The inverse of a BT.1886 display."""
    return np.round(255 * np.linspace(0, 1, 1 << 16) ** (1 / 2.4)).astype(np.uint8)


def _pq_nits(signal: Array) -> Array:
    """The PQ EOTF of ITU-R BT.2100."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    return cast(Array, 10_000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1))


def _hlg_nits(signal: Array) -> Array:
    """The HLG EOTF of BT.2100 on a 1,000-nit display, with the system gamma applied per channel."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return cast(Array, 1000 * scene**1.2)
