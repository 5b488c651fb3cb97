"""Photos to and from pixels. On reading, the content decides the format, never the file's name."""

import os
import zlib
from dataclasses import replace

from detect.errors import InputError
from detect.media import jpeg
from detect.media.frames import Photo as Photo
from detect.media.urls import download, without_secrets

MAX_PHOTO_BYTES = 2_000_000_000
_PILLOW_SUFFIXES = frozenset({".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"})


class PhotoError(InputError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def read_photo(path: str | os.PathLike[str]) -> Photo:
    """The first picture in a file. An InputError names the file and the cause."""
    try:
        data = _read(path)
        return replace(decode_photo(data, os.fspath(path)), checksum=zlib.crc32(data))
    except (OSError, ValueError) as error:
        raise PhotoError(path, getattr(error, "strerror", None) or str(error)) from error


def download_photo(url: str) -> Photo:
    try:
        return decode_photo(download(url, MAX_PHOTO_BYTES))
    except InputError as error:
        raise PhotoError(without_secrets(url), str(error)) from None


def decode_photo(data: bytes, path: str | None = None) -> Photo:
    """The first picture in a file's bytes, as a viewer shows it. Knowing the file makes a large JPEG quicker."""
    _check_size(len(data))
    if not data:
        raise InputError("the file is empty")
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.decode(data, path)
    from detect.media import pillow

    return pillow.decode(data)


def encode_photo(photo: Photo, suffix: str) -> bytes:
    """The photo in the format that the suffix names, or else JPEG. Only pixels and profile are kept."""
    if suffix.lower() not in _PILLOW_SUFFIXES:
        return jpeg.encode(photo.pixels, photo.profile)
    from detect.media import pillow

    return pillow.encode(photo, suffix.lower())


def _read(path: str | os.PathLike[str]) -> bytes:
    """In few system calls, since after each a thread waits for the interpreter's lock."""
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(file).st_size
        _check_size(size)
        data = os.read(file, size)
        if not size or len(data) < size:  # a pipe, or a slow network disk
            with os.fdopen(file, "rb", closefd=False) as rest:
                while len(data) <= MAX_PHOTO_BYTES and (more := rest.read(1 << 26)):
                    data += more
        return data
    finally:
        os.close(file)


def _check_size(size: int) -> None:
    if size > MAX_PHOTO_BYTES:
        raise InputError(f"the file is past the limit of {MAX_PHOTO_BYTES // 10**9} GB for a photo")
