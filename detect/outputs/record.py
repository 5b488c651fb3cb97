"""An output folder's one record: what was found in each source, and which files were written for it.

Files change only through `moves`, which are committed together with the rows that describe them and carried out
afterwards. Whoever writes next first carries out any that a killed run left, so record and files cannot part.
"""

import errno
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from detect.errors import InputError
from detect.outputs.drafts import NOT_OURS, Draft, Stamp, discard, read_chunks
from detect.outputs.names import Names
from detect.outputs.result import Result

NAME = ".detect.sqlite"
VERSION = 1
WAIT_SECONDS = 600
"""For another run to finish writing."""
_PAGE = 500
_SCHEMA = """
CREATE TABLE runs (id INTEGER PRIMARY KEY, drafts TEXT, settings TEXT, formats TEXT);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, name TEXT, location TEXT, run INTEGER, relative TEXT, picture TEXT, stem TEXT,
    is_photo INTEGER, from_folder TEXT, size INTEGER, changed INTEGER, checksum INTEGER, captured TEXT, conf REAL,
    formats TEXT, is_finished INTEGER, folded_stem TEXT, file_name TEXT);
CREATE INDEX by_location ON sources (location);
CREATE INDEX by_stem ON sources (folded_stem);
CREATE INDEX by_content ON sources (file_name, size, checksum);
CREATE TABLE frames (source INTEGER, frame INTEGER, result TEXT, features BLOB, PRIMARY KEY (source, frame));
CREATE TABLE files (
    name TEXT PRIMARY KEY, source INTEGER, format TEXT, size INTEGER, changed INTEGER, checksum INTEGER
) WITHOUT ROWID;
CREATE INDEX by_source ON files (source);
CREATE TABLE moves (token TEXT, moves TEXT);
CREATE TABLE coverage (name TEXT PRIMARY KEY, checksum INTEGER, last_source INTEGER, marks TEXT)
"""
_TRIGGERS = [
    f"CREATE TRIGGER {table}_{change} AFTER {change} ON {table} "
    f"BEGIN DELETE FROM coverage WHERE last_source >= {id}; END"
    for table, column in (("sources", "id"), ("frames", "source"), ("files", "source"))
    for change, id in (("INSERT", f"NEW.{column}"), ("UPDATE", f"OLD.{column}"), ("DELETE", f"OLD.{column}"))
]
"""Any change to a source that a table covers has that table written anew."""


class Entry(NamedTuple):
    """A source, as it was when last run."""

    id: int | None
    name: str
    location: str | None
    """None for what cannot be read again, such as a camera."""
    run: int
    relative: str
    picture: str
    stem: str
    is_photo: bool
    from_folder: str | None = None
    """The way to it from the output folder, which is the same in a copy of both."""
    size: int = 0
    changed: int = 0
    checksum: int | None = None
    captured: str | None = None
    conf: float | None = None
    """A threshold above its run's. The boxes below it stay in the record, but are in no output."""
    formats: str = "{}"
    """In JSON, each format that it was saved in, with the options that shaped it."""
    is_finished: bool = False

    @property
    def names(self) -> Names:
        return Names(self.relative, self.picture, self.stem)

    @property
    def stamp(self) -> tuple[int, int]:
        return self.size, self.changed


_COLUMNS = ", ".join(Entry._fields)
_SAVE = f"REPLACE INTO sources ({_COLUMNS}, folded_stem, file_name) VALUES ({'?, ' * len(Entry._fields)}?, ?)"


class File(NamedTuple):
    name: str
    source: int | None
    """None for a file of the whole folder, such as a table."""
    format: str
    stamp: Stamp


class Run(NamedTuple):
    drafts: str
    settings: dict[str, Any]
    formats: list[str]


def differences(then: dict[str, Any], now: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Between two runs' settings. One that an earlier release did not have was off."""
    pairs = {name: (then.get(name), value) for name, value in now.items()}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and (name in then or pair[1])}


