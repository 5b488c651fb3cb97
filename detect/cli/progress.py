"""Progress bars on stderr."""

from threading import Event, Lock, Thread
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from detect.cli.console import print_note, printable, stderr, stdout

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

REDRAW_SECONDS = 0.15
QUIET_SECONDS = 0.4
"""An activity that ends sooner is never shown."""


class _Activity(NamedTuple):
    started: float
    done: int
    total: int | None
    unit: str


class Bars:
    """One bar per activity, called as `bars(what, done, total)`; each vanishes when it is complete.

    It fits `on_progress`. With a `unit` such as "frames", a bar shows its count and rate. A call only takes
    note: a thread draws, so that bars appear while the caller is blocked.
    """

    def __init__(self) -> None:
        self._activities: dict[str, _Activity] = {}
        self._tasks: dict[str, TaskID] = {}
        self._announced: set[str] = set()
        self._progress: Progress | None = None
        self._drawing = Lock()
        self._closed = Event()

    def __enter__(self) -> "Bars":
        Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._activities.clear()
        self._draw()

    def __call__(self, what: str, done: int, total: int | None, unit: str = "") -> None:
        if total and done >= total:
            self._activities.pop(what, None)
            if what in self._tasks:
                self._draw()
        else:
            earlier = self._activities.get(what)
            self._activities[what] = _Activity(earlier.started if earlier else monotonic(), done, total, unit)

    def _keep_drawing(self) -> None:
        while not self._closed.wait(REDRAW_SECONDS):
            self._draw()

    def _draw(self) -> None:
        with self._drawing:
            due = monotonic() - QUIET_SECONDS
            shown = {what: one for what, one in self._activities.copy().items() if one.started < due}
            if not stderr.is_terminal:  # a log gets one line for each wait
                for what in {what for what, one in shown.items() if not one.unit} - self._announced:
                    self._announced.add(what)
                    print_note(f"{what}...")
            elif shown or self._tasks:
                self._draw_bars(shown)

    def _draw_bars(self, shown: dict[str, _Activity]) -> None:
        progress = self._progress = self._progress or _new_progress()
        for what in self._tasks.keys() - shown.keys():
            progress.remove_task(self._tasks.pop(what))
        for what, (started, done, total, unit) in shown.items():
            if what not in self._tasks:
                self._tasks[what] = progress.add_task(printable(what), total=total or None, count="")
            count = f"{done:,}/{total:,}" if total else f"{done:,}"
            count = f"{count}  {done / (monotonic() - started):,.1f} {unit}/s" if unit else ""
            progress.update(self._tasks[what], completed=done, total=total or None, count=count)
        if shown:
            progress.start()
            progress.refresh()
        else:
            progress.stop()


def _new_progress() -> "Progress":
    from rich import progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeRemainingColumn(),
        console=stderr,
        transient=True,
        auto_refresh=False,
        redirect_stdout=stdout.is_terminal,  # results then scroll above the bar
    )
