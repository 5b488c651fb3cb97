"""What each source's outputs are called: the inputs' tree, mirrored from their common parent folder."""

import os
import posixpath
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from detect.media.sources import PHOTO_SUFFIXES, Source

_WRITTEN_AS_JPEG = {".heic", ".heif", ".hif", ".mpo", ".pgm", ".ppm"}


class Names(NamedTuple):
    relative: str
    """The source's path from the common parent."""
    picture: str
    """The annotated copy."""
    stem: str
    """For files of labels; a video's is a folder, with a file per frame."""

    @property
    def unfinished(self) -> str:
        """A video that was stopped early."""
        return f"{self.picture}.partial.mp4"


def name_outputs(sources: Sequence[Source]) -> dict[str, Names]:
    """Names by each source's location, such that no output replaces another's."""
    usable = {source.location: source for source in sources if not source.error}
    relatives = _relative_paths(list(usable.values()))
    split = [
        (path, "") if source.kind == "stream" else posixpath.splitext(path)
        for path, source in zip(relatives, usable.values(), strict=True)
    ]
    endings = [_picture_suffix(s, suffix) for s, (_, suffix) in zip(usable.values(), split, strict=True)]
    folders = {parent for path in set(map(posixpath.dirname, relatives)) for parent in _ancestors(path)}
    pictures = _distinct(
        [stem + ending for (stem, _), ending in zip(split, endings, strict=True)],
        [
            path if path.endswith(ending) else path + ending
            for path, ending in zip(relatives, endings, strict=True)
        ],
        folders,
    )
    # A video's folder of labels must not be that of photos, such as frames taken from it.
    stems = _distinct(
        [
            path if source.kind != "photo" and stem in folders else stem
            for source, path, (stem, _) in zip(usable.values(), relatives, split, strict=True)
        ],
        relatives,
    )
    return dict(zip(usable, map(Names, relatives, pictures, stems), strict=True))


def as_file_name(text: str) -> str:
    """Any text, as one short part of a path that is legal everywhere."""
    return re.sub(r"\W+", "-", text).strip("-").encode()[:80].decode(errors="ignore")


def _relative_paths(sources: Sequence[Source]) -> list[str]:
    try:
        parent = os.path.join(os.path.commonpath({source.folder for source in sources if source.folder}), "")
    except ValueError:  # only streams, or several drives
        parent = ""
    # A recording cannot be made again, so a later one must not take its name.
    now = time.strftime("%Y%m%d-%H%M%S")
    return [
        f"{as_file_name(source.name.split('://')[-1])}-{now}"
        if source.kind == "stream"
        else (source.location[len(parent) :] if parent else source.location.replace(":", "", 1))
        .replace(os.sep, "/")
        .lstrip("/")
        for source in sources
    ]


def _picture_suffix(source: Source, suffix: str) -> str:
    if source.kind != "photo":
        return suffix if suffix.lower() == ".mp4" else ".mp4"
    return suffix if suffix.lower() in PHOTO_SUFFIXES and suffix.lower() not in _WRITTEN_AS_JPEG else ".jpg"


def _ancestors(path: str) -> Iterable[str]:
    while path:
        yield path
        path = posixpath.dirname(path)


def _distinct(short: Sequence[str], long: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """The short name where it is unique, even on a disk that ignores case; else the long one, or a number."""
    taken = set(reserved)
    uses = Counter(name.casefold() for name in [*short, *taken])
    chosen = [name if uses[name.casefold()] == 1 else other for name, other in zip(short, long, strict=True)]
    wanted = set(chosen)
    for index, name in enumerate(chosen):
        stem, suffix = posixpath.splitext(name) if name in taken else ("", "")
        number = 1
        while name in taken or (number > 1 and name in wanted):
            number += 1
            name = f"{stem}-{number}{suffix}"
        taken.add(name)
        chosen[index] = name
    return chosen
