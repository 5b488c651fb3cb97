"""From what the user typed to a list of photos, videos and streams."""

import glob
import os
import re
import stat
from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BufferedIOBase
from itertools import chain
from pathlib import PurePath
from typing import Literal

from detect.errors import InputError
from detect.media.urls import is_http, is_url, without_secrets

_PHOTOS = ".avif .bmp .gif .heic .heif .hif .jfif .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp"
_VIDEOS = (
    ".264 .3gp .asf .avi .dav .flv .h264 .h265 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg .mts "
    ".mxf .ogv .ts .vob .webm .wmv .y4m"
)
PHOTO_SUFFIXES = frozenset(_PHOTOS.split())
VIDEO_SUFFIXES = frozenset(_VIDEOS.split())
CAMERA = "camera:"
MAX_PIXELS = 250_000_000
MAX_PATH_BYTES = 1 << 16
_RAW = ".3fr .arw .cr2 .cr3 .crw .dng .gpr .iiq .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f"
_UNREAD_KINDS = dict.fromkeys(_RAW.split(), "RAW photo") | {".jxl": "JPEG XL photo", "": "extensionless file"}
_SIDECARS = ".aae .csv .db .html .ini .json .jsonl .log .md .names .srt .thm .toml .txt .xml .xmp .yaml .yml"
_SIDECAR_SUFFIXES = frozenset(_SIDECARS.split())
"""Labels and notes, which nobody expects to be read."""
_SYSTEM_FOLDERS = frozenset(
    {"@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "$recycle.bin", "__macosx"}
)
"""Where file servers and archivers keep thumbnails and deleted files."""
_STREAM_HINT = re.compile(r"stream|video|mjp", re.IGNORECASE)
_NUL, _LINE_END = re.compile(b"\0"), re.compile(rb"[\r\n]")
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a]")
_BINARY_START = re.compile(rb"\xff[\xd8\xfe]|\xfe\xff|\x89PNG|GIF8[79]a|P[56]\s+[\d#]|\0")
_NOT_A_LIST = (
    "`-` reads a list of paths from stdin, one a line in UTF-8, but this is a picture or other binary data."
    " Give the file's name instead."
)
_WILDCARD = re.compile(r"[*?[]")

