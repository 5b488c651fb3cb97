"""Printing. Results go to stdout; progress, timing and messages to stderr."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from detect.outputs.text import printable as printable

if TYPE_CHECKING:
    from detect.model import Model

stdout = Console(highlight=False, markup=False, emoji=False)
stderr = Console(highlight=False, markup=False, emoji=False, stderr=True)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value) + "\n")
    sys.stdout.flush()


def print_note(message: object, style: str = "") -> None:
    stderr.print(Text("\n".join(map(printable, str(message).split("\n"))), style), soft_wrap=True)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage(), "yellow")


@contextmanager
def printing_log() -> Iterator[None]:
    """detect's warnings go through the console, which keeps them clear of progress bars."""
    logger, handler = logging.getLogger("detect"), _NoteHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def print_assumptions(model: "Model") -> None:
    for assumption in model.assumptions:
        print_note(assumption, "yellow")


def print_error(error: object) -> None:
    if isinstance(error, OSError) and error.filename:
        error = f"{printable(error.filename)}: {error.strerror}"
    print_note(f"error: {error}", "red")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table in the house style. A heading that starts with `>` makes a right-aligned column."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        side: Any = "right" if heading.startswith(">") else "left"
        result.add_column(heading.lstrip(">"), justify=side, overflow="fold")
    for row in rows:
        result.add_row(*map(printable, row))
    return result
