"""When a photo was taken. Pillow reads EXIF too, but a JPEG's run is spared importing it."""

import re
import struct
from contextlib import suppress
from datetime import datetime

PREFIX = b"Exif\0\0"
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_EXIF_IFD, _DATE_TIME_ORIGINAL, _OFFSET_TIME_ORIGINAL = 0x8769, 0x9003, 0x9011
_ENTRY_BYTES = 12
_TIME = re.compile(rb"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d:\d\d:\d\d)")
_UTC_OFFSET = re.compile(rb"[+-]\d\d:\d\d")


def capture_time(exif: bytes) -> str | None:
    """In ISO 8601, from an EXIF block or a whole TIFF. A time that is missing, blank or damaged gives None."""
    tiff = exif.removeprefix(PREFIX)
    with suppress(KeyError, ValueError, struct.error):
        order = _BYTE_ORDERS[tiff[:2]]
        (first,) = struct.unpack_from(f"{order}I", tiff, 4)
        offsets = _directory(tiff, order, _directory(tiff, order, first)[_EXIF_IFD])
        if time := _TIME.match(tiff, offsets[_DATE_TIME_ORIGINAL]):
            zone = _UTC_OFFSET.match(tiff, offsets.get(_OFFSET_TIME_ORIGINAL, 0))
            text = b"%b-%b-%bT%b" % time.groups() + (zone[0] if zone else b"")
            return datetime.fromisoformat(text.decode()).isoformat()
    return None


def _directory(tiff: bytes, order: str, start: int) -> dict[int, int]:
    """Each tag's offset."""
    (count,) = struct.unpack_from(f"{order}H", tiff, start)
    return dict(struct.iter_unpack(f"{order}H6xI", tiff[start + 2 : start + 2 + count * _ENTRY_BYTES]))
