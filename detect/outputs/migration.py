"""Takes over an output folder from release 0.1.0, which kept a list of its files and a journal of its latest run."""

import csv
import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from detect.errors import InputError
from detect.outputs import labels
from detect.outputs.drafts import EDITED, Stamp
from detect.outputs.names import Names, as_file_name
from detect.outputs.record import Entry, File, Record, Run
from detect.outputs.result import Result
from detect.outputs.saver import COPY, PARTIAL
from detect.outputs.tables import COCO, CSV, cell

CLAIMS = ".detect-files"
"""A version, then a JSON string per line: a file, a video's folder of labels, or all of `crops`."""
_JOURNAL = ".detect-run.jsonl"
"""The settings, then each source's results followed by `{"finished": [picture, stem, size, time] or null}`."""
_CLOCK = ".detect-stamp"
"""Text files were given this one's time, so that an edit would show."""
_TEXT = (".txt", ".xml", ".json", ".csv", ".yaml")
_FOLDERS = {"labels": "yolo", "labels-conf": "yolo-conf", "voc": "voc", "crops": "crops"}
_CROP = re.compile(r"\d+-(.*)\.jpg")
_NOBODY = 0
"""Owns the files of runs before the latest. Their sources are unknown, so they are never replaced."""
_IN_FLIGHT_NS = 60 * 10**9
"""How long after the journal's last line a broken run may still have written a file."""


def has_old_record(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, CLAIMS))


def claimed(folder: str) -> set[str]:
    names = set()
    with open(os.path.join(folder, CLAIMS), "rb") as file:
        for line in (line for line in file if line.startswith(b'"')):
            with suppress(ValueError):  # cut by a kill
                names.add(json.loads(line))
    return names


def is_claimed(name: str, claims: set[str]) -> bool:
    return name in claims or (name.startswith("crops/") and "crops" in claims)


def migrate(record: Record, resumed: Iterable[Names]) -> None:
    """`resumed` names the outputs of a run that goes on from the journal's."""
    if not has_old_record(record.folder):
        return
    settings, finished = _read_journal(record.path(_JOURNAL))
    entries = _add_entries(record, settings, finished) if finished else []
    _Adoption(record, entries, settings, resumed).run()
    drafts = [name for name in os.listdir(record.folder) if name.endswith(".detect-draft")]
    for name in (CLAIMS, _JOURNAL, _CLOCK, *drafts):
        with suppress(FileNotFoundError):
            record.remove(File(name, None, "", Stamp.of(record.path(name))))


class _Finished(NamedTuple):
    picture: str
    stem: str
    size: int
    changed: int
    name: str
    is_photo: bool
    start: int
    """Where its lines are in the journal."""


def _read_journal(path: str) -> tuple[dict[str, Any], list[_Finished]]:
    if not os.path.exists(path):
        return {}, []
    latest: dict[str, _Finished] = {}
    try:
        with open(path, "rb") as file:
            settings, start, last = json.loads(file.readline())["settings"], file.tell(), {}
            for item in (json.loads(line) for line in file if line.endswith(b"\n")):
                if "finished" not in item:
                    last = item
                    continue
                if last and (key := item["finished"]):
                    latest[key[0]] = _Finished._make([*key, last["source"], "time" not in last, start])
                start, last = file.tell(), {}
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is damaged. Delete it, or choose another output folder.") from None
    return settings, list(latest.values())


def _add_entries(record: Record, settings: dict[str, Any], finished: list[_Finished]) -> list[Entry]:
    formats = [name for name in settings["save"] if name in _FOLDERS.values()] + [COPY] * settings["annotate"]
    shaping = {name: value for name, value in settings.items() if name not in ("save", "annotate")}
    run = record.add_run(Run("", shaping, settings["save"]))
    base, entries = _working_folder(record.folder, finished), []
    with open(record.path(_JOURNAL), "rb") as file:
        for one in finished:
            location, suffix = os.path.abspath(os.path.join(base, one.name)), os.path.splitext(one.name)[1]
            if record.entry(location) or record.has_stem(one.stem):  # both releases have written here
                continue
            relative = one.stem if one.stem.endswith(os.path.basename(one.name)) else one.stem + suffix
            entry = Entry(None, one.name, location, run, relative, one.picture, one.stem, one.is_photo)
            saved = json.dumps(dict.fromkeys(formats, ""))
            entry = entry._replace(size=one.size, changed=one.changed, formats=saved, is_finished=True)
            entries.append(record.save(entry))
            file.seek(one.start)
            while "finished" not in (item := json.loads(file.readline())):
                record.add_frame(entries[-1].id, Result.from_json(item, settings["names"]))
    return entries


def _working_folder(folder: str, finished: list[_Finished]) -> str:
    """The journal has paths as they were typed. If they lead nowhere, sources are later told by name and time."""

    def likeness(base: str) -> tuple[int, int]:
        same_times = same_sizes = 0
        for one in finished[:100]:
            with suppress(OSError):
                status = os.stat(os.path.join(base, one.name))
                same_sizes += status.st_size == one.size
                same_times += (status.st_size, status.st_mtime_ns) == (one.size, one.changed)
        return same_times, same_sizes

    return max(os.path.join(folder, ".unknown"), os.path.dirname(folder), os.getcwd(), key=likeness)


