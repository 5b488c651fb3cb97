"""What each source's outputs are called: the inputs' tree, mirrored from their common parent folder."""

import os
import posixpath
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from detect.media.sources import PHOTO_SUFFIXES, Source, url_suffix

_WRITTEN_AS_JPEG = {".heic", ".heif", ".hif", ".mpo", ".pgm", ".ppm"}
_IMAGES_FOLDER = re.compile(r"(?:^|(?<=/))images(?=/)")


class Names(NamedTuple):
    relative: str
    """The source's path from the common parent."""
    picture: str
    """The annotated copy."""
    stem: str
    """For files of labels; a video's is a folder, with a file per frame."""

    def fill(self, pattern: str) -> str:
        return pattern.format(relative=self.relative, picture=self.picture, stem=self.stem)


class Mirror(NamedTuple):
    parent: str
    """The inputs' common folder, with its last separator."""
    started: str
    """Goes into the name of what comes from a camera or an address, since that cannot be made again."""

    @classmethod
    def of(cls, folders: Iterable[str]) -> "Mirror":
        try:
            parent = os.path.join(os.path.commonpath(set(filter(None, folders))), "")
        except ValueError:  # no files, or several drives
            parent = ""
        return cls(parent, time.strftime("%Y%m%d-%H%M%S"))

    def relative(self, source: Source) -> str:
        if source.is_remote:
            return f"{as_file_name(source.name.split('://')[-1])}-{self.started}{picture_suffix(source)}"
        is_below = self.parent and source.location.startswith(self.parent)
        start = len(self.parent) if is_below else len(source.folder)
        return source.location[start:].replace(os.sep, "/").lstrip("/")


class Namer:
    """Proposes names. The output folder takes the first that are free, and a source keeps them from then on."""

    def __init__(self, sources: Sequence[Source], mirror: Mirror, is_data_set: bool) -> None:
        self._mirror, self._is_data_set = mirror, is_data_set
        self._folders: set[str] = set()
        pictures: Counter[int] = Counter()  # hashes, since there may be millions
        stems: Counter[int] = Counter()
        for source in {one.location: one for one in sources if not one.error}.values():
            stem = posixpath.splitext(mirror.relative(source))[0]
            stems[hash(stem.casefold())] += 1
            pictures[hash((stem + picture_suffix(source)).casefold())] += 1
            while (stem := stem.rpartition("/")[0]) and stem not in self._folders:
                self._folders.add(stem)
        self._shared_pictures = {key for key, uses in pictures.items() if uses > 1}
        self._shared_stems = {key for key, uses in stems.items() if uses > 1}

    def proposals(self, source: Source) -> Iterator[Names]:
        """The mirrored names, then those in a folder named after the inputs' own, and then with a number."""
        names = self._mirrored(source)
        yield names
        if source.folder:
            parent = os.path.basename(source.location[: -len(names.relative)].rstrip(os.sep)).lstrip(".")
            if parent:
                names = self._for_data_set(Names(*(f"{parent}/{name}" for name in names)))
                yield names
        for number in count(2):
            stem = f"{names.stem}-{number}"
            yield Names(numbered(names.relative, number), numbered(names.picture, number), stem)

    def _mirrored(self, source: Source) -> Names:
        """Names that two inputs would share, even on a disk that ignores case, keep their extensions."""
        relative, suffix = self._mirror.relative(source), picture_suffix(source)
        stem = posixpath.splitext(relative)[0]
        picture = stem + suffix
        if hash(picture.casefold()) in self._shared_pictures or picture in self._folders:
            picture = relative if relative.endswith(suffix) else relative + suffix
        # A video's folder of labels must not be that of photos, such as frames taken from it.
        if hash(stem.casefold()) in self._shared_stems or (source.kind != "photo" and stem in self._folders):
            stem = relative
        return self._for_data_set(Names(relative, picture, stem))

    def _for_data_set(self, names: Names) -> Names:
        """YOLO tools find a photo's labels by changing the last `images` in its path, so that must be ours."""
        if "images/" not in names.stem:
            return names
        picture = _IMAGES_FOLDER.sub("images_", names.picture) if self._is_data_set else names.picture
        return Names(names.relative, picture, _IMAGES_FOLDER.sub("images_", names.stem))


def numbered(name: str, number: int) -> str:
    stem, suffix = posixpath.splitext(name)
    return f"{stem}-{number}{suffix}"


def as_file_name(text: str) -> str:
    """Any text, as one short part of a path that is legal everywhere."""
    return re.sub(r"\W+", "-", text).strip("-").encode()[:80].decode(errors="ignore")


def picture_suffix(source: Source) -> str:
    """That of the annotated copy."""
    suffix = url_suffix(source.location) if source.is_remote else os.path.splitext(source.location)[1]
    if source.kind != "photo":
        return suffix if suffix.lower() == ".mp4" else ".mp4"
    return suffix if suffix.lower() in PHOTO_SUFFIXES and suffix.lower() not in _WRITTEN_AS_JPEG else ".jpg"
