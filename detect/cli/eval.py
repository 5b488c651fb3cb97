"""`detect eval DATASET`"""

__lazy_modules__ = ["detect.cli.report", "detect.evaluation"]

from pathlib import Path
from typing import Annotated

import typer

import detect
from detect.cli.app import INPUT_FAILED
from detect.cli.console import print_assumptions, print_error, print_json, print_note, stdout, table
from detect.cli.options import FILTER, Json, ModelName, option
from detect.cli.progress import Bars
from detect.cli.report import counted
from detect.evaluation import Report, evaluate, read_dataset
from detect.options import DEFAULT_MODEL, Options

DATA = "Data set"
_HEADINGS = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
}
_METRICS = {"voc07": "VOC07 mAP", "coco": "COCO AP"}


def command(
    dataset: Annotated[
        Path,
        typer.Argument(
            help="A VOC folder, a COCO .json file, or YOLO labels: their folder or their .yaml file.",
            metavar="DATASET",
        ),
    ],
    options: Options,
    split: Annotated[
        str | None,
        option(DATA, "Default: test for VOC, val for YOLO, or all if there is none.", metavar="NAME"),
    ] = None,
    images: Annotated[
        Path | None, option(DATA, "The photos, if they lie apart from the labels.", metavar="DIR")
    ] = None,
    model: ModelName = DEFAULT_MODEL,
    conf: Annotated[
        float | None,
        option(
            FILTER, "Keep boxes above this confidence. Default: 0.005 for VOC, else 0.001.", metavar="0..1"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled photos: VOC07 mAP for a VOC folder, COCO AP for COCO or YOLO labels."""
    labelled = read_dataset(dataset, split=split, images=images)
    options["conf"] = labelled.confidence if conf is None else conf
    with Bars() as bars:
        detector = detect.Detector(model, on_progress=bars, **options)
        print_assumptions(detector.model)
        report = evaluate(detector, labelled, lambda done, total: bars("Scoring", done, total, unit="photos"))
    if as_json:
        print_json(report.as_json() | {"model": model, "conf": options["conf"]})
    else:
        _print_table(report)
    if report.unknown:
        print_note(f"Not scored, since the model has no such class: {', '.join(report.unknown)}.")
    for failure in report.failures:
        print_error(failure)
    if report.failures:
        print_note(
            f"{len(report.failures):,} of {report.photos:,} photos failed; their objects count as missed."
        )
        raise typer.Exit(INPUT_FAILED)


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def _print_table(report: Report) -> None:
    rows = [(row.name, row.objects, row.metrics) for row in report.classes]
    rows.append(("mean", sum(row.objects for row in report.classes), report.means))
    scores = table(
        ["class", ">objects", *(f">{_HEADINGS[key]}" for key in report.means)],
        ([name, f"{objects:,}", *map(_percent, metrics.values())] for name, objects, metrics in rows),
    )
    scores.rows[-1].style = "bold"
    stdout.print(scores)
    stdout.print(f"\n{_METRICS[report.metric]} {report.map:.1f} on {counted(report.photos, 'photo')}")
