"""What a run prints: its results as they come, its progress, and a summary."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from time import monotonic

from rich.text import Text

from detect.cli.console import print_error, print_note, printable, stderr, stdout, table
from detect.cli.progress import REDRAW_SECONDS, Bars
from detect.media.sources import Source
from detect.outputs.result import Result
from detect.pipeline.writing import Outcome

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


class Report:
    def __init__(self, sources: Sequence[Source], as_json: bool, bars: Bars) -> None:
        self._total = len(sources)
        self._unit = "photos" if all(source.kind == "photo" for source in sources) else "files"
        self._as_json, self._bars = as_json, bars
        self._lines: list[str] = []
        self._printed = 0.0
        self._on_terminal = stdout.is_terminal
        self._in_clip: Counter[str] = Counter()
        self._clip_frames = self._finished = self._photos = self._frames = 0
        self.boxes: Counter[str] = Counter()
        self._images: Counter[str] = Counter()
        self.failures = 0

    @property
    def images(self) -> int:
        return self._photos + self._frames

    def add(self, outcome: Outcome) -> None:
        source, result = outcome.source, outcome.result
        if result and self._as_json:
            self._print(json.dumps(result.as_json()))
        if result and not result.error:
            self._count(source, result)
        if source.kind != "photo":
            self._follow_clip(outcome)
        if result and result.error:
            self.failures += 1
            self.flush()
            print_error(f"{printable(result.source)}: {result.error}")
        self._finished += outcome.is_last
        if self._total > MOST_TABLES:
            self._bars("Detecting", self._finished, self._total, self._unit)

    def add_failures(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self.add(Outcome(source, Result.failure(source.name, source.error or ""), True))

    def _count(self, source: Source, result: Result) -> None:
        labels = [box["label"] for box in result.boxes]
        self.boxes.update(labels)
        self._images.update(set(labels))
        if source.kind != "photo":
            self._frames += 1
            self._clip_frames += 1
            self._in_clip.update(labels)
            return
        self._photos += 1
        if self._as_json:
            return
        if self._total <= MOST_TABLES:
            self.flush()
            print_boxes(result)
        else:
            self._print(printable(f"{result.source}: {_listed(Counter(labels).items())}"))

    def _follow_clip(self, outcome: Outcome) -> None:
        name = os.path.basename(outcome.source.name)[-30:]  # noqa: PTH119
        if outcome.result and not outcome.is_last:
            self._bars(name, outcome.result.frame, outcome.length, "frames")
            return
        self._bars(name, 1, 1)
        if self._clip_frames and not self._as_json:
            found = _listed(self._in_clip.most_common())
            self._print(printable(f"{outcome.source.name}: {found} in {counted(self._clip_frames, 'frame')}"))
        self._in_clip.clear()
        self._clip_frames = 0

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
        if self.images > 1 and self.boxes:
            rows = [
                (label, f"{count:,}", f"{self._images[label]:,}") for label, count in self.boxes.most_common()
            ]
            console = stderr if self._as_json else stdout
            console.print()
            console.print(table(("Class", ">Boxes", ">Frames" if not self._photos else ">Images"), rows))
        if self.images + self.failures > 1:
            read = [counted(n, noun) for n, noun in ((self._photos, "photo"), (self._frames, "frame")) if n]
            failed = f"; {counted(self.failures, 'input')} failed" if self.failures else ""
            pace = f"in {seconds:.1f} s ({self.images / seconds:,.1f} per second)"
            print_note(f"{' and '.join(read) or 'Nothing read'} {pace}{failed}")


def _listed(counts: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts) or "nothing found"
