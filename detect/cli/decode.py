"""`detect decode MAPS -m MODEL`"""

from pathlib import Path
from time import perf_counter
from typing import Annotated

from typer import Argument

from detect.cli.console import print_json, print_note, printable, stderr
from detect.cli.options import (
    DEFAULT_MODEL,
    OUTPUT,
    Conf,
    DetectorFlags,
    Json,
    ModelName,
    NoSave,
    Output,
    ShowTiming,
    option,
)
from detect.cli.progress import Bars


def command(
    maps: Annotated[Path, Argument(metavar="MAPS", help="NCHW maps: a .npy, or a .npz keyed by layer name.")],
    flags: DetectorFlags,
    model: ModelName = DEFAULT_MODEL,
    conf: Conf = 0.25,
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
    from detect.errors import InputError
    from detect.media.maps import read_maps
    from detect.outputs.result import Result
    from detect.pipeline.decoding import Decoder
    from detect.pipeline.job import Job

    started = perf_counter()
    arrays = read_maps(maps)
    with Bars() as bars:
        detector = flags.detector(flags.load(model, bars), conf=conf, timing=timing, on_progress=bars)
        if image is None:
            height, width = detector.model.preprocessing.size
            job, result = None, Result(str(maps), detector.decode(arrays), width, height)
        else:
            job = Job(image, output, annotate=not no_save)
            if image.is_dir() or [source.kind for source in job.sources] != ["photo"]:
                raise InputError(f"--image takes one photo, which {image} is not.")
            (result,) = job.run(Decoder(detector, arrays))
            if result.error:
                raise InputError(f"{image}: {result.error}")
    if as_json:
        print_json(result.as_json())
    else:
        print_boxes(result)
    if job and job.only_file:
        print_note(f"Saved to {printable(short_path(job.only_file))}")
    if timing:
        print_ops(stderr, detector.timing)
        print_stages(stderr, detector.timing.stages, perf_counter() - started)
