"""`detect bench MODEL`"""

from typing import Annotated

from typer import Argument

from detect.cli.console import print_json, printable, stdout
from detect.cli.options import DEFAULT_MODEL, DEVICE, Conf, DetectorFlags, Json, option
from detect.cli.progress import Bars


def command(
    flags: DetectorFlags,
    model: Annotated[
        str, Argument(metavar="MODEL", help="A name, a config, or a weights or network file.")
    ] = DEFAULT_MODEL,
    conf: Conf = 0.25,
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

    with Bars() as bars:
        loaded = flags.load(model, bars)
        measured = benchmark(loaded, seconds, **flags.keywords() | {"conf": conf, "on_progress": bars})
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
