"""Files are written as hidden drafts, by any thread or machine, and the output folder then gives them their names."""

import os
import stat
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

DRAFTS = ".detect-drafts-"
"""Starts the name of a run's folder of drafts."""
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_LINK_SIZE = -1
_PROCESS = os.urandom(6).hex()
_numbers = count()


class Stamp(NamedTuple):
    """Tells a file as detect wrote it from one that has been edited or replaced."""

    size: int
    changed: int
    checksum: int

    @classmethod
    def of(cls, path: str) -> "Stamp":
        status = os.stat(path)
        return cls(status.st_size, status.st_mtime_ns, checksum(path))

    def matches(self, path: str) -> bool:
        """Copying a folder changes its files' times, so a file with another time is read."""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                return self == _link_stamp(os.readlink(path))
            if status.st_size != self.size:
                return False
            return status.st_mtime_ns == self.changed or checksum(path) == self.checksum
        except OSError:
            return False


NOT_OURS, EDITED = Stamp(-2, 0, 0), Stamp(-3, 0, 0)
"""These match no file. The first is for an input that serves as a data set's photo where it lies."""


class Draft(NamedTuple):
    format: str
    pattern: str
    """Its final name, with a place for one of the source's `Names`, as in `labels/{stem}.txt`."""
    name: str
    """Where it is now."""
    stamp: Stamp


@dataclass(frozen=True)
class Drafts:
    """One run's drafts. Names are relative to the output folder, with forward slashes."""

    folder: str
    name: str = field(default_factory=lambda: DRAFTS + os.urandom(6).hex())

    def path(self, name: str) -> str:
        return f"{self.folder}{os.sep}{name}"

    def new_name(self) -> str:
        return f"{self.name}/{_PROCESS}-{os.getpid()}-{next(_numbers)}"

    def write(self, format: str, pattern: str, chunks: Iterable[bytes]) -> Draft:
        name, crc = self.new_name(), 0
        try:
            # Bare calls, since each one that open() adds is a wait for the interpreter's lock.
            file = os.open(self.path(name), _NEW_FILE, 0o666)
            try:
                for chunk in chunks:
                    crc = zlib.crc32(chunk, crc)
                    rest = memoryview(chunk)
                    while rest:
                        rest = rest[os.write(file, rest) :]
                status = os.fstat(file)
            finally:
                os.close(file)
        except OSError as error:
            discard(self.path(name))
            raise OSError(error.errno, error.strerror, self.folder) from None
        return Draft(format, pattern, name, Stamp(status.st_size, status.st_mtime_ns, crc))

    def link(self, format: str, pattern: str, target: str) -> Draft:
        """A symbolic link, or a copy on a disk that holds none."""
        name = self.new_name()
        try:
            os.symlink(target, self.path(name))
        except OSError:
            return self.write(format, pattern, read_chunks(target))
        return Draft(format, pattern, name, _link_stamp(target))


def _link_stamp(target: str) -> Stamp:
    return Stamp(_LINK_SIZE, 0, zlib.crc32(os.fsencode(target.removeprefix("\\\\?\\"))))  # Windows adds that


def read_chunks(path: str) -> Iterable[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 20):
            yield chunk


def checksum(path: str) -> int:
    crc = 0
    for chunk in read_chunks(path):
        crc = zlib.crc32(chunk, crc)
    return crc


def discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
