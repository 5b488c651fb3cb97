"""Every photo format but JPEG, through Pillow. Colour of more than 8 bits goes through OpenCV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media import jpeg
from detect.media.exif import capture_time
from detect.media.frames import Photo, rgb_profile
from detect.media.pixels import HLG, PQ, to_bgr, tone_map, upright
from detect.media.sources import MAX_PIXELS, check_pixels

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_PNG_DEPTH_OFFSET = 24
_DEEP_PPM = re.compile(rb"P6\s+\d+\s+\d+\s+65535\s")
_FORMAT_NAMES = "JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF or HEIC"
_READS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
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


def decode(data: bytes) -> Photo:
    with _naming_the_cause():
        if data.startswith(_TIFF_SIGNATURES):
            photo = _decode_deep_tiff(data) or to_photo(_open(data))
            return replace(photo, captured=capture_time(data))
        image = _open(data)
        if _is_deep_colour(image, data):
            check_pixels(*image.size)
            pixels = upright(_decode_deep(data), image.getexif().get(Tag.Orientation))
            photo = Photo(pixels, _rgb_profile(image))
        else:
            photo = to_photo(image)
        return replace(photo, captured=capture_time(image.info.get("exif") or b""))


def _open(data: bytes) -> Image.Image:
    if not _is_heic(data):
        return Image.open(BytesIO(data), formats=_READS)
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return Image.open(BytesIO(data), formats=["HEIF"])


def encode(photo: Photo, suffix: str) -> bytes:
    file = BytesIO()
    to_image(photo.pixels).save(file, icc_profile=photo.profile, **_SAVE_OPTIONS[suffix])
    return file.getvalue()


def to_photo(image: Image.Image) -> Photo:
    """As a viewer shows it. The image itself is left as it is."""
    check_pixels(*image.size)
    with _naming_the_cause():
        image.load()  # some formats learn their orientation, or apply it, on loading
        return Photo(upright(_as_bgr(image), image.getexif().get(Tag.Orientation)), _rgb_profile(image))


def to_image(pixels: Pixels) -> Image.Image:
    height, width, _ = pixels.shape
    return Image.frombytes("RGB", (width, height), np.ascontiguousarray(pixels).data, "raw", "BGR")


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"not a readable {_FORMAT_NAMES}") from None
    except Image.DecompressionBombError:
        raise InputError(f"the photo is past the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except Exception as error:  # the decoders raise a dozen kinds
        detail = str(error).strip() or type(error).__name__
        raise InputError(f"the photo is cut short or damaged ({detail})") from None


def _is_deep_colour(image: Image.Image, data: bytes) -> bool:
    """Of such a PNG or PPM Pillow keeps only the high bytes, which are all but zero in 10-bit data."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    return data[_PNG_DEPTH_OFFSET] == 16 if image.format == "PNG" else _DEEP_PPM.match(data) is not None


def _decode_deep_tiff(data: bytes) -> Photo | None:
    """Pillow opens no TIFF of float colour or of 64-bit floats, so the tags are read on their own."""
    tags = Image.Exif()
    tags.load_from_fp(BytesIO(data))
    depth = np.max(tags.get(Tag.BitsPerSample, 1))
    is_rgb = tags.get(Tag.PhotometricInterpretation) == 2
    if depth <= (8 if is_rgb else 32):
        return None
    check_pixels(tags[Tag.ImageWidth], tags[Tag.ImageLength])
    return Photo(_decode_deep(data), tags.get(Tag.InterColorProfile) if is_rgb else None)


def _decode_deep(data: bytes) -> Pixels:
    samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise InputError("the photo is cut short or damaged")
    return to_bgr(samples)


def _is_heic(data: bytes) -> bool:
    brands = data[8 : min(int.from_bytes(data[:4]), 256)]
    return data[4:8] == b"ftyp" and b"avi" not in brands and (b"hei" in brands or b"mif1" in brands)


def _as_bgr(image: Image.Image) -> Pixels:
    if image.mode[0] in "IF":  # Pillow would clip deep grey to white
        return to_bgr(np.asarray(image))
    mode, order = ("RGBA", "BGRA") if image.has_transparency_data else ("RGB", "BGR")
    packed = (image if image.mode == mode else image.convert(mode)).tobytes("raw", order)
    pixels = to_bgr(np.frombuffer(bytearray(packed), np.uint8).reshape(image.height, image.width, -1))
    if nclx := _hdr_profile(image):
        signal = pixels.astype(np.uint16) * np.uint16(257)
        return tone_map(signal, nclx["transfer_characteristics"], nclx["color_primaries"])
    return pixels


def _hdr_profile(image: Image.Image) -> dict[str, int] | None:
    nclx = image.info.get("nclx_profile")
    return nclx if nclx and nclx["transfer_characteristics"] in (PQ, HLG) else None


def _rgb_profile(image: Image.Image) -> bytes | None:
    """An HDR profile does not describe the tone-mapped pixels."""
    return None if _hdr_profile(image) else rgb_profile(image.info.get("icc_profile"))