class Record:
    """Change it only within a `transaction`. Names are relative to the folder, with forward slashes."""

    def __init__(self, folder: str, is_durable: bool = True) -> None:
        self.folder = folder
        self.kept: dict[str, None] = {}
        """The files that were not replaced, being someone else's."""
        self.refused: dict[str, str] = {}
        """The names that the disk would not take, and why."""
        self.is_settled = True
        """False while a committed move has not been carried out."""
        self._moves: dict[str, list[Any]] = {}
        """For each name: its draft or None, the stamp of what may be replaced or None, and whether to append."""
        self._carried_out = ""
        with self._reporting():
            self._database = sqlite3.connect(
                self.path(NAME), timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self.query(f"PRAGMA synchronous = {'NORMAL' if is_durable else 'OFF'}")
            version = self.query("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            self.close()
            raise InputError(f"{folder} is from a later release of detect. Choose another output folder.")

    def path(self, name: str) -> str:
        return f"{self.folder}{os.sep}{name}"

    def close(self) -> None:
        self._database.close()

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(sql, values)
        except UnicodeEncodeError:  # a file's name need not be Unicode
            return self._database.execute(sql, [*map(_bindable, values)])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Other runs wait for it. The files have been moved when it ends."""
        with self._locked():
            self.query("DELETE FROM moves")
            self._moves.clear()
            yield
            token = os.urandom(8).hex()
            if self._moves:
                self.query("INSERT INTO moves VALUES (?, ?)", token, json.dumps(self._moves))
            self.query("COMMIT")
        if self._moves:
            self.is_settled = False
            with self._locked():
                self.is_settled = True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._reporting():
            self.query("BEGIN IMMEDIATE")
            try:
                if not self.query("PRAGMA user_version").fetchone()[0]:
                    for statement in [*_SCHEMA.split(";"), *_TRIGGERS, f"PRAGMA user_version = {VERSION}"]:
                        self.query(statement)
                self._carry_out_moves()
                yield
            finally:
                self._database.rollback()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
            raise OSError(code, str(error), self.path(NAME)) from None
        except sqlite3.DatabaseError as error:
            advice = "Choose another output folder."
            raise InputError(f"{self.path(NAME)} is damaged ({error}). {advice}") from None

    # Runs and sources

    def add_run(self, run: Run) -> int:
        values = run.drafts, json.dumps(run.settings), json.dumps(run.formats)
        return self.query("INSERT INTO runs VALUES (NULL, ?, ?, ?)", *values).lastrowid or 0

    def runs(self, where: str, *values: object) -> dict[int, Run]:
        return {
            id: Run(drafts, json.loads(settings), json.loads(formats))
            for id, drafts, settings, formats in self.query(f"SELECT * FROM runs WHERE {where}", *values)
        }

    def entries(self, where: str = "TRUE", *values: object) -> Iterator[Entry]:
        for row in self.query(f"SELECT {_COLUMNS} FROM sources WHERE {where}", *values):
            if bytes in map(type, row):
                row = [os.fsdecode(value) if isinstance(value, bytes) else value for value in row]
            yield Entry._make(row)

    def entry(self, location: str) -> Entry | None:
        return next(self.entries("location = ? LIMIT 1", location), None)

    def has_stem(self, stem: str) -> bool:
        return bool(self.query("SELECT 1 FROM sources WHERE folded_stem = ?", stem.casefold()).fetchone())

    def save(self, entry: Entry) -> Entry:
        """A new one comes back with its id."""
        file_name = (entry.location or "").rpartition(os.sep)[2]
        id = self.query(_SAVE, *entry, entry.stem.casefold(), file_name).lastrowid
        return Entry(id, *entry[1:])

    # What was found

    def add_frame(self, source: int | None, result: Result) -> None:
        features = result.detections.features
        data = None if features is None else features.astype("<f4").tobytes()
        self.query("REPLACE INTO frames VALUES (?, ?, ?, ?)", source, result.frame, result.recorded, data)

    def copy_frames(self, source: int | None, target: int | None) -> None:
        sql = "INSERT INTO frames SELECT ?, frame, result, features FROM frames WHERE source = ?"
        self.query(sql, target, source)

    def remove_frames(self, entry: Entry) -> None:
        self.query("DELETE FROM frames WHERE source = ?", entry.id)

    def frames(self, entry: Entry, with_features: bool = False) -> Iterator[dict[str, Any]]:
        """Each photo or frame, as `--json` prints it but for its source. No lock is held between them."""
        columns = "frame, result, features" if with_features else "frame, result, NULL"
        sql = f"SELECT {columns} FROM frames WHERE source = ? AND frame > ? ORDER BY frame LIMIT {_PAGE}"
        number = -1
        while True:
            page = self.query(sql, entry.id, number).fetchall()
            for _, text, features in page:
                yield _frame(text, features, entry.conf)
            if len(page) < _PAGE:
                return
            number = page[-1][0]

    def results(self, entry: Entry, classes: Sequence[str]) -> Iterator[Result]:
        for frame in self.frames(entry, with_features=True):
            yield Result.from_json(frame | {"source": entry.name, "captured": entry.captured}, classes)

    # Files

    def files(self, source: int | None) -> list[File]:
        return [_file(*row) for row in self.query("SELECT * FROM files WHERE source IS ?", source)]

    def file(self, name: str) -> File | None:
        row = self.query("SELECT * FROM files WHERE name = ?", name).fetchone()
        return _file(*row) if row else None

    def has_written(self, name: str) -> bool:
        with self._reporting():
            file = self.file(name) if self.query("PRAGMA user_version").fetchone()[0] else None
        return file is not None and file.stamp != NOT_OURS

    def is_free(self, name: str) -> bool:
        """Whether it will be, once this transaction's files are removed."""
        return not self.file(name) and (not os.path.lexists(self.path(name)) or self._removes(name))

    def _removes(self, name: str) -> bool:
        stamp = self._moves[name][1] if name in self._moves else None
        return stamp is not None and stamp.matches(self.path(name))

    def claim(self, file: File) -> bool:
        """Lists a file, unless its name is taken."""
        sql = "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?)"
        return bool(self.query(sql, file.name, file.source, file.format, *file.stamp).rowcount)

    def put(self, name: str, source: int | None, draft: Draft) -> None:
        """Gives a draft its name. To replace a file, `remove` that first."""
        if self.claim(File(name, source, draft.format, draft.stamp)):
            self._moves.setdefault(name, [None, None, False])[0] = draft.name
        else:
            self.kept[name] = None

    def remove(self, file: File) -> None:
        """The file itself stays if it has been edited."""
        self.query("DELETE FROM files WHERE name = ?", file.name)
        self._moves.setdefault(file.name, [None, file.stamp, False])[0] = None

    def append(self, file: File, draft: Draft, checksum: int) -> None:
        """`checksum` is that of the two together."""
        stamp = Stamp(file.stamp.size + draft.stamp.size, draft.stamp.changed, checksum)
        self.remove(file)
        self.put(file.name, file.source, draft._replace(stamp=stamp))
        self._moves[file.name][2] = True

    def cover(self, draft: Draft, marks: Sequence[int] = ()) -> None:
        """Notes that a table holds every source so far. `marks` are its own, for extending it."""
        sql = "REPLACE INTO coverage VALUES (?, ?, (SELECT ifnull(max(id), 0) FROM sources), ?)"
        self.query(sql, draft.pattern, draft.stamp.checksum, json.dumps(marks))

    def coverage(self, name: str) -> tuple[int, list[int]] | None:
        """The last source in a table and its marks, if neither the file nor those sources have changed since."""
        if (file := self.file(name)) is None or not file.stamp.matches(self.path(name)):
            return None
        sql = "SELECT last_source, marks FROM coverage WHERE name = ? AND checksum = ?"
        row = self.query(sql, name, file.stamp.checksum).fetchone()
        return row and (row[0], json.loads(row[1]))

    def _carry_out_moves(self) -> None:
        """Doing so twice does no harm, since a draft that has been moved is gone."""
        row = self.query("SELECT * FROM moves WHERE token != ?", self._carried_out).fetchone()
        if row is None:
            return
        emptied = set()
        for name, (draft, stamp, appends) in json.loads(row[1]).items():
            path = self.path(name)
            is_ours = stamp is not None and Stamp(*stamp).matches(path)
            if draft is None:
                if is_ours:
                    os.unlink(path)
                    emptied.add(os.path.dirname(name))
            elif appends and is_ours:
                _append(self.path(draft), path)
            elif is_ours or not (appends or os.path.lexists(path)):
                self._rename(self.path(draft), name)
            elif os.path.lexists(self.path(draft)):
                self.kept[name] = None
                discard(self.path(draft))
        for folder in sorted(emptied, reverse=True):
            with suppress(OSError):
                while folder:
                    os.rmdir(self.path(folder))
                    folder = os.path.dirname(folder)
        self._carried_out = row[0]

    def _rename(self, draft: str, name: str) -> None:
        try:
            try:
                os.replace(draft, self.path(name))
            except FileNotFoundError:
                if os.path.lexists(draft):
                    os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
                    os.replace(draft, self.path(name))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.refused[name] = error.strerror or ""  # such as a name too long, which must not stop the rest


def _append(draft: str, path: str) -> None:
    """All or nothing, on a full disk too. The file takes the draft's time, which is in its stamp."""
    if not os.path.exists(draft):
        return
    before, added = os.stat(path), os.stat(draft)
    try:
        with open(path, "ab") as file:
            file.writelines(read_chunks(draft))
    except OSError:
        os.truncate(path, before.st_size)
        raise
    os.utime(path, ns=(added.st_atime_ns, added.st_mtime_ns))
    os.unlink(draft)


def _frame(text: str, features: bytes | None, conf: float | None) -> dict[str, Any]:
    frame: dict[str, Any] = json.loads(text)
    boxes = frame["detections"]
    if features:
        for box, vector in zip(boxes, np.frombuffer(features, "<f4").reshape(len(boxes), -1), strict=True):
            box["features"] = vector
    if conf is not None:
        frame["detections"] = [box for box in boxes if box["confidence"] > conf]
        if len(frame["detections"]) < len(boxes):
            frame.pop("truncated", None)
    return frame


def _file(name: str | bytes, source: int | None, format: str, *stamp: int) -> File:
    return File(os.fsdecode(name), source, format, Stamp(*stamp))


def _bindable(value: object) -> object:
    if isinstance(value, str) and any("\ud800" <= letter <= "\udfff" for letter in value):
        return os.fsencode(value)
    return value
