"""Progress bars on stderr."""

from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from detect.cli.console import print_note, printable, stderr, stdout

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

REDRAW_SECONDS = 0.1


class Bars:
    """One bar per activity, called as `bars(what, done, total)`; each vanishes when it is complete.

    It fits `on_progress`. With a `unit` such as "frames", a bar shows its count and rate.
    """

    def __init__(self) -> None:
        self._tasks: dict[str, TaskID] = {}
        self._announced: set[str] = set()
        self._updated: dict[str, float] = {}
        self._on_terminal = stderr.is_terminal

    def __enter__(self) -> "Bars":
        return self

    def __exit__(self, *_: object) -> None:
        for what in list(self._tasks):
            self._remove(what)

    def __call__(self, what: str, done: int, total: int | None, unit: str = "") -> None:
        if total and done >= total:
            self._remove(what)
        elif not self._on_terminal:
            if not unit and what not in self._announced:  # a log gets one line for each wait
                self._announced.add(what)
                print_note(f"{what}...")
        elif what not in self._tasks:
            self._tasks[what] = self._progress.add_task(
                printable(what), total=total or None, completed=done, count=""
            )
            self._progress.start()
        elif not unit or monotonic() - self._updated.get(what, 0) > REDRAW_SECONDS:
            self._updated[what] = monotonic()
            task = next(task for task in self._progress.tasks if task.id == self._tasks[what])
            count = f"{done:,}/{total:,}" if total else f"{done:,}"
            count = f"{count}  {task.speed or 0:,.1f} {unit}/s" if unit else ""
            self._progress.update(task.id, completed=done, total=total or None, count=count)

    def _remove(self, what: str) -> None:
        if what in self._tasks:
            self._progress.remove_task(self._tasks.pop(what))
            if not self._tasks:
                self._progress.stop()

    @cached_property
    def _progress(self) -> "Progress":
        from rich import progress

        return progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[count]}"),
            progress.TimeRemainingColumn(),
            console=stderr,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=stdout.is_terminal,  # results then scroll above the bar
        )
