"""`detect bench MODEL`"""

from typing import Annotated

from typer import Argument

from detect.cli.console import print_assumptions, print_json, printable, stdout
from detect.cli.options import DEVICE, Json, option
from detect.cli.progress import Bars
from detect.options import DEFAULT_MODEL, Options, split_options


def command(
    options: Options,
    model: Annotated[
        str, Argument(metavar="MODEL", help="A name, a config, or a weights or network file.")
    ] = DEFAULT_MODEL,
    seconds: Annotated[float, option(DEVICE, "How long to measure.", metavar="S")] = 2.0,
    as_json: Json = False,
) -> None:
    """Time a model from array to boxes, and op by op. With no weights at hand it runs on seeded ones.

    \b
    detect bench yolov2 --imgsz 416
    detect bench my.cfg --batch 8 --half --json
    """
    from detect.cli.timing import print_ops
    from detect.pipeline.benchmark import benchmark
    from detect.zoo.load import load_model

    loading, running = split_options(options)
    with Bars() as bars:
        loaded = load_model(model, weights="if_present", on_progress=bars, **loading)
        print_assumptions(loaded)
        measured = benchmark(loaded, seconds, on_progress=bars, **running)
    if as_json:
        print_json(measured.as_json())
        return
    height, width = measured.size
    weights = "its own weights" if loaded.has_weights else "seeded weights"
    what = f"{loaded.name} at {width}×{height}, batch {measured.batch}, {measured.precision}, {weights}"
    stdout.print(printable(f"{what}, on {measured.device}"), style="bold", soft_wrap=True)
    print_ops(stdout, measured.timing)
    stdout.print(
        f"Wall clock: {1e3 * measured.wall:,.2f} ms per batch, {measured.batch / measured.wall:,.1f} images per "
        f"second (median of {measured.runs})",
        soft_wrap=True,
    )
