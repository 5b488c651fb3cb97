"""The timing tables."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from detect.cli.console import printable, table
from detect.timing import OpTiming, StageTiming, Timing

WIDTH = 100
_LONGEST_NAME = 20
_SET_UP = ("load", "compile", "plan", "pack")
_ARITHMETIC = {"conv", "matmul", "attention"}
_CLOCK_WARNING = "This driver's event clock disagrees with the wall clock, so only the ops' shares are shown."


def print_ops(console: Console, timing: Timing) -> None:
    """Per op, over the whole run. Times are left out if the device's clock cannot be believed."""
    if not timing.ops:
        return
    is_credible = timing.events_are_credible
    total = sum(op.seconds for op in timing.ops.values() if not op.once) or 1e-12
    rows = []
    for op in timing.ops.values():
        kinds = "+".join(dict.fromkeys(kind for _, kind in op.parts)) or op.op
        shape = "×".join(map(str, op.shape[1:] if op.shape[:1] == (1,) and len(op.shape) > 1 else op.shape))
        kernel = op.kernel.replace(f"{op.op}_", "").replace("+", " ")
        times = (f"{1e3 * op.seconds / op.calls:.3f}", f"{1e3 * op.seconds:.2f}") if is_credible else ()
        share = "once" if op.once else f"{op.seconds / total:.1%}"
        rate = (_rate(op),) if is_credible else ()
        rows.append((_shortened(op.name), kinds, shape, kernel, op.calls, *times, share, *rate))
    measures = (">Mean", ">Total", ">Share", ">Rate") if is_credible else (">Share",)
    _print(console, ("Name", "Op", "Output", "Kernel", ">Calls", *measures), rows)
    console.print(
        f"Times are in ms. All ops: {1e3 * total:,.2f}" if is_credible else _CLOCK_WARNING, soft_wrap=True
    )


def _shortened(name: str) -> str:
    """Layers' names differ most at their ends."""
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]


def _rate(op: OpTiming) -> str:
    if not op.seconds:
        return ""
    if op.flops and op.op in _ARITHMETIC:
        return f"{op.flops / op.seconds / 1e9:.0f} GFLOP/s"
    return f"{op.bytes / op.seconds / 1e9:.1f} GB/s"


def print_stages(console: Console, stages: Mapping[str, StageTiming], wall: float) -> None:
    """Host time. Reading and writing overlap the rest, so the rows need not add up to the wall clock."""
    rows = [
        (name, stage.calls, f"{1e3 * stage.seconds / stage.calls:,.2f}", f"{1e3 * stage.seconds:,.1f}")
        for name, stage in sorted(stages.items(), key=lambda item: item[0] not in _SET_UP)
    ]
    console.print()
    _print(
        console,
        ("Stage", ">Calls", ">Mean ms", ">Total ms"),
        [*rows, ("wall clock", "", "", f"{1e3 * wall:,.1f}")],
    )


def _print(console: Console, headings: tuple[str, ...], rows: list[Any]) -> None:
    """In 100 columns, whatever the terminal: names wrap, and numbers never do."""
    shown = table(headings, rows)
    widths = [
        max(len(printable(cell).lstrip(">")) for cell in cells) for cells in zip(headings, *rows, strict=True)
    ]
    while sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        widths[max((3, 1, 0), key=lambda column: widths[column] / (2, 1.5, 0, 1)[column])] -= 1
    for column, width in zip(shown.columns, widths, strict=True):
        column.width = width
    for line in console.render_lines(shown, console.options.update_width(WIDTH), pad=False):
        console.print(Text.assemble(*((part.text, part.style or "") for part in line)), soft_wrap=True)
