"""What `--resume` has left to do, by the output folder's record."""

import json
import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from detect.errors import InputError
from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.outputs.drafts import checksum
from detect.outputs.folder import Folder
from detect.outputs.record import Entry, differences
from detect.outputs.result import Outcome, Result
from detect.outputs.saver import Saver
from detect.outputs.store import Store
from detect.pipeline.reading import Reader, Reading
from detect.pipeline.stages import Detected
from detect.pipeline.writing import write

_LINKING_BOXES = ("track", "tile", "blur")
"""With these a weak box bears on the strong ones, so a higher threshold is more than a filter."""


@dataclass
class Plan:
    recorded: set[str] = field(default_factory=set)
    """The locations of the sources that need no model."""
    lacking: dict[frozenset[str], list[Source]] = field(default_factory=lambda: defaultdict(list))
    """Those of them that need new files, by the formats that they lack."""


def plan(sources: Iterable[Source], folder: Folder, store: Store, saver: Saver) -> Plan:
    result = Plan()
    serves = cache(lambda run: _serves(run, folder))
    for source in () if folder.was_empty else sources:
        if source.error or source.is_remote or source.location in result.recorded:
            continue
        entry = _finished_entry(source, folder, store)
        if entry is None or not serves(entry.run):
            continue
        lacking = _lacking(entry, folder, saver)
        if lacking is not None:
            is_hidden = source.kind != "photo" and saver.style.blur
            if is_hidden and replace(saver, formats=lacking).needs_pixels(source):
                continue  # what was blurred unseen is not in the record
            result.lacking[lacking].append(source)
        result.recorded.add(source.location)
    return result


def _finished_entry(source: Source, folder: Folder, store: Store) -> Entry | None:
    """The record of this file as it now is, wherever the file then was."""
    record = folder.record
    found = record.entry(source.location)
    if found and not found.is_finished:
        return None
    if found is None:
        known = "SELECT 1 FROM sources WHERE file_name = ? AND size = ?"
        if not record.query(known, os.path.basename(source.location), source.stamp[0]).fetchone():
            return None
        twins = [twin for twin in store.twins(source, _checksum(source)) if twin.is_finished]
        found = next((twin for twin in twins if store.is_moved(twin, source)), None)
        if found is None:
            return _copied(twins[0], source, folder, store) if twins else None
    elif found.stamp != source.stamp and not _has_content(source, found):
        return None
    entry = store.relocated(found, source)._replace(changed=source.stamp[1])
    return entry if entry == found else record.save(entry)


def _has_content(source: Source, entry: Entry) -> bool:
    return (
        entry.size == source.stamp[0] and entry.checksum is not None and entry.checksum == _checksum(source)
    )


def _checksum(source: Source) -> int | None:
    try:
        return checksum(source.location)
    except OSError:  # reading it will say why
        return None


def _copied(twin: Entry, source: Source, folder: Folder, store: Store) -> Entry | None:
    """A second file with the same content is a source of its own, with the first one's results."""
    if _differences(twin.run, folder):
        return None
    entry = store.new_entry(source, twin.checksum, twin.captured)
    entry = folder.record.save(entry._replace(run=twin.run, is_finished=True))
    folder.record.copy_frames(twin.id, entry.id)
    return entry


def _differences(run: int, folder: Folder) -> dict[str, tuple[Any, Any]]:
    """The settings that keep an earlier run's results from serving this one."""
    changed = differences(folder.run(run).settings, folder.settings)
    if "conf" in changed and not any(folder.settings.get(name) for name in _LINKING_BOXES):
        then, now = changed["conf"]
        if (now or 0) > (then or 0):
            del changed["conf"]
    if not folder.settings.get("features"):
        changed.pop("features", None)
    return changed


def _serves(run: int, folder: Folder) -> bool:
    """Other settings are an error, unless the run that is being resumed had set out to replace those results."""
    changed = _differences(run, folder)
    if changed.keys() <= {"features"}:
        return not changed
    later = folder.record.runs("id > ? AND id < ?", run, folder.run_id)
    if any(not _differences(id, folder) for id in later):
        return False
    changes = [
        f"{name} was {then}, now {now}" if len(f"{then}{now}") < 80 else f"{name} differs"
        for name, (then, now) in changed.items()
    ]
    advice = "Use the earlier ones, or leave out --resume to start again"
    raise InputError(f"cannot resume with other settings: {'; '.join(changes)}. {advice}")


def _lacking(entry: Entry, folder: Folder, saver: Saver) -> frozenset[str] | None:
    """The formats to write again, or None if all is as this run would leave it."""
    shown = folder.run(entry.run).settings.get("conf") if entry.conf is None else entry.conf
    if shown != folder.settings.get("conf"):
        return saver.formats
    saved = json.loads(entry.formats)
    lacking = {format for format, variant in saver.variants.items() if saved.get(format) != variant}
    for file in folder.record.files(entry.id):
        if file.format in saver.formats and not os.path.lexists(folder.record.path(file.name)):
            lacking.add(file.format)
    return frozenset(lacking) if lacking else None


def replay(source: Source, folder: Folder) -> Iterator[Outcome]:
    """A recorded source's outcomes, without files."""
    for result in _results(source, folder):
        yield Outcome(source, result, source.kind == "photo")
    if source.kind != "photo":
        yield Outcome(source, None, True)


def _results(source: Source, folder: Folder) -> Iterator[Result]:
    """At this run's threshold."""
    if entry := folder.record.entry(source.location):
        conf = folder.settings.get("conf")
        is_higher = conf != folder.run(entry.run).settings.get("conf")
        entry = entry._replace(name=source.name, conf=conf if is_higher else None)
        yield from folder.record.results(entry, folder.settings["names"])


def rewrite(sources: Sequence[Source], folder: Folder, saver: Saver, reading: Reading) -> Generator[Outcome]:
    """Recorded sources' outcomes, with new files. A source is read only if they need its pixels."""
    for source in (source for source in sources if not saver.needs_pixels(source)):
        if reading.stop.is_set():
            return
        for outcome in replay(source, folder):
            drafts = saver.save_without_pixels(source, outcome.result) if outcome.result else ()
            yield outcome._replace(drafts=list(drafts))
    with closing(iter(Reader(filter(saver.needs_pixels, sources), reading))) as frames:
        yield from write(_with_results(frames, folder), saver, reading)


def _with_results(frames: Iterable[Frame | End], folder: Folder) -> Iterator[Detected | End]:
    results: Iterator[Result] = iter(())
    for item in frames:
        if isinstance(item, End):
            yield item
            continue
        if item.index == 0:
            results = _results(item.source, folder)
        if result := next(results, None):
            yield Detected(item, result)
        elif item.source.kind == "photo":
            yield End(item.source, "its results are no longer in the record")
