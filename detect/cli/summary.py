"""The notes that end a run: what would find more, and what became of the files."""

from collections.abc import Sequence

from detect.cli.console import print_error, print_note, printable
from detect.cli.report import Report, counted, short_path
from detect.options import Options
from detect.pipeline.backend import Backend
from detect.pipeline.job import Job

_WORTH_TILING = 6
"""How many times the model's size a photo must be."""
_SMALL_PHOTO = 1000
_MOST_NAMED = 3


def print_advice(report: Report, backend: Backend, model: str, options: Options) -> None:
    if report.images and not report.found:
        advice = f"Nothing was found above a confidence of {options['conf']:g}; --conf lowers that."
        if model.startswith("builtin-"):
            advice += (
                f" {model} knows {len(backend.classes)} classes: people, and some animals, vehicles and furniture."
                " For 80 classes, add -m yolox-s"
            )
        print_note(advice)
    if report.truncated:
        limit = (
            f"The limit of {options['max_det']:,} boxes was reached in {counted(report.truncated, 'image')}"
        )
        print_note(f"{limit}, so there may be more. --max-det raises it.", "yellow")
    if report.longest_side > _SMALL_PHOTO and not (options["tile"] or options.get("tile_size")):
        times = report.longest_side // max(backend.input_size)
        if times >= _WORTH_TILING:
            print_note(
                f"A photo was shrunk {times} times to fit the model. To find small objects, add --tile."
            )


def print_ending(job: Job, report: Report) -> None:
    if job.passed_over:
        kinds = (counted(count, kind) for kind, count in job.passed_over.most_common())
        print_note(f"Passed over: {', '.join(kinds)}.")
    if job.skipped:
        print_note(f"Skipped {counted(job.skipped, 'input')} that an earlier run finished.")
    if job.obstacle:
        print_note(f"{printable(job.obstacle)} is not detect's to overwrite, so results are in a subfolder.")
    if job.kept:
        print_note(
            f"Left as they are, since they were edited or are not detect's: {_some(job.kept)}.", "yellow"
        )
    if job.outdated:
        print_note(f"Removed {counted(job.outdated, 'file')} that showed these sources' earlier results.")
    for name, cause in job.unwritten.items():
        print_error(f"{name} could not be written: {cause}")
    if job.output and report.images:
        print_note(f"Saved to {printable(short_path(job.only_file or job.output))}")
    if job.is_stopped and not job.is_complete:
        print_note("Stopped early." + (" Add --resume to go on from here." if job.output else ""), "yellow")


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(map(printable, names[:_MOST_NAMED])) + (f" and {rest:,} more" if rest > 0 else "")
