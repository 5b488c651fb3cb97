"""The timing tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console

from detect.cli.console import printable
from detect.timing import OpTiming, StageTiming, Timing

WIDTH = 100
_MAY_SHRINK = {0: 3, 1: 4, 3: 2}
"""The columns of names, kinds and kernels, with their claims on the width."""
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
        is_one_image = len(op.shape) > 1 and op.shape[0] == 1
        shape = "×".join(map(str, op.shape[1:] if is_one_image else op.shape))
        kernel = op.kernel.replace(f"{op.op}_", "")
        times = (f"{1e3 * op.seconds / op.calls:.3f}", f"{1e3 * op.seconds:.2f}") if is_credible else ()
        share = "once" if op.once else f"{op.seconds / total:.1%}"
        rate = (_rate(op),) if is_credible else ()
        rows.append((op.name, kinds, shape, kernel, op.calls, *times, share, *rate))
    measures = (">Mean", ">Total", ">Share", ">Rate") if is_credible else (">Share",)
    _print(console, ("Name", "Op", "Output", "Kernel", ">Calls", *measures), rows)
    console.print(
        f"Times are in ms. All ops: {1e3 * total:,.2f}" if is_credible else _CLOCK_WARNING, soft_wrap=True
    )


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
    """A line per row in 100 columns, whatever the terminal. Long names lose their starts."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(len(cell.lstrip(">")) for cell in column) for column in zip(headings, *cells, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else 1
    while sum(widths) + gap * (len(widths) - 1) > WIDTH:
        widths[max(_MAY_SHRINK, key=lambda column: widths[column] / _MAY_SHRINK[column])] -= 1

    def line(row: Iterable[str]) -> str:
        fitted = []
        for heading, cell, width in zip(headings, row, widths, strict=True):
            text = cell if len(cell) <= width else "…" + cell[1 - width :]
            fitted.append(text.rjust(width) if heading.startswith(">") else text.ljust(width))
        return (" " * gap).join(fitted)

    heading = line(name.lstrip(">") for name in headings)
    console.print(heading, style="bold", soft_wrap=True)
    console.print("\n".join(["─" * len(heading), *map(line, cells)]), soft_wrap=True)
