"""The timing tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console

from detect.cli.console import printable, table
from detect.timing import OpTiming, StageTiming, Timing

if TYPE_CHECKING:
    from detect.pipeline.benchmark import Benchmark

type Columns = dict[str, list[str]]
"""Cells by heading, which starts with `>` if they are aligned right."""

_WIDTH_IN_A_FILE = 120
_LEAST_NAME_WIDTH = 24
_BAR_WIDTH = 10
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SET_UP = ("load", "compile", "plan", "pack")
_CLOCK_WARNING = "This driver's event clock disagrees with the wall clock, so only the ops' shares are shown."


def print_ops(console: Console, timing: Timing, top: int) -> None:
    """Totals by kind, then the `top` slowest ops, or all if that is 0."""
    ops = sorted(timing.repeated_ops, key=lambda op: -op.seconds)
    if not ops:
        return
    kinds: defaultdict[str, list[float]] = defaultdict(list)
    for op in ops:
        kinds[f"{op.op} {_kernel(op)}" if op.op == "conv" else op.op].append(op.seconds)
    kinds_by_time = sorted(kinds, key=lambda kind: -sum(kinds[kind]))
    totals = _shares(console, timing, [sum(kinds[kind]) for kind in kinds_by_time])
    counts = [str(len(kinds[kind])) for kind in kinds_by_time]
    _print(console, {"Kind": kinds_by_time, ">Ops": counts, **totals})
    console.print()

    shown, rest = ops[: top or None], ops[top or len(ops) :]
    columns = {
        "Op": [op.kinds for op in shown],
        "Output": [_shape(op) for op in shown],
        "Kernel": [_kernel(op) for op in shown],
        **_shares(console, timing, [op.seconds for op in shown]),
    }
    if timing.events_are_credible:
        columns[">Rate"] = [_rate(op) for op in shown]
    _print_named(console, [op.name for op in ops], columns, optional=("Output", "Kernel", ">Rate"))
    if rest:
        share = sum(op.seconds for op in rest) / timing.op_seconds
        console.print(f"{len(rest):,} more take {share:.1%}; --top 0 lists them all.", style="dim")
    _print_total(console, timing)


def _print_total(console: Console, timing: Timing) -> None:
    if not timing.events_are_credible:
        console.print(_CLOCK_WARNING, soft_wrap=True)
        return
    total = f"All ops: {1e3 * timing.op_seconds / timing.runs:,.3f} ms per batch (mean of {timing.runs:,})."
    if once := [op.seconds for op in timing.ops.values() if op.once]:
        total += f" {len(once)} more ran only at the start, in {1e3 * sum(once):,.3f} ms."
    console.print(total, soft_wrap=True)


def print_stages(console: Console, stages: Mapping[str, StageTiming], wall: float) -> None:
    """Host time. Reading and writing overlap the rest, so the rows need not add up to the wall clock."""
    rows = [
        (name, f"{stage.calls:,}", f"{1e3 * stage.seconds / stage.calls:,.2f}", f"{1e3 * stage.seconds:,.1f}")
        for name, stage in sorted(stages.items(), key=lambda item: item[0] not in _SET_UP)
    ]
    console.print()
    rows.append(("wall clock", "", "", f"{1e3 * wall:,.1f}"))
    console.print(table(("Stage", ">Calls", ">Mean ms", ">Total ms"), rows))


def print_side_by_side(console: Console, benchmarks: Mapping[str, "Benchmark"], top: int) -> None:
    """A column for each heading. Runs of one model are also compared op by op."""
    first = next(iter(benchmarks.values()))
    by_kind = {heading: benchmark.milliseconds("op") for heading, benchmark in benchmarks.items()}
    kinds = _slowest_first(by_kind.values())
    columns = {"": ["ms per batch", "images per second", "speed", *(f"{kind}, ms" for kind in kinds)]}
    for heading, benchmark in benchmarks.items():
        rate = benchmark.images_per_second
        overall = [f"{1e3 * benchmark.wall:,.3f}", f"{rate:,.1f}", f"{rate / first.images_per_second:.2f}×"]
        columns[f">{heading}"] = overall + _cells(by_kind[heading], kinds)
    _print(console, columns)
    if all(benchmark.model == first.model for benchmark in benchmarks.values()):
        by_name = {heading: benchmark.milliseconds("name") for heading, benchmark in benchmarks.items()}
        names = _slowest_first(by_name.values())
        console.print()
        times = {f">{heading}": _cells(ms, names[: top or None]) for heading, ms in by_name.items()}
        _print_named(console, names, times)


def _slowest_first(times: Iterable[Mapping[str, float]]) -> list[str]:
    totals: defaultdict[str, float] = defaultdict(float)
    for one in times:
        for name, ms in one.items():
            totals[name] += ms
    return sorted(totals, key=lambda name: -totals[name])


def _cells(times: Mapping[str, float], names: Sequence[str]) -> list[str]:
    return [f"{times[name]:,.3f}" if name in times else "" for name in names]


def _shape(op: OpTiming) -> str:
    is_one_image = len(op.shape) > 1 and op.shape[0] == 1
    return "×".join(map(str, op.shape[1:] if is_one_image else op.shape))


def _kernel(op: OpTiming) -> str:
    return op.kernel.replace(f"{op.op}_", "")


def _rate(op: OpTiming) -> str:
    if not op.seconds:
        return ""
    if op.flops and op.op in ("conv", "mat_mul", "attention"):
        return f"{op.flops / op.seconds / 1e9:,.0f} GFLOP/s"
    return f"{op.bytes / op.seconds / 1e9:,.1f} GB/s"


def _shares(console: Console, timing: Timing, seconds: Sequence[float]) -> Columns:
    """The longest bar is the first row's. Times are left out if the device's clock cannot be believed."""
    times = {">ms": [f"{1e3 * one / timing.runs:,.3f}" for one in seconds]}
    shares = [f"{one / timing.op_seconds:.1%}" for one in seconds]
    bars = [_bar(one / (seconds[0] or 1), console.options.ascii_only) for one in seconds]
    return (times if timing.events_are_credible else {}) | {">Share": shares, "": bars}


def _bar(fraction: float, ascii_only: bool) -> str:
    whole, eighths = divmod(round(8 * _BAR_WIDTH * fraction), 8)
    return "#" * whole if ascii_only else ("█" * whole + _EIGHTHS[eighths]).rstrip()


def _print_named(console: Console, names: list[str], columns: Columns, optional: Sequence[str] = ()) -> None:
    """Rows for the first of the names, which get the width that is left. Optional columns give way to them."""
    names, rows = [printable(name) for name in names], len(next(iter(columns.values())))
    wanted = min(max(map(cell_len, names[:rows])), _LEAST_NAME_WIDTH)

    def room() -> int:
        taken = (max(map(cell_len, [heading.lstrip(">"), *cells])) + 2 for heading, cells in columns.items())
        return _width(console) - sum(taken)

    for heading in optional:
        if room() < wanted:
            columns.pop(heading, None)
    _print(console, {"Name": shortened(names, max(room(), wanted), rows), **columns})


def shortened(names: Sequence[str], width: int, count: int | None = None) -> list[str]:
    """The first `count` names. Long ones lose the parts that the most others have too, while they stay distinct."""
    split = [_parts(name) for name in names]
    sharing = Counter(part for parts, _ in split for part in set(parts))
    result = list(names)
    taken = set(result)
    for row, (parts, separator) in enumerate(split[:count]):
        repeated = [at for at, part in enumerate(parts) if part and sharing[part] > 1]
        for at in sorted(repeated, key=lambda at: -sharing[parts[at]]):
            if cell_len(result[row]) <= width:
                break
            fewer = [*parts[:at], "…", *parts[at + 1 :]]
            name = re.sub(f"{re.escape(separator)}?(…{re.escape(separator)}?)+", "…", separator.join(fewer))
            if name not in taken:
                parts, result[row] = fewer, name
                taken.add(name)
    return result[:count]


def _parts(name: str) -> tuple[list[str], str]:
    separator = next((mark for mark in "/." if mark in name), "_")
    return name.split(separator, 32), separator


def _width(console: Console) -> int:
    return console.width if console.is_terminal else _WIDTH_IN_A_FILE


def _print(console: Console, columns: Columns) -> None:
    if not console.is_terminal:
        console = Console(
            file=console.file, width=_WIDTH_IN_A_FILE, highlight=False, markup=False, emoji=False
        )
    console.print(table(list(columns), zip(*columns.values(), strict=True)))
