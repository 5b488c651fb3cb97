"""Enters outcomes in an output folder's record, in batches, and gives their drafts their names."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import batched, count
from time import monotonic

from detect.media.sources import Source
from detect.outputs.drafts import NOT_OURS, Draft
from detect.outputs.folder import Folder
from detect.outputs.names import Namer, Names, numbered
from detect.outputs.record import Entry, File, differences
from detect.outputs.result import Outcome, Spool
from detect.outputs.saver import COPY, IMAGES, LINKED, PARTIAL, PARTIAL_PATTERN, Saver
from detect.outputs.tables import csv_rows

COMMIT_SECONDS = 0.2
"""The least time between commits. Each waits for the disk, so on a slow one they are further apart."""
_LONGEST_COMMIT_SECONDS = 2.0
_FRAMES_PER_COMMIT = 1000
_MOST_TWINS = 64


class Store:
    """With `from_record`, the outcomes repeat what is recorded, and only their files are new."""

    def __init__(self, folder: Folder, saver: Saver, namer: Namer, from_record: bool = False) -> None:
        self._folder, self._record = folder, folder.record
        self._saver, self._namer, self._from_record = saver, namer, from_record
        self.last_copy: str | None = None
        self._waiting: list[Outcome] = []
        self._videos: dict[str, Spool] = {}
        self._under_way: dict[str, Entry] = {}
        self._due = 0.0
        self._is_csv_current = False
        self._with_formats = cache(lambda formats: json.dumps(json.loads(formats) | saver.variants))
        self._way_to = cache(self._relative_to_folder)

    def close(self) -> None:
        for spool in self._videos.values():
            spool.close()

    @property
    def is_due(self) -> bool:
        return monotonic() >= self._due

    def add(self, outcome: Outcome) -> None:
        """A video's frames wait for its end, so that an earlier result is only ever replaced by a whole one."""
        location = outcome.source.location
        if outcome.source.kind == "photo" or outcome.is_live:
            self._waiting.append(outcome.without_pixels())
        elif outcome.is_frame:
            if location not in self._videos:
                self._videos[location] = Spool(self._record.path(self._saver.drafts.name))
            self._videos[location].add([outcome])
        elif frames := self._videos.pop(location, None):
            with closing(frames):
                self._add_video(frames, outcome)

    def _add_video(self, frames: Spool, end: Outcome) -> None:
        self.commit()
        if not end.is_last or end.result:
            with self._record.transaction():
                earlier = self._record.entry(end.source.location)
                if earlier and earlier.is_finished:
                    self._keep_beside(earlier, end)
                    return
        for outcomes in batched(frames.drain(), _FRAMES_PER_COMMIT):
            self.commit()
            self._waiting += [outcome._replace(checksum=end.checksum) for outcome in outcomes]
        self._waiting.append(end)

    def _keep_beside(self, earlier: Entry, end: Outcome) -> None:
        """Of a video that broke off, only the copy is added to an earlier result."""
        copies = [draft for draft in end.drafts if draft.format in (COPY, PARTIAL)]
        file = self._record.file(earlier.names.fill(PARTIAL_PATTERN))
        if copies and file and file.source == earlier.id:
            self._record.remove(file)
        self._put(earlier, [draft._replace(format=PARTIAL, pattern=PARTIAL_PATTERN) for draft in copies])

    def commit(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        began = monotonic()
        with self._record.transaction():
            rows = [self._store(outcome) for outcome in waiting]
            self._is_csv_current &= all(outcome.is_live for outcome in waiting)
            if any(outcome.is_live and outcome.is_frame for outcome in waiting):
                self._folder.extend_csv(rows if self._is_csv_current else None)
                self._is_csv_current = True
        ended = monotonic()
        self._due = ended + min(max(COMMIT_SECONDS, 5 * (ended - began)), _LONGEST_COMMIT_SECONDS)

    def _store(self, outcome: Outcome) -> str:
        """Gives a live frame's rows of the CSV."""
        location, result = outcome.source.location, outcome.result
        found = result if result and result.error is None else None
        entry = self._under_way.pop(location, None)
        if entry is None and found is None:
            return ""  # what an earlier run made of it stays
        is_finished = outcome.is_last and result is found
        if entry is None or is_finished:
            entry = entry or self._begin(outcome)
            if is_finished:
                entry = entry._replace(formats=self._with_formats(entry.formats), is_finished=True)
            entry = self._record.save(entry)
        if outcome.is_frame:
            self._under_way[location] = entry
        self._put(entry, outcome.drafts)
        if found and not self._from_record:
            self._record.add_frame(entry.id, found)
        return csv_rows(entry, found.as_json()) if found and outcome.is_live else ""

    def _put(self, entry: Entry, drafts: Iterable[Draft]) -> None:
        for draft in drafts:
            name = entry.names.fill(draft.pattern)
            if draft.name == name:  # a live recording
                self._record.claim(File(name, entry.id, draft.format, draft.stamp))
            elif draft.format == IMAGES and self._record.path(name) == entry.location:
                self._record.claim(File(name, entry.id, IMAGES, NOT_OURS))
            else:
                self._record.put(name, entry.id, draft)
            if draft.format == COPY:
                self.last_copy = name

    def _begin(self, outcome: Outcome) -> Entry:
        """The source's entry, cleared of what its new outputs replace or outdate."""
        source, settings = outcome.source, self._folder.settings
        captured = outcome.result.captured if outcome.result else None
        entry = None if source.is_remote else self._record.entry(source.location)
        if entry is None and not self._folder.was_empty and not source.is_remote:
            entry = next(
                (one for one in self.twins(source, outcome.checksum) if self.is_moved(one, source)), None
            )
        if entry is None:
            return self.new_entry(source, outcome.checksum, captured)
        entry = self.relocated(entry, source)
        earlier = self._folder.run(entry.run).settings
        if self._from_record:
            conf = None if settings.get("conf") == earlier.get("conf") else settings["conf"]
            return self._cleared(entry, source, is_unchanged=conf == entry.conf)._replace(conf=conf)
        is_same_file = outcome.checksum == entry.checksum if entry.checksum else source.stamp == entry.stamp
        is_same_run = not differences(earlier, settings) and entry.conf is None
        entry = self._cleared(entry, source, is_unchanged=entry.is_finished and is_same_file and is_same_run)
        self._record.remove_frames(entry)
        size, changed = source.stamp
        facts = {"size": size, "changed": changed, "checksum": outcome.checksum, "captured": captured}
        return entry._replace(run=self._folder.run_id, conf=None, is_finished=False, **facts)  # type: ignore[arg-type]

    def _cleared(self, entry: Entry, source: Source, is_unchanged: bool) -> Entry:
        """Files of other formats stay only if the results that they show do."""
        formats = json.loads(entry.formats) if is_unchanged else {}
        formats = {
            format: variant for format, variant in formats.items() if format not in self._saver.formats
        }
        for file in self._record.files(entry.id):
            if file.format not in formats:
                self._record.remove(file)
                self._folder.outdated += file.format not in self._saver.formats and file.format != PARTIAL
        picture, numbers = entry.picture, count(2)
        while self._saver.annotates(source) and not self._record.is_free(picture):
            picture = numbered(entry.picture, next(numbers))
        return entry._replace(picture=picture, formats=json.dumps(formats))

    # Which source is which

    def new_entry(self, source: Source, checksum: int | None, captured: str | None) -> Entry:
        names = next(names for names in self._namer.proposals(source) if self._are_free(names, source))
        location, way = (None, None) if source.is_remote else (source.location, self._from_folder(source))
        is_photo = source.kind == "photo"
        run = self._folder.run_id
        return Entry(
            None, source.name, location, run, *names, is_photo, way, *source.stamp, checksum, captured
        )

    def _are_free(self, names: Names, source: Source) -> bool:
        for pattern in self._saver.patterns(source):
            name = names.fill(pattern)
            is_the_source = pattern.startswith(IMAGES) and self._record.path(name) == source.location
            is_the_recording = (
                source.kind == "stream" and pattern == "{picture}" and not self._record.file(name)
            )
            if not (self._record.is_free(name) or is_the_source or is_the_recording):
                return False
        return not self._record.has_stem(names.stem)

    def twins(self, source: Source, checksum: int | None) -> Iterator[Entry]:
        """Earlier runs' sources with its file name and content. Migrated ones may be known only by path and time."""
        where = f"file_name = ? AND size = ? AND checksum IS ? AND run != ? LIMIT {_MOST_TWINS}"
        name, size, run = os.path.basename(source.location), source.stamp[0], self._folder.run_id
        if checksum is not None:
            yield from list(self._record.entries(where, name, size, checksum, run))
        for entry in list(self._record.entries(where, name, size, None, run)):
            tail = os.path.normpath(os.path.join(os.sep, entry.name))
            if (
                entry.stamp == source.stamp
                and source.location.endswith(tail)
                and self.is_moved(entry, source)
            ):
                yield entry

    def is_moved(self, twin: Entry, source: Source) -> bool:
        """Whether the source is that very one in a new place, and not a second one like it."""
        location = twin.location or ""
        if twin.from_folder == self._from_folder(source) or not os.path.lexists(location):
            return True
        return os.path.samefile(os.path.dirname(location), os.path.dirname(source.location))

    def relocated(self, entry: Entry, source: Source) -> Entry:
        """Links to its old place no longer count as saved."""
        if entry.location != source.location:
            formats = {key: value for key, value in json.loads(entry.formats).items() if key not in LINKED}
            entry = entry._replace(location=source.location, formats=json.dumps(formats))
        return entry._replace(name=source.name, from_folder=self._from_folder(source))

    def _from_folder(self, source: Source) -> str:
        folder, _, name = source.location.rpartition(os.sep)
        return f"{self._way_to(folder + os.sep)}/{name}"

    def _relative_to_folder(self, path: str) -> str:
        try:
            return os.path.relpath(path, self._folder.path).replace(os.sep, "/")
        except ValueError:  # another drive
            return path
