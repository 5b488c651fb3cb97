"""`detect SOURCE...`"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

import typer

import detect
from detect.cli.app import COMMANDS, INPUT_FAILED, INTERRUPTED
from detect.cli.console import print_error, print_note, printable, stderr
from detect.cli.options import DEVICE, FILTER, OUTPUT, Json, ModelName, NoSave, Output, ShowTiming, option
from detect.cli.progress import Bars
from detect.errors import DetectError, InputError
from detect.options import DEFAULT_MODEL, Options

if TYPE_CHECKING:
    from detect.cli.report import Report
    from detect.outputs.window import Window
    from detect.pipeline.backend import Backend
    from detect.pipeline.job import Job
    from detect.pipeline.workers import Workers

_STARTING = "Waiting for a worker"


def _print_version(wanted: bool) -> bool:
    if wanted:
        print(f"detect {detect.__version__}")
        raise typer.Exit
    return wanted


def _complete_command(incomplete: str) -> list[str]:
    """Offering nothing leaves the shell to complete file names."""
    return [name for name in COMMANDS if len(incomplete) > 1 and name.startswith(incomplete)]


@dataclass(frozen=True)
class JobFlags:
    output: Output = None
    save: Annotated[
        list[str] | None,
        option(OUTPUT, "Result files too: coco, yolo, yolo-conf, voc, csv, crops.", metavar="A,B"),
    ] = None
    no_save: NoSave = False
    resume: Annotated[bool, option(OUTPUT, "Skip what an earlier run finished.", "--resume")] = False
    show: Annotated[bool, option(OUTPUT, "Show the results in a window; Q closes it.", "--show")] = False
    stride: Annotated[int, option(FILTER, "Take every Nth frame of a video.", metavar="N")] = 1

    def job(self, sources: list[str]) -> "Job":
        from detect.pipeline.job import Job

        formats = [name.strip().lower() for names in self.save or () for name in names.split(",")]
        return Job(
            _with_stdin(sources),
            self.output,
            save=filter(None, formats),
            annotate=not self.no_save,
            resume=self.resume,
            stride=self.stride,
            show=self.show,
        )


def command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="Photos, videos, folders, wildcards, camera:0, a stream's URL, or - for paths on stdin.",
            autocompletion=_complete_command,
            show_default=False,
        ),
    ],
    options: Options,
    job_flags: JobFlags,
    model: ModelName = DEFAULT_MODEL,
    as_json: Json = False,
    timing: ShowTiming = False,
    processes: Annotated[
        int, option(DEVICE, "Share a large folder among N, to feed a fast GPU.", metavar="N")
    ] = 1,
    scheduler: Annotated[str | None, option(DEVICE, "Run on this Dask cluster.", metavar="ADDRESS")] = None,
    version: Annotated[
        bool, option(None, "Print the version.", "--version", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find objects in photos and videos, on any OpenCL device.

    \b
    detect photo.jpg                       a table, and a copy in ./detections
    detect photos/ --save coco,csv         a whole folder, with result files
    detect clip.mp4 --classes person,car   a video, with its sound kept
    detect camera:0 --show                 live, in a window
    detect photo.jpg -m yolov4-tiny        another model: 80 classes
    """
    from detect.cli.report import Report
    from detect.outputs.window import Window
    from detect.pipeline.backend import Threads

    started = perf_counter()
    has_workers = bool(scheduler) or processes != 1
    if has_workers and (job_flags.show or timing or (scheduler and processes != 1)):
        raise InputError("--scheduler and --processes go neither together nor with --show or --timing.")
    job = job_flags.job(sources)
    with ExitStack() as stack:
        bars = stack.enter_context(Bars())
        report = Report(job.sources, as_json, bars)
        if all(source.error for source in job.sources):
            report.add_failures(job.sources)
            raise typer.Exit(INPUT_FAILED)
        window = stack.enter_context(closing(Window())) if job_flags.show else None
        backend: Backend
        if has_workers:
            bars(_STARTING, 0, None)
            backend = stack.enter_context(closing(_workers(scheduler, processes, model, options)))
            bars(_STARTING, 1, 1)
        else:
            job.read_ahead()
            detector = detect.Detector(model, timing=timing, on_progress=bars, **options)
            backend = Threads(detector)
        for assumption in backend.assumptions:
            print_note(assumption)
        loaded = perf_counter()
        _follow(job, backend, report, window)
    report.print_summary(perf_counter() - loaded)
    if report.images and not report.boxes:
        print_note(_advice(model, options["conf"], len(backend.classes)))
    _print_ending(job, report)
    if timing:
        from detect.cli.timing import print_ops, print_stages

        print_note(f"\nTiming on {detector.device_name}", "bold")
        print_ops(stderr, detector.timing)
        print_stages(stderr, detector.timing.stages | job.timing.stages, perf_counter() - started)
    raise typer.Exit(INTERRUPTED if not job.is_complete else INPUT_FAILED if report.failures else 0)


def _with_stdin(sources: list[str]) -> Iterator[str]:
    for source in sources:
        if source == "-":
            data = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
            for line in filter(bytes.strip, data.split(b"\0") if b"\0" in data else data.splitlines()):
                yield os.fsdecode(line if os.path.lexists(line) else line.strip())
        else:
            yield source


def _workers(scheduler: str | None, processes: int, model: str, settings: Options) -> "Workers":
    from detect.pipeline.cluster import Cluster
    from detect.pipeline.processes import Processes

    return Cluster(scheduler, model, **settings) if scheduler else Processes(processes, model, **settings)


def _follow(job: "Job", backend: "Backend", report: "Report", window: "Window | None") -> None:
    try:
        with _stopping_on_signals(job.stop), closing(job.outcomes(backend)) as outcomes:
            for outcome in outcomes:
                report.add(outcome)
                if window and outcome.result and outcome.result.pixels is not None:
                    window.show_frame(
                        outcome.result.pixels, printable(outcome.source.name), outcome.result.time
                    )
                    if window.dismissed:
                        job.stop()
        report.flush()
    except BrokenPipeError:
        raise
    except (DetectError, OSError) as error:
        if not report.images:
            raise
        report.flush()
        print_error(error)
        print_note("What is finished is kept. Add --resume to go on from here.")
        raise typer.Exit(INPUT_FAILED) from None


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C lets the files under way be finished; a second does not wait."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)
        stop()

    before = {number: signal.signal(number, on_signal) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _advice(model: str, conf: float, classes: int) -> str:
    advice = f"Nothing was found above a confidence of {conf:g}; --conf lowers that."
    if model.startswith("builtin-"):
        advice += (
            f" {model} knows {classes} classes: people, and some animals, vehicles and furniture."
            " For 80 classes, add -m yolov4-tiny"
        )
    return advice


def _print_ending(job: "Job", report: "Report") -> None:
    from detect.cli.report import counted, short_path

    if job.skipped:
        print_note(f"Skipped {counted(job.skipped, 'input')} that an earlier run finished.")
    if job.obstacle:
        print_note(f"{printable(job.obstacle)} is not detect's to overwrite, so results are in a subfolder.")
    if job.output and report.images:
        print_note(f"Saved to {printable(short_path(job.only_file or job.output))}")
    if not job.is_complete:
        print_note("Stopped early." + (" Add --resume to go on from here." if job.output else ""), "yellow")
