"""JPEG through OpenCV, which codes straight to and from arrays and lets other threads run meanwhile."""

import cv2
import numpy as np

from detect.arrays import Pixels
from detect.errors import InputError

QUALITY = 90
MAX_SIDE = 65_500
_END_MARKER = b"\xff\xd9"
_APP2_MARKER = b"\xff\xe2"
_PADDING = bytes(64)
_PROFILE_CHUNK = 65_000


def decode(data: bytes, scan_start: int, progressive: bool) -> Pixels:
    """Upright BGR pixels. A picture that is not all there is refused."""
    # An interrupted download may be padded with zeros, which would decode as picture.
    padded = data.endswith(_PADDING) and data.find(_END_MARKER, scan_start) < 0
    pixels = None if padded else _decode(data)
    if pixels is None or (not progressive and _was_filled_with_grey(pixels, data)):
        raise InputError("the JPEG is cut short or damaged")
    return pixels


def _decode(data: bytes) -> Pixels | None:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)  # type: ignore[return-value]


def _was_filled_with_grey(pixels: Pixels, data: bytes) -> bool:
    """libjpeg invents grey after an early end marker. Grey that is in the file survives losing the marker."""
    height, width, _ = pixels.shape
    corners = pixels[:: max(height - 1, 1), :: max(width - 1, 1)].tolist()
    if not any([128, 128, 128] in row for row in corners):
        return False
    unmarked = _decode(data[: data.rfind(_END_MARKER)] + _PADDING)
    return unmarked is None or not np.array_equal(unmarked, pixels)


def encode(pixels: Pixels, profile: bytes | None = None) -> bytes:
    """BGR pixels as a JPEG with no metadata but the colour profile."""
    if max(pixels.shape) > MAX_SIDE:
        raise InputError(f"a JPEG cannot be more than {MAX_SIDE:,} pixels wide or high")
    data = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, QUALITY))[1].tobytes()
    if not profile:
        return data
    chunks = [profile[start : start + _PROFILE_CHUNK] for start in range(0, len(profile), _PROFILE_CHUNK)]
    segments = []
    for number, chunk in enumerate(chunks, 1):
        payload = b"ICC_PROFILE\0" + bytes([number, len(chunks)]) + chunk
        segments.append(_APP2_MARKER + (len(payload) + 2).to_bytes(2) + payload)
    after_header = 4 + int.from_bytes(data[4:6])
    return b"".join([data[:after_header], *segments, data[after_header:]])