type Spec = str | os.PathLike[str]
type Kind = Literal["photo", "video", "stream"]


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """What results call it: the path as given, or an address without its secrets."""
    kind: Kind
    location: str = field(repr=False)
    """The absolute path, or the whole address."""
    folder: str = ""
    """The folder that was given, or else the file's own."""
    found: bool = False
    """Met in a folder or by a wildcard, and not named."""
    stamp: tuple[int, int] = (0, 0)
    """The file's size and time of change."""
    error: str | None = None

    @property
    def is_remote(self) -> bool:
        """A URL or a camera, and so not a file."""
        return _is_remote(self.location)


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is past the limit of {MAX_PIXELS // 10**6} megapixels")


def find_sources(specs: Spec | Iterable[Spec], passed_over: Counter[str] | None = None) -> Iterator[Source]:
    """Expands folders and wildcards, in name order. What cannot be found comes with its `error` set.

    Files that might have been pictures, but are not read, are counted by kind in `passed_over`.
    """
    passed_over = Counter() if passed_over is None else passed_over
    addresses: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for given in [specs] if isinstance(specs, str | os.PathLike) else specs:
        spec = os.fspath(given)
        if _is_remote(spec):
            name = without_secrets(spec)
            namesakes = addresses[name]  # they differ only in what may not be shown
            number = namesakes.setdefault(spec, len(namesakes) + 1)
            kind: Kind = "photo" if _names_a_photo(spec) else "stream"
            yield Source(name if number == 1 else f"{name} ({number})", kind, spec)
        elif os.path.isdir(spec):
            inside = _media(_walk(spec), os.path.abspath(spec), passed_over)
            yield from _or_error(inside, spec, "no photos or videos in this folder")
        elif _WILDCARD.search(spec) and not os.path.lexists(spec):
            yield from _or_error(
                _match(spec, passed_over), spec, "no such file, and no photo or video matches it"
            )
        else:
            yield _file(spec, os.path.dirname(os.path.abspath(spec)), found=False)


def read_paths(file: BufferedIOBase) -> Iterator[str]:
    """Each source in a list, as soon as it has arrived. Line ends part them, or NULs if the list starts with those."""
    separator, rest = None, b""
    while chunk := file.read1(1 << 16):
        if not separator and not rest and _BINARY_START.match(chunk):
            raise InputError(_NOT_A_LIST)
        rest += chunk
        if not separator and (b"\0" in rest or _LINE_END.search(rest)):
            separator = _NUL if b"\0" in rest else _LINE_END
        *entries, rest = separator.split(rest) if separator else [rest]
        if len(rest) > MAX_PATH_BYTES:
            raise InputError(_NOT_A_LIST)
        yield from _as_paths(entries)
    yield from _as_paths([rest])


def _as_paths(entries: Iterable[bytes]) -> list[str]:
    """A list, so that binary data is refused before any of it is taken for a name."""
    paths = []
    for entry in entries:
        entry = entry.removeprefix(BOM_UTF8)
        path = os.fsdecode(entry if os.path.lexists(entry) else entry.strip())
        if _BINARY.search(path) and not os.path.lexists(path):
            raise InputError(_NOT_A_LIST)
        paths += [path] if path else []
    return paths


def _is_remote(location: str) -> bool:
    return is_url(location) or location.startswith(CAMERA)


def url_suffix(url: str) -> str:
    return _suffix(re.split(r"[?#]", url)[0])


def _names_a_photo(url: str) -> bool:
    """Some cameras stream from `video.jpg` or `faststream.jpg`. A photo taken for a stream is still read."""
    return (
        is_http(url) and url_suffix(url) in PHOTO_SUFFIXES and not _STREAM_HINT.search(url.rpartition("/")[2])
    )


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
    kind: Kind = "video" if _suffix(name) in VIDEO_SUFFIXES else "photo"
    return Source(name, kind, location, folder, found, (status.st_size, status.st_mtime_ns))


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _media(paths: Iterable[str | OSError], folder: str, passed_over: Counter[str]) -> Iterator[Source]:
    for path in paths:
        if isinstance(path, OSError):
            yield _failed(path.filename, path)
        elif (suffix := _suffix(path)) in _SIDECAR_SUFFIXES:
            continue
        elif not os.path.isfile(path):
            if not os.path.exists(path):
                passed_over["dead link"] += 1
        elif suffix in PHOTO_SUFFIXES or suffix in VIDEO_SUFFIXES:
            yield _file(path, folder, found=True)
        else:
            passed_over[_UNREAD_KINDS.get(suffix, f"{suffix} file")] += 1


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def _walk(top: str) -> Iterator[str | OSError]:
    """All but hidden files, and links that lead back to where the walk has been or will be."""
    trees = [os.path.join(os.path.realpath(top), "")]
    waiting = [(top, True)]
    while waiting:
        path, is_folder = waiting.pop()
        if not is_folder:
            yield path
            continue
        if path != top and os.path.islink(path):
            target = os.path.join(os.path.realpath(path), "")
            if any(target.startswith(tree) or tree.startswith(target) for tree in trees):
                continue
            trees.append(target)
        try:
            with os.scandir(path) as entries:
                listing = [(entry.name, _is_folder(entry)) for entry in entries if not _is_hidden(entry.name)]
        except OSError as error:
            yield error
        else:
            prefix = "" if path == os.curdir else path
            waiting += [
                (os.path.join(prefix, name), is_folder) for name, is_folder in sorted(listing, reverse=True)
            ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # is_dir raises on a link loop


def _match(pattern: str, passed_over: Counter[str]) -> Iterator[Source]:
    """Brackets are first taken as they stand, as in `trip [2024]/*.jpg`, and failing that as a set of letters."""
    parts = PurePath(pattern).parts
    fixed = 0
    while fixed < len(parts) - 1 and os.path.isdir(os.path.join(*parts[: fixed + 1])):
        fixed += 1
    root, rest = os.path.join("", *parts[:fixed]), os.path.join("", *parts[fixed:])
    for reading in dict.fromkeys([rest.replace("[", "[[]"), rest]):
        paths = _glob(os.path.join(glob.escape(root), reading))
        if (first := next(paths, None)) is not None:
            yield from _media(chain([first], paths), os.path.abspath(root), passed_over)
            return


def _glob(pattern: str) -> Iterator[str | OSError]:
    # glob would follow `**` round link loops, so that part is a walk, matched from the right.
    head, deep, tail = pattern.partition("**")
    wanted = tail.lstrip("/" + os.sep) if tail.startswith(("/", os.sep)) else "*" + tail
    for path in sorted(glob.glob(os.path.dirname(head) or os.curdir) if deep else glob.glob(pattern)):
        if any(part.lower() in _SYSTEM_FOLDERS and part not in pattern for part in path.split(os.sep)):
            continue
        if os.path.isdir(path):
            for inside in _walk(path):
                if isinstance(inside, OSError) or PurePath(inside).match(wanted or "*"):
                    yield inside
        elif not deep:
            yield path