class _Adoption:
    """Lists each claimed file under its source."""

    def __init__(
        self, record: Record, entries: list[Entry], settings: dict[str, Any], resumed: Iterable[Names]
    ) -> None:
        self._record, self._entries = record, entries
        self._owners = {(COPY, entry.picture): index for index, entry in enumerate(entries)}
        self._owners |= {("", entry.stem): index for index, entry in enumerate(entries)}
        self._resumed = {key for names in resumed for key in ((COPY, names.picture), ("", names.stem))}
        self._crop_labels = set(map(as_file_name, settings.get("names", ())))
        self._clock, self._journal = (_status(record.path(name)) for name in (_CLOCK, _JOURNAL))

    def run(self) -> None:
        strays: list[tuple[str, str, bool]] = []
        began = self._journal.st_ctime_ns if self._journal else 0
        for name in self._claimed_files():
            if name in (CSV, COCO, labels.CLASS_LIST, labels.DESCRIPTION):
                self._adopt_table(name)
                continue
            format, keys = self._classify(name)
            index = next((self._owners[key] for key in keys if key in self._owners), None)
            if index is None:
                strays.append((name, format, any(key in self._resumed for key in keys)))
            elif self._adopt(name, format, index):
                began = min(began, os.stat(self._record.path(name)).st_ctime_ns)
        for name, format, is_resumed in strays:
            path = self._record.path(name)
            if is_resumed and os.stat(path).st_ctime_ns >= began and self._is_unedited(name, _IN_FLIGHT_NS):
                self._record.remove(File(name, None, format, Stamp.of(path)))
            else:
                self._record.claim(File(name, _NOBODY, format, EDITED))

    def _claimed_files(self) -> Iterator[str]:
        for claim in sorted(claimed(self._record.folder)):
            path = self._record.path(claim)
            inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
            for file in filter(os.path.isfile, inside if os.path.isdir(path) else [path]):
                name = claim + file[len(path) :].replace(os.sep, "/")
                if not self._record.file(name):
                    yield name

    def _classify(self, name: str) -> tuple[str, list[tuple[str, str]]]:
        """A file's format, and the names by which its source may be known."""
        top, _, rest = name.partition("/")
        folder, file_name = posixpath.split(rest)
        clip, _, last = folder.rpartition("/")
        if (COPY, name) in self._owners or top not in _FOLDERS:
            picture = name.removesuffix(".partial.mp4")
            return COPY if picture == name else PARTIAL, [(COPY, picture)]
        if top == "crops":
            match = _CROP.fullmatch(file_name)
            stems = [folder, clip] if last.isdigit() else [folder]
            return top, [("", stem) for stem in stems if match and match[1] in self._crop_labels]
        is_frame = re.fullmatch(r"\d{6,}\.\w+", file_name)
        stems = [posixpath.splitext(rest)[0], *([folder] if is_frame else [])]
        return _FOLDERS[top], [("", stem) for stem in stems]

    def _adopt(self, name: str, format: str, index: int) -> bool:
        """Whether the journal's run wrote it."""
        entry, is_unedited = self._entries[index], self._is_unedited(name)
        stamp = Stamp.of(self._record.path(name)) if is_unedited else EDITED
        self._record.claim(File(name, entry.id, format, stamp))
        formats = json.loads(entry.formats)
        if format not in formats:  # with options that are not known
            self._entries[index] = self._record.save(
                entry._replace(formats=json.dumps(formats | {format: "?"}))
            )
        return is_unedited and formats.get(format) == ""

    def _adopt_table(self, name: str) -> None:
        """One that covers more than the journal could not be made again, so it counts as a person's."""
        path = self._record.path(name)
        if not self._is_unedited(name):
            return
        with open(path, encoding="utf-8", newline="") as file:
            if name == CSV:
                known = {cell(entry.name) for entry in self._entries}
                format, is_covered = "csv", all(row["source"] in known for row in csv.DictReader(file))
            elif name == COCO:
                known = {entry.relative for entry in self._entries}
                format, is_covered = (
                    "coco",
                    all(one["file_name"] in known for one in json.load(file)["images"]),
                )
            else:
                format, is_covered = "classes", True
        if is_covered:
            self._record.claim(File(name, None, format, Stamp.of(path)))

    def _is_unedited(self, name: str, slack: int = 0) -> bool:
        changed = os.stat(self._record.path(name)).st_mtime_ns
        if name.endswith(_TEXT):
            return self._clock is not None and changed == self._clock.st_mtime_ns
        return self._journal is not None and changed <= self._journal.st_mtime_ns + slack


def _status(path: str) -> os.stat_result | None:
    return os.stat(path) if os.path.exists(path) else None
