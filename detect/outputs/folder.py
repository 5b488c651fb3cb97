"""The output folder: files appear in it whole or not at all, and only detect's own are ever replaced."""

import json
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import count, filterfalse

from detect.media.sources import Source

CLAIMS = ".detect-files"
"""Lists what detect writes in the folder, before it does: a version, then one JSON string per line."""
CROPS = "crops"
"""Claimed as a whole, since its files' names depend on what is found."""
_STAMP = ".detect-stamp"
"""Result files are given this empty file's time of change. One that has another has been edited, as labels are
when people correct them, and is no longer detect's to replace."""
_EDITABLE = (".txt", ".xml", ".json", ".csv", ".yaml")
_DRAFT = ".detect-draft"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_PROCESS = os.urandom(6).hex()
_drafts = count()


class Folder:
    """Names are relative to the folder, with forward slashes."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)

    def __truediv__(self, name: str) -> str:
        return f"{self.path}{os.sep}{name}"

    def draft(self) -> str:
        """A new hidden path to write to, until `publish`."""
        return self / f".{_PROCESS}-{next(_drafts)}{_DRAFT}"

    def publish(self, draft: str, name: str) -> None:
        if name.endswith(_EDITABLE):
            os.utime(draft, (self._stamp, self._stamp))
        try:
            os.replace(draft, self / name)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self / name), exist_ok=True)
            os.replace(draft, self / name)

    def write(self, name: str, data: bytes) -> None:
        draft = self.draft()
        try:
            # Bare calls, since each one that open() adds is a wait for the interpreter's lock.
            file, rest = os.open(draft, _NEW_FILE, 0o666), memoryview(data)
            try:
                while rest:
                    rest = rest[os.write(file, rest) :]
            finally:
                os.close(file)
            self.publish(draft, name)
        except OSError as error:
            discard(draft)
            raise OSError(error.errno, error.strerror, self / name) from None

    def claimed(self) -> set[str]:
        names = set()
        with suppress(OSError), open(self / CLAIMS, "rb") as file:
            for line in file:
                if line.startswith(b'"'):
                    with suppress(ValueError):  # cut by a kill
                        names.add(json.loads(line))
        return names

    def obstacle(self, names: Iterable[str], sources: Iterable[Source]) -> str | None:
        """One of the names that is an input, or is taken by something that detect did not leave there."""
        taken = [name for name in names if os.path.lexists(self / name)]
        if not taken:
            return None
        claimed = self.claimed()
        inputs = {_identity(source.location) for source in sources if source.folder}

        def is_ours(name: str) -> bool:
            if name not in claimed or _identity(self / name) in inputs:
                return False
            # A video's labels are claimed by their folder.
            files = os.scandir(self / name) if os.path.isdir(self / name) else [self / name]
            paths = (path for path in map(os.fspath, files) if path.endswith(_EDITABLE))
            return all(os.lstat(path).st_mtime == self._stamp for path in paths)

        return next(filterfalse(is_ours, taken), None)

    @cached_property
    def _stamp(self) -> float:
        path = self / _STAMP
        if not os.path.exists(path):
            past = time.time() // 2 * 2 - 2  # even, which every file system can hold
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
            os.utime(path, (past, past))
        return os.stat(path).st_mtime

    @contextmanager
    def claiming(self, names: Collection[str]) -> Iterator[None]:
        """Records the names as detect's own, and clears away the drafts of runs that were killed."""
        os.makedirs(self.path, exist_ok=True)
        claimed = self.claimed()
        with open(self / CLAIMS, "ab") as file:
            lines = [json.dumps(name) for name in dict.fromkeys(names) if name not in claimed]
            if lines:
                file.write("\n".join(["" if file.tell() else '{"version": 1}', *lines, ""]).encode())
                file.flush()
            self._sweep(file.fileno())
            _ = self._stamp  # made before threads and workers could race to
            try:
                yield
            finally:
                self._sweep(file.fileno())

    def _sweep(self, claims: int) -> None:
        """Every run holds a shared lock, so one that gets it alone knows that no draft is in use."""
        if sys.platform == "win32":  # where a file in use cannot be removed
            self._discard_drafts()
            return
        import fcntl

        with suppress(OSError):
            fcntl.flock(claims, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._discard_drafts()
        with suppress(OSError):
            fcntl.flock(claims, fcntl.LOCK_SH)

    def _discard_drafts(self) -> None:
        for name in os.listdir(self.path):
            if name.endswith(_DRAFT):
                discard(self / name)


def discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _identity(path: str) -> tuple[int, int] | str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


def without_outputs(sources: Iterable[Source], output: str) -> Iterator[Source]:
    """Leaves out what earlier runs wrote below the given folders. Asking for such a folder itself is fine."""
    claimed = cache(lambda path: Folder(path).claimed())

    def was_written(source: Source) -> bool:
        path, name = os.path.split(source.location)
        while len(path) > len(source.folder) or path == source.folder == output:
            if name in claimed(path) or (name.startswith(f"{CROPS}/") and CROPS in claimed(path)):
                return True
            path, parent = os.path.split(path)
            if not parent:
                break
            name = f"{parent}/{name}"
        return False

    return (source for source in sources if not (source.found and was_written(source)))
