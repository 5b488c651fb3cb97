"""An output folder, which many runs may fill, one after another or at once.

A run replaces the outputs of its own sources and nothing else. It never destroys a file that a person put there or
edited, its tables cover every source, and class numbers keep their meaning; or else it does not start.
"""

import json
import os
import shutil
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from detect.errors import InputError
from detect.media.sources import Source
from detect.outputs import labels, migration, record
from detect.outputs.drafts import DRAFTS, Draft, Drafts, discard
from detect.outputs.names import Names
from detect.outputs.record import Entry, Record, Run
from detect.outputs.saver import IMAGES, is_read_by_all
from detect.outputs.tables import CSV, TABLES, Contents, image_name

_FEW_PHOTOS = 20
"""A run of no more is not made to wait for the disk."""
_ELSEWHERE = "Choose another output folder with -o"


class Folder:
    """One run's hold on an output folder. Plan within `starting`, fill it through a `Store`, then `write_tables`."""

    def __init__(self, drafts: Drafts, sources: Sequence[Source], save: Collection[str]) -> None:
        self.path, self._drafts, self._sources, self._save = drafts.folder, drafts, sources, set(save)
        os.makedirs(self.path, exist_ok=True)
        is_long = len(sources) > _FEW_PHOTOS or any(source.kind != "photo" for source in sources)
        self.record = Record(self.path, is_durable=is_long)
        self.outdated = 0
        """How many files of other formats were removed, since they showed a source's earlier results."""
        self._lock: sqlite3.Connection | None = None
        self._runs: dict[int, Run] = {}

    def close(self) -> None:
        self.record.close()
        if self._lock:
            self._lock.close()
            if self.record.is_settled:
                shutil.rmtree(self.record.path(self._drafts.name), ignore_errors=True)
        if not os.path.getsize(self.record.path(record.NAME)):  # the run was refused
            discard(self.record.path(record.NAME))

    # Starting

    @contextmanager
    def starting(
        self, settings: dict[str, Any], classes: Sequence[str], resumed: Iterable[Names] | None
    ) -> Iterator[None]:
        """An error within leaves the folder as it was. A run that resumes gives the names that it would choose."""
        self.settings: dict[str, Any] = json.loads(json.dumps(settings | {"names": list(classes)}))
        self._classes = classes
        with self.record.transaction():
            migration.migrate(self.record, resumed or ())
            others = self._other_runs()
            if resumed is None and not others:
                self._forget_if_emptied()
            self._lock = _lock_drafts(self.record.path(self._drafts.name))
            run = Run(self._drafts.name, self.settings, sorted(self._save))
            self.run_id = self.record.add_run(run)
            self.was_empty = not self.record.query("SELECT 1 FROM sources").fetchone()
            yield
            self._check_tables()
            self._check_classes(others)
            if self._save & labels.YOLO_FOLDERS.keys():
                self._write_class_lists()

    def run(self, id: int) -> Run:
        if id not in self._runs:
            self._runs |= self.record.runs("id = ?", id)
        return self._runs[id]

    def _other_runs(self) -> list[Run]:
        """Those that are under way. The drafts of the rest are cleared away."""
        runs: list[Run] = []
        for name in (name for name in os.listdir(self.path) if name.startswith(DRAFTS)):
            try:
                _lock_drafts(self.record.path(name)).close()
            except sqlite3.OperationalError:
                runs += self.record.runs("drafts = ?", name).values()
            else:
                shutil.rmtree(self.record.path(name), ignore_errors=True)
        return runs

    def _forget_if_emptied(self) -> None:
        """`rm -r detections/*` leaves the hidden record, but means a fresh start."""
        had_files = self.record.query("SELECT 1 FROM files").fetchone()
        with os.scandir(self.path) as inside:
            if had_files and all(one.name.startswith(".") for one in inside):
                for table in ("files", "frames", "sources"):
                    self.record.query(f"DELETE FROM {table}")

    def _is_replaceable(self, name: str) -> bool:
        """Whether nothing has this name, or else a file of the whole folder that is as detect wrote it."""
        file, path = self.record.file(name), self.record.path(name)
        if file and file.source is not None:
            return False
        return not os.path.lexists(path) or (file is not None and file.stamp.matches(path))

    def _tables(self) -> list[str]:
        """The formats that are asked for, and those that the folder has and so must be kept up to date."""
        present = {
            file.format for file in self.record.files(None) if file.stamp.matches(self.record.path(file.name))
        }
        return [format for format in TABLES if format in self._save | present]

    def _check_tables(self) -> None:
        for format in sorted(self._save & TABLES.keys()):
            for name in TABLES[format].names:
                if not self._is_replaceable(name):
                    path = self.record.path(name)
                    cause = "has been edited, or holds what this run could not make again"
                    raise InputError(f"{path} {cause}. {_ELSEWHERE}, or move that file away.")

    def _check_classes(self, others: Iterable[Run]) -> None:
        """Results that cannot share a table with this run's are dropped if it makes them again."""
        formats = {format for format in self._tables() if TABLES[format].numbers_classes}
        has_labels = bool(self._save & labels.YOLO_FOLDERS.keys())
        for run in others:
            theirs = {format for format in TABLES.keys() & run.formats if TABLES[format].numbers_classes}
            shares_files = formats or theirs or (has_labels and labels.YOLO_FOLDERS.keys() & run.formats)
            if shares_files and self._clashes(run, formats | theirs):
                raise InputError(f"A run with another model is writing to {self.path}. {_ELSEWHERE}.")
        changes_list = has_labels and self._changes_class_list()
        if not formats and not changes_list:
            return
        runs = self.record.runs("id IN (SELECT run FROM sources)")
        clashing = [id for id, run in runs.items() if self._clashes(run, formats)]
        locations = {source.location for source in self._sources} if clashing else set()
        for entry in list(
            self.record.entries("run IN (SELECT value FROM json_each(?))", json.dumps(clashing))
        ):
            if entry.location in locations:
                self._forget(entry)
            elif formats and any(self.record.frames(entry)):
                raise InputError(
                    f"{self.path} holds another model's results, such as for {entry.name}, and --save "
                    f"{min(formats)} cannot mix the two. {_ELSEWHERE}, or use the earlier model."
                )
        if changes_list and (name := self._label_left()):
            raise InputError(
                f"{self.record.path(name)} numbers other classes than this model's, and would change its meaning. "
                f"{_ELSEWHERE}, or use the earlier model."
            )

    def _clashes(self, run: Run, formats: Collection[str]) -> bool:
        if "features" in formats and run.settings.get("features"):
            return bool(run.settings.get("model") != self.settings.get("model")) or self._clashes(run, ())
        return bool(run.settings["names"] != self.settings["names"])

    def _forget(self, entry: Entry) -> None:
        """All but its names, which are the source's for good."""
        for file in self.record.files(entry.id):
            self.record.remove(file)
        self.record.remove_frames(entry)
        self.record.save(entry._replace(run=self.run_id, conf=None, formats="{}", is_finished=False))

    def _changes_class_list(self) -> bool:
        file = self.record.file(labels.CLASS_LIST)
        content = labels.yolo_classes(self._classes)[labels.CLASS_LIST]
        return file is None or file.stamp.checksum != zlib.crc32(content)

    def _label_left(self) -> str | None:
        """A file that would stay, and that goes by the earlier list of classes."""
        for name in (labels.CLASS_LIST, labels.DESCRIPTION):
            if not self._is_replaceable(name):
                return name
        if not self.record.file(labels.CLASS_LIST):
            return None
        for top in labels.YOLO_FOLDERS.values():
            for folder, _, names in os.walk(self.record.path(top)):
                for path in (os.path.join(folder, name) for name in names if name.endswith(".txt")):
                    name = os.path.relpath(path, self.path).replace(os.sep, "/")
                    if not self.record.is_free(name):
                        return name
        return None

    def _write_class_lists(self) -> None:
        """Edited ones stay, since people add their own splits."""
        for name, data in labels.yolo_classes(self._classes).items():
            if self._is_replaceable(name):
                self._replace(self._drafts.write("classes", name, [data]))

    def _replace(self, draft: Draft) -> None:
        if (file := self.record.file(draft.pattern)) and file.source is None:
            self.record.remove(file)
        self.record.put(draft.pattern, None, draft)

    # Tables

    def write_tables(self) -> None:
        with self.record.transaction():
            for format in self._tables():
                self.write_table(format)

    def write_file(self, format: str, name: str, data: bytes) -> None:
        """One that tells of the latest run alone."""
        with self.record.transaction():
            self._replace(self._drafts.write(format, name, [data]))

    def write_table(self, format: str) -> None:
        if format in ("coco", "yolo") and not self.settings.get("blur"):
            self._link_clean_photos(is_for_all=format == "coco")
        drafts = list(TABLES[format].write(Contents(self.record, self._classes, self._drafts)))
        for file in self.record.files(None):
            if file.format == format:
                self.record.remove(file)
        for draft in drafts:
            self.record.put(draft.pattern, None, draft)

    def extend_csv(self, rows: Iterable[str] | None) -> None:
        """Keeps it up with a live source, whose rows cannot be made again. With None, it is written whole."""
        file = self.record.file(CSV)
        if file is None or rows is None:
            if "csv" in self._tables():
                self.write_table("csv")
        elif text := "".join(rows):
            data = text.encode()
            if file.stamp.matches(self.record.path(CSV)):
                draft = self._drafts.write("csv", CSV, [data])
                self.record.append(file, draft, zlib.crc32(data, file.stamp.checksum))

    def _link_clean_photos(self, is_for_all: bool) -> None:
        """For the sources of runs that made no data set: all of them, or those with YOLO labels."""
        lacking = "is_photo AND is_finished AND location NOT NULL AND NOT instr(formats, ?)"
        labelled = "" if is_for_all else json.dumps("yolo")
        for entry in list(
            self.record.entries(f"{lacking} AND instr(formats, ?)", json.dumps(IMAGES), labelled)
        ):
            path, name = entry.location or "", f"{IMAGES}/{image_name(entry)}"
            is_linkable = is_read_by_all(path) and not self.run(entry.run).settings.get("blur")
            if is_linkable and os.path.isfile(path) and self.record.is_free(name):
                self.record.put(name, entry.id, self._drafts.link(IMAGES, name, path))
                self.record.save(entry._replace(formats=json.dumps(json.loads(entry.formats) | {IMAGES: ""})))


