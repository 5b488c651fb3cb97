"""What a user can say about a model and how it runs. Everything that takes these takes them as keywords.

An entry's `Flag` puts it on the command line too.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Annotated, Literal, NamedTuple, TypedDict, cast


class Flag(NamedTuple):
    """How an option appears on the command line."""

    help: str
    metavar: str = ""
    """What --help calls its value."""
    parse: Callable[[str], object] | None = None
    """Reads the value from text. Its ValueError says what the flag takes. Numbers and switches need none."""
    opposite: str = ""
    """The switch that turns it off."""


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,5})(?:[xX×]([1-9]\d{0,5}))?", text.strip())
    if not match:
        raise ValueError("a size such as 416, or WIDTHxHEIGHT such as 640x384")
    width, height = match[1], match[2] or match[1]
    return int(height), int(width)


def _parse_per_channel(text: str) -> tuple[float, ...]:
    try:
        fractions = [part.partition("/") for part in text.split(",")]
        values = tuple(float(numerator) / float(denominator or 1) for numerator, _, denominator in fractions)
    except (ValueError, ZeroDivisionError):
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise ValueError("one number or three, such as 1/255 or 104,117,123")
    return values * 3 if len(values) == 1 else values


def _parse_anchors(text: str) -> list[float]:
    try:
        return [float(side) for side in re.findall(r"[^][(),;\s]+", text)]
    except ValueError:
        raise ValueError("widths and heights, such as 10,13,16,30") from None


def _parse_list(text: str) -> list[str] | None:
    return [name.strip() for name in text.split(",") if name.strip()] or None


class ModelOptions(TypedDict, total=False):
    """How a model is read. Each one that is given, and not None, wins over configs and model files."""

    network: Annotated[
        str | PathLike[str] | None, Flag("The cfg or prototxt, if it is not beside the weights.", "FILE", str)
    ]
    names: Annotated[str | PathLike[str] | None, Flag("Class names, one per line.", "FILE", str)]
    imgsz: Annotated[
        int | tuple[int, int] | None,
        Flag("The network's input size: 416, or WIDTHxHEIGHT.", "SIZE", _parse_size),
    ]
    """In Python, a pair is (height, width)."""
    letterbox: Annotated[bool | None, Flag("Pad photos to that size, or stretch them.", opposite="--stretch")]
    channels: Annotated[
        Literal["rgb", "bgr"] | None, Flag("The colour order that the model wants.", "rgb|bgr")
    ]
    mean: Annotated[
        float | Sequence[float] | None,
        Flag("The model gets (pixel - mean) * scale, in its order.", "A,B,C", _parse_per_channel),
    ]
    scale: Annotated[float | Sequence[float] | None, Flag("See --mean.", "S[,S,S]", _parse_per_channel)]
    family: Annotated[str | None, Flag("An ONNX model's family, where its structure leaves doubt.", "NAME")]
    anchors: Annotated[
        Sequence[float] | None,
        Flag("For an ONNX file without them: in pixels, the finest map's first.", "W,H,...", _parse_anchors),
    ]


class FilterOptions(TypedDict, total=False):
    """Which boxes are kept."""

    conf: Annotated[float, Flag("Keep boxes above this confidence.", "0..1")]
    iou: Annotated[
        float | None, Flag("Of boxes that overlap more, keep the best. Default: the model's.", "0..1")
    ]
    classes: Annotated[
        Iterable[str | int] | str | None,
        Flag("Only these classes, by name or number: person,car.", "LIST", _parse_list),
    ]
    agnostic: Annotated[bool, Flag("Of boxes that overlap, keep one whatever their classes.")]
    max_det: Annotated[int, Flag("The most boxes per photo, or per tile.", "N")]


class TileOptions(TypedDict, total=False):
    """How a large photo is searched."""

    tile: Annotated[bool, Flag("Find small objects in large photos, tile by tile.")]
    tile_size: Annotated[int | None, Flag("A tile's side in pixels. Default: the model's input.", "N")]


class DeviceOptions(TypedDict, total=False):
    """Where and how a model runs."""

    device: Annotated[str | int | None, Flag("A number or part of a name from `detect devices`.", "D", str)]
    half: Annotated[bool, Flag("Store weights and maps as float16.")]
    batch: Annotated[int | None, Flag("Photos per launch. Default: by device.", "N")]


class Options(ModelOptions, FilterOptions, TileOptions, DeviceOptions, total=False):
    """A Detector's keywords."""

    features: bool
    """Gives each box a unit vector, pooled from the backbone."""


DEFAULT_MODEL = "builtin-yolo"
DEFAULTS = Options(conf=0.25, agnostic=False, max_det=300, tile=False, half=False)
"""The rest default to None: the model's or the device's own."""


def split_options(options: Options) -> tuple[ModelOptions, Options]:
    """Those that loading a model takes, and the rest."""
    loading = {name: value for name, value in options.items() if name in ModelOptions.__optional_keys__}
    rest = {name: value for name, value in options.items() if name not in loading}
    return cast(ModelOptions, loading), cast(Options, rest)
