"""`detect SOURCE...`"""

from typing import Annotated

from typer import Argument

from detect.cli.console import print_json
from detect.cli.options import DEFAULT_MODEL, Conf, DetectorFlags, ModelName


def command(
    sources: Annotated[list[str], Argument(metavar="SOURCE...")],
    flags: DetectorFlags,
    model: ModelName = DEFAULT_MODEL,
    conf: Conf = 0.25,
) -> None:
    """Find objects in photos."""
    detector = flags.detector(model, conf=conf)
    for source in sources:
        print_json(detector(source).labels)
