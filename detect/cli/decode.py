"""`detect decode MAPS -m MODEL`"""

from pathlib import Path
from time import perf_counter
from typing import Annotated

from typer import Argument

from detect.cli.console import print_assumptions, print_json, print_note, printable, stderr
from detect.cli.options import OUTPUT, TOP, Json, ModelName, NoSave, Output, ShowTiming, option
from detect.cli.progress import Bars
from detect.options import DEFAULT_MODEL, Options, split_options


def command(
    maps: Annotated[Path, Argument(metavar="MAPS", help="NCHW maps: a .npy, or a .npz keyed by layer name.")],
    options: Options,
    model: ModelName = DEFAULT_MODEL,
    image: Annotated[
        Path | None,
        option(OUTPUT, "The photo that the maps came from: boxes are drawn on it.", metavar="FILE"),
    ] = None,
    output: Output = None,
    no_save: NoSave = False,
    as_json: Json = False,
    timing: ShowTiming = False,
) -> None:
    """Get boxes from feature maps that were made elsewhere, by running all that lies downstream of them.

    \b
    detect decode head.npy -m yolov2.cfg --image photo.jpg
    detect decode maps.npz -m deploy.prototxt --json
    """
    from detect.cli.report import print_boxes, short_path
    from detect.cli.timing import print_ops, print_stages
    from detect.detector import Detector
    from detect.errors import InputError
    from detect.media.maps import read_maps
    from detect.outputs.result import Result
    from detect.pipeline.backend import Decoding
    from detect.pipeline.job import Job
    from detect.zoo.load import load_model

    started = perf_counter()
    arrays = read_maps(maps)
    loading, running = split_options(options)
    with Bars() as bars:
        loaded = load_model(model, weights="if_present", on_progress=bars, **loading)
        print_assumptions(loaded)
        detector = Detector(loaded, timing=timing, on_progress=bars, **running)
        if image is None:
            height, width = detector.model.preprocessing.size
            job, result = None, Result(str(maps), detector.decode(arrays), width, height)
        else:
            job = Job(image, output, annotate=not no_save)
            if image.is_dir() or [source.kind for source in job.sources] != ["photo"]:
                raise InputError(f"--image takes one photo, which {image} is not.")
            (result,) = job.run(Decoding(detector, arrays))
            if result.error:
                raise InputError(f"{image}: {result.error}")
    if as_json:
        print_json(result.as_json())
    else:
        print_boxes(result)
    if job and job.only_file:
        print_note(f"Saved to {printable(short_path(job.only_file))}")
    if timing:
        print_ops(stderr, detector.timing, TOP)
        print_stages(stderr, detector.timing.stages, perf_counter() - started)
