"""Timings as files: a CSV of totals, and a trace in Chrome's format, which Perfetto opens."""

import csv
import json
from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from detect.outputs.tables import cell
from detect.outputs.text import printable
from detect.timing import Span, StageTiming, Timing

TIMING_CSV = "timing.csv"
_COLUMNS = (
    "where",
    "name",
    "op",
    "fused",
    "shape",
    "kernel",
    "calls",
    "total_ms",
    "mean_ms",
    "share",
    "flops",
    "bytes",
)


def timing_csv(timing: Timing, stages: Mapping[str, StageTiming]) -> bytes:
    """Ops in the order that they run, then the host's stages. Times that cannot be believed are left empty."""
    text = StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for op in timing.ops.values():
        row: dict[str, object] = {"where": "device", "name": cell(op.name), "op": op.op, "fused": op.kinds}
        row |= {"shape": "x".join(map(str, op.shape)), "kernel": op.kernel, "calls": op.calls}
        row |= {"flops": op.flops // op.calls, "bytes": op.bytes // op.calls}
        if not op.once:
            row["share"] = f"{op.seconds / timing.op_seconds:.5f}"
        writer.writerow(row | _milliseconds(op.seconds, op.calls) if timing.events_are_credible else row)
    for name, stage in stages.items():
        times = _milliseconds(stage.seconds, stage.calls)
        writer.writerow({"where": "host", "name": name, "calls": stage.calls, **times})
    return text.getvalue().encode()


def _milliseconds(seconds: float, calls: int) -> dict[str, object]:
    return {"total_ms": f"{1e3 * seconds:.4f}", "mean_ms": f"{1e3 * seconds / calls:.4f}"}


def write_trace(spans: Sequence[Span], path: Path) -> None:
    """The host is one process with a track for each thread, and the devices are another."""
    origin = min((span.start for span in spans), default=0)
    host, devices = 1, 2
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
        for process, name in ((host, "Host"), (devices, "OpenCL"))
    ]
    tracks: dict[tuple[int, str, int], int] = {}
    for span in spans:
        process = devices if span.op else host
        if (track := tracks.get(key := (process, span.track, span.thread))) is None:
            track = tracks[key] = devices + 1 + len(tracks)
            name = {"name": printable(span.track)}
            events.append({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": name})
        # Each end is rounded on its own, so that spans which touch never overlap.
        start, end = (round(1e6 * (moment - origin), 3) for moment in (span.start, span.end))
        event = {"ph": "X", "name": printable(span.name), "pid": process, "tid": track}
        event |= {"ts": start, "dur": round(end - start, 3), "cat": span.op.op if span.op else "stage"}
        if span.op:
            event["args"] = {"fused": span.op.kinds, "kernel": span.op.kernel, "shape": span.op.shape}
        events.append(event)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":")))
