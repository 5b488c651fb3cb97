"""What a run prints: its results as they come, its progress, and a summary."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from time import monotonic
from typing import Any

from rich.text import Text

from detect.cli.console import print_error, print_note, printable, stderr, stdout, table
from detect.cli.progress import REDRAW_SECONDS, Bars
from detect.media.sources import Source
from detect.outputs.result import Outcome, Result
from detect.pipeline.job import Job

MOST_TABLES = 5
"""Past this many photos, each gets a line in place of a table."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)  # noqa: PTH109


def print_boxes(result: Result) -> None:
    title = f"{printable(result.source)} ({result.width}×{result.height})"
    found = counted(len(result.boxes), "object") if result.boxes else "nothing found"
    stdout.print(Text.assemble((title, "bold"), f": {found}"), soft_wrap=True)
    if result.boxes:
        rows = [(box["label"], f"{box['confidence']:.2f}", *map(round, box["xyxy"])) for box in result.boxes]
        stdout.print(table(("Label", ">Confidence", ">x1", ">y1", ">x2", ">y2"), rows))


@dataclass
class _Clip:
    """What a video has shown so far."""

    frames: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    """Of boxes or, when tracking, of the objects that have left."""
    present: dict[int, str] = field(default_factory=dict)
    crossings: Counter[tuple[int, str, str]] = field(default_factory=Counter)


class Report:
    def __init__(self, job: Job, as_json: bool, bars: Bars) -> None:
        self._total, self._is_open_ended, self._is_tracking = (
            len(job.sources),
            job.is_open_ended,
            job.is_tracking,
        )
        self._unit = "photos" if all(source.kind == "photo" for source in job.sources) else "files"
        self._as_json, self._bars = as_json, bars
        self._lines: list[str] = []
        self._printed = 0.0
        self._on_terminal = stdout.is_terminal
        self._clips: dict[str, _Clip] = defaultdict(_Clip)
        self._finished = self._photos = self._frames = 0
        self._images: Counter[str] = Counter()
        self.found: Counter[str] = Counter()
        """Boxes by class or, in a tracked video, objects."""
        self.failures = self.truncated = self.longest_side = 0

    @property
    def images(self) -> int:
        return self._photos + self._frames

    def add(self, outcome: Outcome) -> None:
        source, result = outcome.source, outcome.result
        if result and self._as_json:
            self._print(json.dumps(result.as_json()))
        if result and not result.error:
            self.truncated += result.detections.truncated
            self._images.update(set(result.detections.labels))
            (self._add_frame if outcome.is_frame else self._add_photo)(outcome, result)
        elif source.kind != "photo":
            self._end_clip(source)
        if result and result.error:
            self.failures += 1
            self.flush()
            print_error(f"{printable(result.source)}: {result.error}")
        self._finished += outcome.is_last
        if self._is_open_ended:
            self.flush()
        elif self._total > MOST_TABLES:
            self._bars("Detecting", self._finished, self._total, self._unit)

    def add_failures(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self.add(Outcome.failure(source, source.error or ""))

    def _add_photo(self, _: Outcome, result: Result) -> None:
        self._photos += 1
        self.longest_side = max(self.longest_side, result.width, result.height)
        self.found.update(labels := result.detections.labels)
        if self._as_json:
            return
        if self._total <= MOST_TABLES and not self._is_open_ended:
            self.flush()
            print_boxes(result)
        else:
            self._print(printable(f"{result.source}: {_listed(Counter(labels).items())}"))

    def _add_frame(self, outcome: Outcome, result: Result) -> None:
        clip, found = self._clips[outcome.source.location], result.detections
        self._frames += 1
        clip.frames += 1
        self._bars(_bar_name(outcome.source), result.frame, outcome.length, "frames")
        if not self._is_tracking:
            clip.counts.update(found.labels)
            return
        clip.present |= {box["track_id"]: box["label"] for box in result.boxes}
        for event in result.events:
            if event["event"] == "left":
                clip.counts[clip.present.pop(event["track_id"])] += 1
            elif event["event"] == "crossed":
                clip.crossings[event["line"], event["direction"], event["label"]] += 1
            if not self._as_json:
                self._print(printable(_described(event, result)))
        if result.events:
            self.flush()

    def _end_clip(self, source: Source) -> None:
        self._bars(_bar_name(source), 1, 1)
        if (clip := self._clips.pop(source.location, None)) is None:
            return
        counts = clip.counts + Counter(clip.present.values())
        self.found += counts
        if self._as_json:
            return
        frames, listed = counted(clip.frames, "frame"), _listed(counts.most_common())
        if self._is_tracking or not counts:
            self._print(printable(f"{source.name}: {listed} in {frames}"))
        else:
            self._print(printable(f"{source.name}: boxes summed over {frames}: {listed}"))
        for (line, direction), keys in groupby(sorted(clip.crossings), lambda key: key[:2]):
            self._print(
                printable(
                    f"  line {line}, {direction}: {_listed((key[2], clip.crossings[key]) for key in keys)}"
                )
            )

    def _print(self, line: str) -> None:
        """On a terminal lines are gathered, since each write redraws the progress bar."""
        self._lines.append(line + "\n")
        if not self._on_terminal or monotonic() - self._printed > REDRAW_SECONDS:
            self.flush()

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        sys.stdout.write("".join(lines))
        sys.stdout.flush()
        self._printed = monotonic()

    def print_summary(self, seconds: float) -> None:
        if self.images > 1 and self.found:
            rows = [(label, f"{n:,}", f"{self._images[label]:,}") for label, n in self.found.most_common()]
            headings = (
                "Class",
                ">Objects" if self._is_tracking else ">Boxes",
                ">Images" if self._photos else ">Frames",
            )
            console = stderr if self._as_json else stdout
            console.print()
            console.print(table(headings, rows))
            if self._frames and not self._is_tracking:
                print_note("An object counts once in each frame that shows it. --track counts objects.")
        if self.images + self.failures > 1:
            read = [counted(n, noun) for n, noun in ((self._photos, "photo"), (self._frames, "frame")) if n]
            failed = f"; {counted(self.failures, 'input')} failed" if self.failures else ""
            pace = f"in {seconds:.1f} s ({self.images / seconds:,.1f} per second)"
            print_note(f"{' and '.join(read) or 'Nothing read'} {pace}{failed}")


def _bar_name(source: Source) -> str:
    return os.path.basename(source.name)[-30:]  # noqa: PTH119


def _described(event: dict[str, Any], result: Result) -> str:
    what = f"crossed line {event['line']} going {event['direction']}" if "line" in event else event["event"]
    return f"{result.source} at {result.time:.2f} s: {event['label']} #{event['track_id']} {what}"


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts) or "nothing found"
