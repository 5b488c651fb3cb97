"""From what the user typed to a list of photos, videos and streams."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from detect.errors import InputError
from detect.media.urls import is_url, without_secrets

_PHOTOS = ".avif .bmp .gif .heic .heif .hif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp"
_VIDEOS = (
    ".264 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts "
    ".mxf .ogv .ts .vob .webm .wmv .y4m"
)
PHOTO_SUFFIXES = frozenset(_PHOTOS.split())
VIDEO_SUFFIXES = frozenset(_VIDEOS.split())
CAMERA = "camera:"
MAX_PIXELS = 250_000_000
_WILDCARD = re.compile(r"[*?[]")

type Spec = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """What results call it: the path as given, or an address without its password."""
    kind: Literal["photo", "video", "stream"]
    location: str = field(repr=False)
    """The absolute path, or the whole address."""
    folder: str = ""
    """The folder that was given, or else the file's own."""
    found: bool = False
    """Met in a folder or by a wildcard, and not named."""
    stamp: tuple[int, int] = (0, 0)
    """The file's size and time of change."""
    error: str | None = None


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS // 10**6} megapixels")


def find_sources(specs: Spec | Iterable[Spec]) -> Iterator[Source]:
    """Expands folders and wildcards, in name order. What cannot be found comes with its `error` set."""
    for given in [specs] if isinstance(specs, str | os.PathLike) else specs:
        spec = os.fspath(given)
        if is_url(spec) or spec.startswith(CAMERA):
            yield Source(without_secrets(spec), "stream", spec)
        elif os.path.isdir(spec):
            inside = _walk(spec, os.path.abspath(spec))
            yield from _or_error(inside, spec, "no photos or videos in this folder")
        elif _WILDCARD.search(spec) and not os.path.lexists(spec):
            yield from _or_error(_match(spec), spec, "no such file, and no photo or video matches it")
        else:
            yield _file(spec, os.path.dirname(os.path.abspath(spec)), found=False)


def _or_error(sources: Iterator[Source], spec: str, error: str) -> Iterator[Source]:
    yield next(sources, None) or _failed(spec, error)
    yield from sources


def _failed(name: str, error: object) -> Source:
    return Source(name, "photo", name, error=getattr(error, "strerror", None) or str(error))


def _file(name: str, folder: str, found: bool) -> Source:
    try:
        status = os.stat(name)
    except (OSError, ValueError) as error:
        return _failed(name, error)
    if stat.S_ISCHR(status.st_mode):
        return _failed(name, f"a device, not a file; for a camera write {CAMERA}0")
    # abspath would drop `link/..`, which the system resolves through the link.
    location = os.path.realpath(name) if os.sep + os.pardir in name else os.path.abspath(name)
    if not location.startswith(folder):
        folder = os.path.dirname(location)
    kind: Literal["photo", "video"] = "video" if _suffix(name) in VIDEO_SUFFIXES else "photo"
    return Source(name, kind, location, folder, found, (status.st_size, status.st_mtime_ns))


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _is_media(path: str) -> bool:
    return (_suffix(path) in PHOTO_SUFFIXES or _suffix(path) in VIDEO_SUFFIXES) and os.path.isfile(path)


def _walk(top: str, folder: str) -> Iterator[Source]:
    """Passes over hidden files, and links that lead back to where the walk has been or will be."""
    trees = [os.path.join(os.path.realpath(top), "")]
    waiting = [top]
    while waiting:
        path = waiting.pop()
        if path != top and _is_media(path):
            yield _file(path, folder, found=True)
        elif os.path.isdir(path):
            if path != top and os.path.islink(path):
                target = os.path.join(os.path.realpath(path), "")
                if any(target.startswith(tree) or tree.startswith(target) for tree in trees):
                    continue
                trees.append(target)
            try:
                names = sorted(os.listdir(path), reverse=True)
            except OSError as error:
                yield _failed(path, error)
            else:
                prefix = "" if path == os.curdir else path
                waiting += [os.path.join(prefix, name) for name in names if not name.startswith(".")]


def _match(pattern: str) -> Iterator[Source]:
    folder = os.path.abspath(os.path.dirname(_WILDCARD.split(pattern)[0]))
    # glob would follow `**` round link loops, so that part is a walk, matched from the right.
    head, deep, tail = pattern.partition("**")
    for path in sorted(glob.glob(os.path.dirname(head) or os.curdir) if deep else glob.glob(pattern)):
        if os.path.isdir(path):
            wanted = tail.lstrip("/" + os.sep) if tail.startswith(("/", os.sep)) else "*" + tail
            for source in _walk(path, folder):
                if source.error or PurePath(source.name).match(wanted or "*"):
                    yield source
        elif _is_media(path) and not deep:
            yield _file(path, folder, found=True)
