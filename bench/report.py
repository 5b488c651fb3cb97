"""Results as JSON records, and records as a table.

`python -m bench.report FILE...` writes saved results into the docs.
"""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.harness import OURS, ROOT, Result, Row

type Record = dict[str, Any]
VERSION = 2


def record(row: Row, result: Result) -> Record:
    peers = {name: ms for name, ms in result.ms.items() if name not in (OURS, *result.asides)}
    fastest = min(peers, key=peers.__getitem__, default=None)
    ratios = {name: ms / result.ms[OURS] for name, ms in peers.items() if OURS in result.ms}
    ratio = min(ratios.values(), default=None)
    goals = [(f"{target:.2g}× {name}", ratios.get(name, 0) >= target) for name, target in row.against.items()]
    if row.target:
        goals.insert(0, (f"{row.target:.2g}×", (ratio or 0) >= row.target))
    if row.most_ms:
        goals.append((f"{row.most_ms:,g} ms", 0 < result.ms.get(OURS, 0) <= row.most_ms))
    if row.most_bytes:
        goals.append((f"{row.most_bytes / 1e9:g} GB", 0 < result.peak_bytes <= row.most_bytes))
    scored = {"fastest": fastest, "ratio": ratio, "targets": dict(goals), "mean_target": row.mean_target}
    return {"group": row.group, "name": row.name, "cores": row.cores, **asdict(result), **scored}


def line(entry: Record) -> str:
    """For following a run."""
    times = ", ".join(f"{name} {_figure(ms)}" for name, ms in entry["ms"].items())
    problems = "".join(f"\n    {name}: {problem[:200]}" for name, problem in entry["problems"].items())
    return f"{entry['name']:34} {_ratio(entry):>6}  {_targets(entry):14} {times}{problems}"


def markdown(report: Record) -> str:
    entries, limits = report["rows"], report["limits"]
    peers = list(dict.fromkeys(name for entry in entries for name in entry["ms"] if name != OURS))
    head = ["Work", OURS, *peers, "Ratio", "Target", "Of the limit", "Peak MB"]
    table = [head, ["---", *["--:"] * (len(head) - 1)]]
    for group, members in groupby(entries, lambda entry: entry["group"]):
        table.append([f"**{group}**", *[""] * (len(head) - 1)])
        table += [list(_cells(entry, peers, limits)) for entry in members]
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return "\n".join(
        [
            f"{report['machine']}. Measured limits: {limits['gflops']:,.0f} GFLOP/s in float32, "
            f"{limits['gbytes']:,.0f} GB/s. {versions}. Times are in milliseconds.",
            "",
            *(f"| {' | '.join(cells)} |" for cells in table),
            "",
            *_notes(entries),
        ]
    )


def write_page(report: Record, page: Path = ROOT / "docs/speed.md") -> None:
    """Replace the table between the page's markers for this kind of report, cpu or gpu."""
    kind = report["kind"]
    start, end = f"<!-- {kind} -->\n", f"<!-- /{kind} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{markdown(report)}\n{end}{rest.split(end)[1]}")


def _cells(entry: Record, peers: Sequence[str], limits: Mapping[str, float]) -> Iterator[str]:
    yield entry["name"]
    for name in (OURS, *peers):
        if name not in entry["ms"]:
            yield "–" if name in entry["problems"] else ""
        elif name == entry["fastest"]:
            yield f"**{_figure(entry['ms'][name])}**"
        else:
            yield _figure(entry["ms"][name])
    yield _ratio(entry)
    yield _targets(entry)
    least_ms = max(entry["flops"] / limits["gflops"], entry["bytes"] / limits["gbytes"]) / 1e6
    yield (
        f"{least_ms / entry['ms'][OURS]:.0%}"
        if least_ms and OURS in entry["ms"] and not entry["cores"]
        else ""
    )
    yield f"{entry['peak_bytes'] / 1e6:,.0f}" if entry["peak_bytes"] else ""


def _notes(entries: Sequence[Record]) -> Iterator[str]:
    pooled = (entry for entry in entries if entry["mean_target"] and entry["ratio"])
    for target, group in groupby(pooled, lambda entry: entry["mean_target"]):
        ratios = {entry["name"]: entry["ratio"] for entry in group}
        mean = geometric_mean(ratios.values())
        goal = _goal(f"{target:g}×", mean >= target)
        yield f"- The geometric mean over {', '.join(ratios)} is {mean:.2f}× (target: {goal})."
    if losses := [entry["name"] for entry in entries if entry["ratio"] and entry["ratio"] < 1]:
        yield f"- detect is slower at: {'; '.join(losses)}."
    if losses := [entry["name"] for entry in entries if _loses_to_reduced_precision(entry)]:
        yield f"- A peer in bfloat16 is faster at: {'; '.join(losses)}."


def _loses_to_reduced_precision(entry: Record) -> bool:
    return any("bfloat16" in name and ms < entry["ms"].get(OURS, 0) for name, ms in entry["ms"].items())


def _figure(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 100 else f"{ms:#.3g}"


def _ratio(entry: Record) -> str:
    return f"{entry['ratio']:.2f}×" if entry["ratio"] else ""


def _targets(entry: Record) -> str:
    return ", ".join(_goal(*item) for item in entry["targets"].items())


def _goal(goal: str, met: bool) -> str:
    return f"{goal} {'met' if met else 'missed'}"


if __name__ == "__main__":
    for file in sys.argv[1:]:
        write_page(json.loads(Path(file).read_text()))
