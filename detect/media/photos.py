"""Photos to and from pixels. On reading, the content decides the format, never the file's name."""

import os
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, UnidentifiedImageError

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media import jpeg
from detect.media.sources import MAX_PIXELS, check_pixels

MAX_PHOTO_BYTES = 2_000_000_000
_FORMAT_NAMES = "JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC"
_PILLOW_READS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_PILLOW_WRITES: dict[str, dict[str, Any]] = {
    ".avif": {"format": "AVIF", "quality": 80, "speed": 9},
    ".bmp": {"format": "BMP"},
    ".gif": {"format": "GIF"},
    ".png": {"format": "PNG", "compress_level": 2},
    ".tif": {"format": "TIFF", "compression": "tiff_lzw"},
    ".tiff": {"format": "TIFF", "compression": "tiff_lzw"},
    ".webp": {"format": "WEBP", "quality": jpeg.QUALITY, "method": 2},
}

if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below what today's cameras make
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class Photo:
    pixels: Pixels
    """Upright (height, width, 3) BGR."""
    profile: bytes | None = None
    """The ICC profile that gives those pixels their colours."""


class PhotoError(InputError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def read_photo(path: str | os.PathLike[str]) -> Photo:
    """The first picture in a file, without its alpha. An InputError names the file and the cause."""
    try:
        data = _read(path)
    except (OSError, ValueError) as error:
        raise PhotoError(path, getattr(error, "strerror", None) or str(error)) from error
    try:
        return _decode(data)
    except InputError as error:
        cause = str(error)
    except UnidentifiedImageError:
        cause = f"not a readable {_FORMAT_NAMES}" if data else "the file is empty"
    except Image.DecompressionBombError:
        cause = f"the photo is past the limit of {MAX_PIXELS // 10**6} megapixels"
    except Exception as error:  # the decoders raise a dozen kinds
        cause = f"the photo is cut short or damaged ({str(error).strip() or type(error).__name__})"
    raise PhotoError(path, cause)


def _read(path: str | os.PathLike[str]) -> bytes:
    """In few system calls, since after each a thread waits for the interpreter's lock."""
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(file).st_size
        if size <= MAX_PHOTO_BYTES:
            data = os.read(file, size)
            if size and len(data) == size:
                return data
            with os.fdopen(file, "rb", closefd=False) as rest:  # a pipe, or a slow network disk
                while len(data) <= MAX_PHOTO_BYTES and (more := rest.read(1 << 26)):
                    data += more
            if len(data) <= MAX_PHOTO_BYTES:
                return data
    finally:
        os.close(file)
    raise InputError(f"the file is past the limit of {MAX_PHOTO_BYTES // 10**9} GB for a photo")


def _decode(data: bytes) -> Photo:
    file = BytesIO(data)
    if data.startswith(b"\xff\xd8\xff"):
        image: Image.Image = JpegImagePlugin.JpegImageFile(file)  # reads the header only
        check_pixels(*image.size)
        return Photo(jpeg.decode(data, file.tell(), "progressive" in image.info), _rgb_profile(image))
    if _is_heic(data):
        from pillow_heif import register_heif_opener

        register_heif_opener()
        image = Image.open(file, formats=["HEIF"])
    else:
        image = Image.open(file, formats=_PILLOW_READS)
    check_pixels(*image.size)
    ImageOps.exif_transpose(image, in_place=True)
    return Photo(_as_bgr(image), _rgb_profile(image))


def _is_heic(data: bytes) -> bool:
    brands = data[8 : min(int.from_bytes(data[:4]), 256)]
    return data[4:8] == b"ftyp" and b"avi" not in brands and (b"hei" in brands or b"mif1" in brands)


def _as_bgr(image: Image.Image) -> Pixels:
    if image.mode[0] in "IF":  # Pillow would clip deep grey to white
        white = 1 if image.mode == "F" else 65535
        grey = np.nan_to_num(np.asarray(image)).clip(0, white) * np.float32(255 / white)
        image = Image.fromarray(grey.round().astype(np.uint8))
    image.info.pop("transparency", None)
    packed = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "BGR")
    return np.frombuffer(bytearray(packed), np.uint8).reshape(image.height, image.width, 3)


def _rgb_profile(image: Image.Image) -> bytes | None:
    """A grey or CMYK profile does not describe the converted pixels."""
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and profile[16:20] == b"RGB " else None


def encode_photo(photo: Photo, suffix: str) -> bytes:
    """The photo in the format that the suffix names, or else JPEG. Only pixels and profile are kept."""
    settings = _PILLOW_WRITES.get(suffix.lower())
    if settings is None:
        return jpeg.encode(photo.pixels, photo.profile)
    height, width, _ = photo.pixels.shape
    image = Image.frombytes("RGB", (width, height), photo.pixels.tobytes(), "raw", "BGR")
    file = BytesIO()
    image.save(file, icc_profile=photo.profile, **settings)
    return file.getvalue()
