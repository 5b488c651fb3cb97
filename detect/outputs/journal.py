"""The record of a run, from which `--resume` knows what is finished and what was found there.

JSON lines: the version and settings, then each source's results followed by `{"finished": key}`.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detect.errors import InputError
from detect.outputs.folder import Folder
from detect.outputs.result import Result

NAME = ".detect-run.jsonl"
VERSION = 1
_FINISHED = b'{"finished":'


class Key(NamedTuple):
    """A source's outputs, and the size and time of change of the file that they were made from."""

    picture: str
    stem: str
    size: int
    changed: int


class Journal:
    def __init__(self, folder: Folder, settings: dict[str, Any], resume: bool) -> None:
        self._folder = folder
        self._path = Path(folder / NAME)
        self._header = json.dumps({"version": VERSION, "settings": settings}).encode() + b"\n"
        self._latest: dict[str, tuple[Key, int]] = {}
        """For each output, what it was last made from, and where those lines start."""
        self._length = 0
        if resume and self._path.exists():
            self._read()

    def _read(self) -> None:
        with self._path.open("rb") as file:
            self._check(file.readline())
            self._length = file.tell()
            for line in file:
                if line.startswith(_FINISHED) and line.endswith(b"\n"):
                    if fields := self._parse(line)["finished"]:
                        key = Key(*fields)
                        self._latest[key.picture] = key, self._length
                    self._length = file.tell()

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            return dict(json.loads(line))
        except (ValueError, TypeError):
            raise InputError(f"cannot resume: {self._path} is damaged. Run again without --resume") from None

    def _check(self, header: bytes) -> None:
        stored = self._parse(header)
        if stored.get("version") != VERSION:
            raise InputError(f"cannot resume: {self._path} is from a later release of detect")
        then, now = stored["settings"], json.loads(self._header)["settings"]
        changes = [_change(key, then.get(key), value) for key, value in now.items() if then.get(key) != value]
        if changes:
            raise InputError(
                f"cannot resume with other settings: {'; '.join(changes)}. "
                "Use the earlier ones, or leave out --resume to start again"
            )

    def __enter__(self) -> "Journal":
        if not self._length:
            self._folder.write(NAME, self._header)
        self._file = self._path.open("ab")
        self._file.truncate(self._length or len(self._header))  # drops what a kill left unfinished
        return self

    def __exit__(self, *_: object) -> None:
        self._file.raw.close()  # unflushed lines belong to no finished source

    def __contains__(self, key: Key) -> bool:
        return key.picture in self._latest and self._latest[key.picture][0] == key

    def add(self, result: Result) -> None:
        self._file.write(json.dumps(result.as_json()).encode() + b"\n")

    def finish(self, key: Key | None) -> None:
        """Closes a source's lines. With no key it failed, and a resumed run tries it again."""
        self._file.write(_FINISHED + json.dumps(key).encode() + b"}\n")
        self._file.flush()

    def replay(self, key: Key, source: str, classes: Sequence[str]) -> Iterator[Result]:
        with self._path.open("rb") as file:
            file.seek(self._latest[key.picture][1])
            for line in file:
                if line.startswith(_FINISHED):
                    return
                yield Result.from_json(self._parse(line) | {"source": source}, classes)


def _change(key: str, then: object, now: object) -> str:
    return f"{key} was {then}, now {now}" if len(f"{then}{now}") < 80 else f"{key} differs"