def _lock_drafts(folder: str) -> sqlite3.Connection:
    """Marks a run as under way until it ends, however that is. SQLite's locks work on every system."""
    os.makedirs(folder, exist_ok=True)
    lock = sqlite3.connect(
        os.path.join(folder, "lock"), timeout=0, isolation_level=None, check_same_thread=False
    )
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error:
        lock.close()
        raise
    return lock


def has_record(path: str) -> bool:
    return os.path.exists(os.path.join(path, record.NAME)) or migration.has_old_record(path)


def without_outputs(sources: Iterable[Source], output: str) -> Iterator[Source]:
    """Leaves out what earlier runs wrote below the given folders. Asking for such a folder itself is fine."""
    opened: list[Record] = []

    @cache
    def holders(path: str, top: str) -> list[tuple[int, Record | set[str]]]:
        """The output folders that hold this one: where names in each start, and the list of its files."""
        if len(path) <= len(top) and not path == top == output:
            return []
        parent, start = os.path.dirname(path), len(os.path.join(path, ""))
        above = holders(parent, top) if parent != path else []
        if migration.has_old_record(path):
            return [*above, (start, migration.claimed(path))]
        if not has_record(path):
            return above
        opened.append(Record(path))
        return [*above, (start, opened[-1])]

    def was_written(source: Source) -> bool:
        for start, files in holders(os.path.dirname(source.location), source.folder):
            name = source.location[start:].replace(os.sep, "/")
            if files.has_written(name) if isinstance(files, Record) else migration.is_claimed(name, files):
                return True
        return False

    try:
        yield from (source for source in sources if not (source.found and was_written(source)))
    finally:
        for one in opened:
            one.close()
