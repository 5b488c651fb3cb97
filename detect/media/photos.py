"""Reading photos. Content decides the format: JPEG is decoded by OpenCV, HEIC by pi-heif, the rest by Pillow."""

from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media import jpeg

MAX_PIXELS = 250_000_000


@dataclass(frozen=True)
class Photo:
    pixels: Pixels
    """Upright (height, width, 3) BGR."""
    profile: bytes | None = None
    """The ICC profile that gives those pixels their colours."""


def read_photo(path: str | PathLike[str]) -> Photo:
    """The first picture in a file. Raises InputError, naming the file and the cause."""
    try:
        return _decode(Path(path).read_bytes())
    except Exception as error:
        raise InputError(f"{path}: {error}") from error


def _decode(data: bytes) -> Photo:
    if data.startswith(b"\xff\xd8\xff"):
        return Photo(jpeg.decode(data), JpegImagePlugin.JpegImageFile(BytesIO(data)).info.get("icc_profile"))
    image = ImageOps.exif_transpose(Image.open(BytesIO(data)))
    return Photo(np.array(image.convert("RGB"))[..., ::-1])
