"""JPEG through OpenCV, which codes straight to and from arrays and lets other threads run meanwhile."""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

import cv2
import numpy as np

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media import exif, native_warnings
from detect.media.frames import Photo, rgb_profile
from detect.media.sources import check_pixels

QUALITY = 90
MAX_SIDE = 65_500
SIGNATURE = b"\xff\xd8\xff"
_DAMAGED = "the JPEG is cut short or damaged"
_END_MARKER = b"\xff\xd9"
_APP1, _APP2, _START_OF_SCAN = 0xE1, 0xE2, 0xDA
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = (0xC2, 0xC6, 0xCA, 0xCE)
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
"""A marker that has a length, and that length."""
_SCAN_HEADER = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]([\x01-\x04].{5,11})", re.DOTALL)
_PADDING = bytes(64)
_FILLER = b"\x55" * 64
"""Decodes as picture, if the decoder still wants data where it stands."""
_PROFILE_NAME = b"ICC_PROFILE\0"
_PROFILE_CHUNK = 65_000
_LARGE_PIXELS = 2_000_000


class _Header(NamedTuple):
    width: int
    height: int
    is_progressive: bool
    profile: bytes | None
    captured: str | None
    scan_start: int


def decode(data: bytes, path: str | None = None) -> Photo:
    """A picture that is not all there is refused."""
    header = _read_header(data)
    check_pixels(header.width, header.height)
    has_end = data.rfind(_END_MARKER, header.scan_start) >= 0
    pixels, warnings = None, list[str]()
    if has_end and path and header.width * header.height >= _LARGE_PIXELS:
        pixels, warnings = _decode_file(path, header)
    # An interrupted download may be padded with zeros, which would decode as picture.
    is_padded = not has_end and data.endswith(_PADDING)
    if pixels is None and not is_padded:
        pixels, warnings = _decode(data)
    if pixels is None:
        pixels, warnings = _decode_without_end_marker(data.rstrip(b"\0") if is_padded else data, header)
    elif not header.is_progressive and _was_filled_with_grey(pixels, data):
        pixels = None
    if pixels is None:
        raise InputError(_DAMAGED)
    return Photo(pixels, header.profile, header.captured, warnings)


def _read_header(data: bytes) -> _Header:
    """Pillow would read it too, but takes 30 ms to import, and a tenth of a small photo's decoding to run."""
    width = height = 0
    is_progressive, captured = False, None
    profile_chunks = []
    for marker, start, end in _segments(data):
        if marker in _START_OF_FRAME and end - start > 5:
            height, width = struct.unpack_from(">HH", data, start + 1)
            is_progressive = marker in _PROGRESSIVE
        elif marker == _APP1 and data.startswith(exif.PREFIX, start):
            captured = captured or exif.capture_time(data[start:end])
        elif marker == _APP2 and data.startswith(_PROFILE_NAME, start):
            profile_chunks.append(data[start + len(_PROFILE_NAME) : end])
        elif marker == _START_OF_SCAN and width and height:
            profile = b"".join(chunk[2:] for chunk in sorted(profile_chunks))  # each starts with "n of m"
            return _Header(width, height, is_progressive, rgb_profile(profile), captured, end)
    raise InputError(_DAMAGED)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each marker, and where its payload starts and ends."""
    end = 0
    while match := _SEGMENT.search(data, end):
        end = match.start(2) + int.from_bytes(match[2])
        if end > len(data):
            return
        yield match[1][0], match.end(), end


def _decode_file(path: str, header: _Header) -> tuple[Pixels | None, list[str]]:
    """Only from a file does OpenCV decode into an array of ours. That saves a copy, and a third of the time."""
    if not path.isascii() or not os.path.isfile(path):  # noqa: PTH113
        return None, []
    blank = np.zeros((header.height, header.width, 3), np.uint8)
    pixels, warnings = native_warnings.call(
        lambda: cast(Pixels | None, cv2.imread(path, blank, cv2.IMREAD_COLOR))
    )
    is_refused = pixels is None or not pixels[:: max(len(pixels) // 8, 1)].any()  # which leaves it blank
    return None if is_refused else pixels, warnings


def _decode(data: bytes) -> tuple[Pixels | None, list[str]]:
    buffer = np.frombuffer(data, np.uint8)
    return native_warnings.call(lambda: cast(Pixels | None, cv2.imdecode(buffer, cv2.IMREAD_COLOR)))


def _decode_without_end_marker(data: bytes, header: _Header) -> tuple[Pixels | None, list[str]]:
    """The picture is whole if it has all its scans, and what follows its last byte makes no difference."""
    if header.is_progressive and not _has_every_scan(data, header.scan_start):
        return None, []
    if data.endswith(b"\xff"):  # half of the marker, or data that lost the zero which escapes it
        data += b"\0"
    pixels, warnings = _decode(data + _END_MARKER)
    continued, _ = _decode(data + _FILLER + (_END_MARKER if header.is_progressive else b""))
    is_whole = pixels is not None and continued is not None and np.array_equal(pixels, continued)
    return pixels if is_whole else None, warnings


def _has_every_scan(data: bytes, scan_start: int) -> bool:
    """Whether the scans of a progressive JPEG reach the lowest bit of all 64 coefficients of each component."""
    finished: Counter[int] = Counter()
    for header in _SCAN_HEADER.findall(data, data.rfind(b"\xff\xda", 0, scan_start)):
        end = 1 + 2 * header[0]
        first, last, approximation = header[end : end + 3].ljust(3, b"\xff")
        for component in header[1:end:2]:
            finished[component] += last - first + 1 if approximation % 16 == 0 else 0
    return set(finished.values()) == {64}


def _was_filled_with_grey(pixels: Pixels, data: bytes) -> bool:
    """libjpeg invents grey after an early end marker. Grey that is in the file survives losing the marker."""
    height, width = pixels.shape[:2]
    corners = pixels[:: max(height - 1, 1), :: max(width - 1, 1)].tolist()
    if not any([128, 128, 128] in row for row in corners):
        return False
    unmarked, _ = _decode(data[: data.rfind(_END_MARKER)] + _PADDING)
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
        payload = _PROFILE_NAME + bytes([number, len(chunks)]) + chunk
        segments.append(bytes([0xFF, _APP2]) + (len(payload) + 2).to_bytes(2) + payload)
    after_header = 4 + int.from_bytes(data[4:6])
    return b"".join([data[:after_header], *segments, data[after_header:]])
