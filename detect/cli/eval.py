"""`detect eval DATASET`"""

__lazy_modules__ = ["detect.cli.report", "detect.evaluation", "detect.evaluation.report"]

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import detect
from detect.cli.app import INPUT_FAILED
from detect.cli.console import (
    print_assumptions,
    print_error,
    print_json,
    print_note,
    printable,
    stdout,
    table,
)
from detect.cli.options import FILTER, OUTPUT, Json, ModelName, file_to_write, option
from detect.cli.progress import Bars
from detect.cli.report import counted
from detect.errors import InputError
from detect.evaluation import Report, evaluate, evaluate_saved, read_dataset
from detect.evaluation.report import AP_NAMES, METRIC_NAMES, confidence_text, percent
from detect.options import DEFAULT_MODEL, DEFAULTS, Options

DATA = "Data set"
_SIZES = ("ap_small", "ap_medium", "ap_large")
_LISTED = 5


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
    predictions: Annotated[
        Path | None,
        option(DATA, "Score these, and run no model: JSON lines, COCO or CSV.", metavar="FILE"),
    ] = None,
    page: Annotated[
        Path | None,
        option(
            OUTPUT,
            "Write a page of curves, confusions and the worst photos.",
            "--report",
            metavar="FILE.html",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled photos: average precision, precision and recall, and the best --conf.

    \b
    detect eval VOC2007 --report voc.html
    detect eval labels.json -m best.onnx
    detect eval labels.json --predictions detections/coco.json
    """
    page = page and file_to_write(page, "--report", ".html")
    labelled = read_dataset(dataset, split=split, images=images, needs_photos=not predictions)
    if predictions:
        _refuse_model_options(model, options)
        model = str(predictions)
        classes = [str(name) for name in options["classes"] or ()]
        report = evaluate_saved(predictions, labelled, conf=conf, classes=classes)
    else:
        options["conf"] = conf = labelled.confidence if conf is None else conf
        with Bars() as bars:
            detector = detect.Detector(model, on_progress=bars, **options)
            print_assumptions(detector.model)
            report = evaluate(detector, labelled, partial(bars, "Scoring", unit="photos"))
    if as_json:
        print_json(report.as_json() | {"model": model, "conf": conf})
    else:
        _print_scores(report)
        _print_errors(report)
    if page:
        from detect.evaluation.page import write_page

        page.parent.mkdir(parents=True, exist_ok=True)
        write_page(report, page, f"{Path(model).name} on {dataset}")
        print_note(f"Saved to {printable(page)}")
    for note in report.notes:
        print_note(note, "yellow")
    if report.unknown:
        print_note(f"Not scored, since the model has no such class: {', '.join(report.unknown)}.")
    for failure in report.failures:
        print_error(failure)
    if report.failures:
        print_note(
            f"{len(report.failures):,} of {report.photos:,} photos failed; their objects count as missed."
        )
        raise typer.Exit(INPUT_FAILED)


def _refuse_model_options(model: str, options: Options) -> None:
    given = [name for name, value in options.items() if name != "classes" and value != DEFAULTS.get(name)]
    if model != DEFAULT_MODEL or given:
        flag = given[0].replace("_", "-") if given else "model"
        raise InputError(f"--predictions runs no model, so --{flag} has no use. --conf and --classes do.")


def _print_scores(report: Report) -> None:
    keys = [key for key in report.means if key not in _SIZES]
    rows = []
    for row in (*report.classes, report.overall):
        figures = [*(row.metrics[key] for key in keys), row.best.precision, row.best.recall, row.best.f1]
        rows.append([row.name, f"{row.objects:,}", *map(percent, figures), confidence_text(row.best)])
    headings = ["objects", *(AP_NAMES[key] for key in keys), "precision", "recall", "F1", "conf"]
    scores = table(["class", *(f">{heading}" for heading in headings)], rows)
    scores.rows[-1].style = "bold"
    stdout.print(scores)
    summary = f"\n{METRIC_NAMES[report.metric]} {report.map:.1f} on {counted(report.photos, 'photo')}"
    if report.metric == "coco":
        summary += ": " + ", ".join(f"{AP_NAMES[key]} {percent(report.means[key])}" for key in _SIZES)
    stdout.print(summary)
    if (best := report.best).f1:
        stdout.print(
            f"Best F1 {best.f1:.1f} at --conf {confidence_text(best)}: "
            f"precision {best.precision:.1f}, recall {best.recall:.1f}"
        )


def _print_errors(report: Report) -> None:
    if mix_ups := [f"{label} as {box} ({count:,})" for label, box, count in report.mix_ups[:_LISTED]]:
        stdout.print(printable(f"Most confused: {', '.join(mix_ups)}"))
    if photos := report.worst_photos[:_LISTED]:
        rows = (
            (len(one.missed), len(one.false_positives), len(one.true_positives), one.path) for one in photos
        )
        stdout.print()
        stdout.print(table((">missed", ">false", ">right", "worst photos"), rows))
