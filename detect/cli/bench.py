"""`detect bench MODEL...`"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from detect.cli.console import print_assumptions, print_json, printable, stdout
from detect.cli.options import DEVICE, TOP, Json, Top, TraceFile, option, tracing_to
from detect.cli.progress import Bars
from detect.errors import InputError
from detect.options import DEFAULT_MODEL, Options, split_options

if TYPE_CHECKING:
    from detect.pipeline.benchmark import Benchmark


def command(
    options: Options,
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="MODEL",
            help=f"Names, configs, or weights or network files. Default: {DEFAULT_MODEL}",
            show_default=False,
        ),
    ] = None,
    device: Annotated[
        list[str] | None,
        option(
            DEVICE, "A number or part of a name from `detect devices`. Repeat it to compare.", metavar="D"
        ),
    ] = None,
    compare_half: Annotated[
        bool, option(DEVICE, "Time it with and without --half.", "--compare-half")
    ] = False,
    seconds: Annotated[float, option(DEVICE, "How long to measure each.", metavar="S")] = 2.0,
    top: Top = TOP,
    trace: TraceFile = None,
    as_json: Json = False,
) -> None:
    """Time models from array to boxes, and op by op. One with no weights at hand runs on seeded ones.

    \b
    detect bench yolov2 --imgsz 416
    detect bench yolov3-tiny yolo11n.onnx      side by side
    detect bench --device gpu --device cpu
    detect bench my.cfg --batch 8 --compare-half
    """
    from detect.pipeline.benchmark import benchmark
    from detect.runtime.discovery import choose_device
    from detect.zoo.load import load_model

    if not 0 <= seconds <= 3600:
        raise InputError(f"--seconds takes a number from 0 to 3600, not {seconds}.")
    devices: Sequence[str | None] = device or (None,)
    for choice in devices:  # a wrong one fails before anything is timed
        choose_device(choice)
    halves = [False, True] if compare_half else [options["half"]]
    loading, running = split_options(options)
    measured = []
    with tracing_to(trace), Bars() as bars:
        for source in models or [DEFAULT_MODEL]:
            model = load_model(source, weights="if_present", head="if_known", on_progress=bars, **loading)
            print_assumptions(model)
            for choice, half in product(devices, halves):
                settings = running | {"device": choice, "half": half}
                measured.append(benchmark(model, seconds, on_progress=bars, **settings))
                if as_json:
                    print_json(measured[-1].as_json())
    if not as_json:
        (_print_one if len(measured) == 1 else _print_several)(measured, top)


def _description(measured: "Benchmark") -> str:
    height, width = measured.size
    facts = [f"{measured.model} at {width}×{height}", f"batch {measured.batch}", measured.precision]
    facts.append("its own weights" if measured.has_weights else "seeded weights")
    if not measured.has_head:
        facts.append("without decoding or NMS")
    return printable(f"{', '.join(facts)}, on {measured.device}")


def _print_one(benchmarks: list["Benchmark"], top: int) -> None:
    from detect.cli.timing import print_ops

    (measured,) = benchmarks
    stdout.print(_description(measured), style="bold", soft_wrap=True)
    print_ops(stdout, measured.timing, top)
    stdout.print(
        f"Wall clock: {1e3 * measured.wall:,.3f} ms per batch (median of {measured.runs:,}), "
        f"{measured.images_per_second:,.1f} images per second.",
        soft_wrap=True,
    )


def _print_several(benchmarks: list["Benchmark"], top: int) -> None:
    """Each column is headed by a number, and by what differs between the runs."""
    from detect.cli.timing import print_side_by_side

    varying = [fact for fact in ("model", "precision") if len({getattr(one, fact) for one in benchmarks}) > 1]
    columns = {}
    for number, measured in enumerate(benchmarks, 1):
        stdout.print(f"{number}: {_description(measured)}", soft_wrap=True)
        columns[
            printable(" ".join([f"{number}:", *(getattr(measured, fact) for fact in varying)]).rstrip(":"))
        ] = measured
    stdout.print()
    print_side_by_side(stdout, columns, top)
