"""`detect SOURCE...`"""

import signal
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
from detect.cli.options import (
    DEVICE,
    FILTER,
    OUTPUT,
    TOP,
    VIDEO,
    Json,
    ModelName,
    NoSave,
    Output,
    ShowTiming,
    Top,
    TraceFile,
    option,
    tracing_to,
)
from detect.cli.progress import Bars
from detect.errors import DetectError, InputError
from detect.options import DEFAULT_MODEL, Options

if TYPE_CHECKING:
    from detect.cli.report import Report
    from detect.outputs.result import Outcome
    from detect.outputs.window import Window
    from detect.pipeline.backend import Backend
    from detect.pipeline.job import Job
    from detect.pipeline.workers import Workers

_STARTING = "Waiting for a worker"
_FORMATS = "csv, coco, yolo, yolo-conf, voc, crops, html, sorted, tracks, mot, features, timing"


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
    save: Annotated[list[str] | None, option(OUTPUT, f"Also: {_FORMATS}.", metavar="A,B")] = None
    no_save: NoSave = False
    only_found: Annotated[bool, option(OUTPUT, "No copy of a photo with nothing in it.", "--only-found")] = (
        False
    )
    no_labels: Annotated[bool, option(OUTPUT, "Draw boxes without labels.", "--no-labels")] = False
    line_width: Annotated[int | None, option(OUTPUT, "In pixels. Default: by the box.", metavar="N")] = None
    blur: Annotated[bool, option(OUTPUT, "Hide what is found, and draw nothing.", "--blur")] = False
    resume: Annotated[bool, option(OUTPUT, "Skip what an earlier run finished.", "--resume")] = False
    show: Annotated[bool, option(OUTPUT, "Show the results in a window; Q closes it.", "--show")] = False
    zone: Annotated[
        list[str] | None, option(FILTER, "Only what stands in this rectangle or polygon.", metavar="X,Y,X,Y")
    ] = None
    track: Annotated[bool, option(VIDEO, "Follow objects, and count each once.", "--track")] = False
    line: Annotated[
        list[str] | None, option(VIDEO, "Count crossings. Pixels, or 0%,50%,100%,50%.", metavar="X,Y,X,Y")
    ] = None
    stride: Annotated[int, option(VIDEO, "Take every Nth frame.", metavar="N")] = 1

    @property
    def formats(self) -> set[str]:
        return {name.strip().lower() for names in self.save or () for name in names.split(",")} - {""}

    def job(self, sources: list[str]) -> "Job":
        from detect.pipeline.job import Job

        later = None
        if "-" in sources:
            from detect.cli.stdin import Paths

            paths, at = Paths(), sources.index("-")
            sources = [source for source in (*sources[:at], *paths.take(), *sources[at:]) if source != "-"]
            later = None if paths.has_ended else paths.groups
        return Job(
            sources,
            self.output,
            save=self.formats,
            annotate=not self.no_save,
            only_found=self.only_found,
            resume=self.resume,
            stride=self.stride,
            show=self.show,
            labels=not self.no_labels,
            line_width=self.line_width,
            blur=self.blur,
            zones=self.zone or (),
            track=self.track,
            lines=self.line or (),
            later=later,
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
    top: Top = TOP,
    trace: TraceFile = None,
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
    detect photo.jpg                        a table, and a copy in ./detections
    detect photos/ --save csv,html          a whole folder, with result files
    detect clip.mp4 --line 0%,50%,100%,50%  count what crosses a line
    detect street.jpg -m yunet --blur       another model; hide faces
    detect camera:0 --show                  live, in a window
    """
    from detect.cli.report import Report
    from detect.cli.summary import print_advice, print_ending
    from detect.outputs.window import Window
    from detect.pipeline.backend import Threads

    started = perf_counter()
    has_workers = bool(scheduler) or processes != 1
    is_profiled = timing or trace is not None or "timing" in job_flags.formats
    if has_workers and (job_flags.show or is_profiled or (scheduler and processes != 1)):
        raise InputError("--scheduler and --processes go neither together nor with --show or timing.")
    options["features"] = "features" in job_flags.formats
    job = job_flags.job(sources)
    with ExitStack() as stack:
        stack.enter_context(tracing_to(trace))
        bars = stack.enter_context(Bars())
        report = Report(job, as_json, bars)
        if job.sources and all(source.error for source in job.sources) and not job.is_open_ended:
            report.add_failures(job.sources)
            print_ending(job, report)
            raise typer.Exit(INPUT_FAILED)
        window = stack.enter_context(closing(Window())) if job_flags.show else None
        backend: Backend
        if has_workers:
            bars(_STARTING, 0, None)
            backend = stack.enter_context(closing(_workers(scheduler, processes, model, options)))
            bars(_STARTING, 1, 1)
        else:
            job.read_ahead()
            detector = detect.Detector(model, timing=is_profiled, on_progress=bars, **options)
            backend = Threads(detector)
        for assumption in backend.assumptions:
            print_note(assumption)
        loaded = perf_counter()
        _follow(job, backend, report, window, bars)
    report.print_summary(perf_counter() - loaded)
    print_advice(report, backend, model, options)
    print_ending(job, report)
    if timing:
        from detect.cli.timing import print_ops, print_stages

        print_note(f"\nTiming on {detector.device_name}", "bold")
        print_ops(stderr, detector.timing, top)
        print_stages(stderr, detector.timing.stages | job.timing.stages, perf_counter() - started)
    has_failed = report.failures or job.unwritten
    raise typer.Exit(INTERRUPTED if not job.is_complete else INPUT_FAILED if has_failed else 0)


def _workers(scheduler: str | None, processes: int, model: str, settings: Options) -> "Workers":
    from detect.pipeline.cluster import Cluster
    from detect.pipeline.processes import Processes

    return Cluster(scheduler, model, **settings) if scheduler else Processes(processes, model, **settings)


def _follow(job: "Job", backend: "Backend", report: "Report", window: "Window | None", bars: Bars) -> None:
    try:
        with _stopping_on_signals(job.stop), closing(job.outcomes(backend, bars)) as outcomes:
            for outcome in outcomes:
                report.add(outcome)
                if window and not job.is_stopped:
                    report.flush()
                    _show(window, outcome, job)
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


def _show(window: "Window", outcome: "Outcome", job: "Job") -> None:
    result, title = outcome.result, printable(outcome.source.name)
    if result is None or result.pixels is None:
        return
    if outcome.is_frame:
        window.show_frame(result.pixels, title, None if outcome.is_live else result.time)
    else:
        window.show_photo(result.pixels, title, lambda: job.is_stopped)
    if window.dismissed:
        job.stop()


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C lets the files under way be finished; a second does not wait."""
    from detect.pipeline.threads import STOP_SIGNALS

    is_main = threading.current_thread() is threading.main_thread()
    # nohup has the hang-up ignored, and so it stays.
    signals = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGINT:  # `timeout` sends its signal twice
            signal.signal(number, signal.default_int_handler)
        stop()

    before = {number: signal.signal(number, on_signal) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
