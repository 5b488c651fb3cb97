"""JPEG through OpenCV, which codes straight to and from arrays and lets other threads run meanwhile."""

import cv2
import numpy as np

from detect.arrays import Pixels
from detect.errors import InputError

QUALITY = 90
MAX_SIDE = 65_500
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_PROFILE_CHUNK = 65_000


def decode(data: bytes) -> Pixels:
    """Upright BGR pixels; a picture that is not all there is refused."""
    pixels = _decode(data)
    end = data.rfind(_END_OF_IMAGE)
    # An interrupted download may be padded with zeros, which decode as picture.
    if pixels is None or (data.endswith(bytes(64)) and end < data.rfind(_START_OF_SCAN)):
        raise InputError("the JPEG is cut short or damaged")
    # Data that stops early at an end marker is filled with grey. Real grey does not depend on what follows.
    if [128] * 3 in pixels[:: max(len(pixels) - 1, 1), :: max(pixels.shape[1] - 1, 1)].reshape(
        -1, 3
    ).tolist():
        unmarked = _decode(data[:end] + bytes(64))
        if unmarked is None or not np.array_equal(unmarked, pixels):
            raise InputError("the JPEG is cut short or damaged")
    return pixels


def _decode(data: bytes) -> Pixels | None:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)  # type: ignore[return-value]


def encode(pixels: Pixels, profile: bytes | None = None) -> bytes:
    """BGR pixels as a JPEG with no metadata but the colour profile."""
    if max(pixels.shape) > MAX_SIDE:
        raise InputError(f"a JPEG cannot be more than {MAX_SIDE:,} pixels wide or high")
    data = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, QUALITY))[1].tobytes()
    if not profile:
        return data
    chunks = [profile[start : start + _PROFILE_CHUNK] for start in range(0, len(profile), _PROFILE_CHUNK)]
    segments = [
        b"\xff\xe2" + (len(chunk) + 16).to_bytes(2) + b"ICC_PROFILE\0" + bytes([number, len(chunks)]) + chunk
        for number, chunk in enumerate(chunks, 1)
    ]
    after_header = 4 + int.from_bytes(data[4:6])
    return b"".join([data[:after_header], *segments, data[after_header:]])
