"""The largest inputs that are accepted."""

from detect.errors import InputError

MAX_PIXELS = 250_000_000
MAX_PHOTO_BYTES = 2_000_000_000
MAX_MAP_BYTES = 4_000_000_000


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
