"""The command line that the benchmarks share."""

import argparse
import compileall
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from bench import limits, report
from bench.harness import OURS, ROOT, Harness, Row
from bench.inputs import Inputs


def main(kind: str, rows: Callable[[Inputs], Iterable[Row]], harness: Harness) -> None:
    """`kind` is cpu, cores or gpu."""
    options = _parser(kind).parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    inputs = Inputs(options.models, options.photo.resolve(), options.peers, options.device, options.folder)
    chosen = [
        row
        for row in rows(inputs)
        if any(re.search(pattern, row.name) for pattern in options.rows)
        or (not options.rows and (row.quick or not options.quick))
    ]
    if not chosen:
        sys.exit("No row matches. --list shows their names.")
    if options.list:
        print(*(row.name for row in chosen), sep="\n")
        return
    if options.quick:
        harness.rounds, harness.turn_seconds = 2, harness.turn_seconds / 2
    # pip compiles the peers' bytecode, but not a checkout's, and Python may be set not to cache it.
    compileall.compile_dir(ROOT / "detect", quiet=1)
    results = json.loads(options.update.read_text()) if options.update else {"versions": {}, "rows": []}
    harness.versions = results["versions"]
    records = {entry["name"]: entry for entry in results["rows"]}
    with closing(harness):
        results |= harness.worker(OURS).call("prepare", partial(limits.measure, options.device))
        if not harness.keep_workers:
            harness.close()
        for row in chosen:
            records[row.name] = report.record(row, harness.measure(row))
            print(report.line(records[row.name]), file=sys.stderr)
            results |= {"version": report.VERSION, "kind": kind, "rows": list(records.values())}
            if path := options.json or options.update:
                path.write_text(json.dumps(results, indent=1))
    print(report.markdown(results), flush=True)
    if options.docs:
        report.write_page(results)


def _parser(kind: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Time detect beside its peers.")
    add = parser.add_argument
    add("rows", nargs="*", metavar="PATTERN", help="run the rows whose names match a regular expression")
    add("--list", action="store_true", help="name the rows, and stop")
    add("--quick", action="store_true", help="short turns; with no pattern, a few rows")
    add("--models", type=Path, action="append", default=[], metavar="FOLDER", help="searched for model files")
    add("--photo", type=Path, default=ROOT / "examples/astronaut.jpg", help="the photo to detect in")
    add("--folder", type=Path, default=ROOT / "examples", help="JPEGs to make folders and videos from")
    add("--cores", type=int, metavar="N", help="use only so many")
    add(
        "--peers",
        type=os.path.abspath,
        default=sys.executable,
        metavar="PYTHON",
        help="the Python that has the peers",
    )
    add("--device", default="gpu" if kind == "gpu" else "cpu", help="as for detect")
    add("--json", type=Path, metavar="FILE", help="write the results here")
    add("--update", type=Path, metavar="FILE", help="replace the chosen rows in these earlier results")
    if kind == "cores":  # the page has no table for it
        parser.set_defaults(docs=False)
        return parser
    add("--docs", action="store_true", help="write the table into docs/speed.md")
    return parser
