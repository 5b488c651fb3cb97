"""Options that several commands share, each declared once.

A command's parameter whose type is a dataclass stands for all of that class's fields:

    def command(flags: DetectorFlags, model: ModelName = DEFAULT_MODEL, conf: Conf = 0.25) -> None:
        with Bars() as bars:
            detector = flags.detector(model, conf=conf, on_progress=bars)
"""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from detect.errors import InputError

if TYPE_CHECKING:
    from detect.detector import Detector
    from detect.model import Model

DEFAULT_MODEL = "builtin-yolo"
MODEL, FILTER, DEVICE, OUTPUT = "Model", "What to keep", "Device and speed", "Output"


def option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    """An option, under one of the headings of --help."""
    return Option(*names, help=help, rich_help_panel=panel, **settings)


ModelName = Annotated[
    str,
    option(
        MODEL,
        "A name from `detect models`, a .weights, .caffemodel or .onnx file, or a .toml config.",
        "--model",
        "-m",
        metavar="MODEL",
    ),
]
Conf = Annotated[float, option(FILTER, "Keep boxes above this confidence.", metavar="0..1")]
Json = Annotated[bool, option(OUTPUT, "Print JSON in place of tables.", "--json")]
Output = Annotated[
    str | None, option(OUTPUT, "Where files go. Default: ./detections", "--output", "-o", metavar="DIR")
]
NoSave = Annotated[bool, option(OUTPUT, "Write no annotated photos or videos.", "--no-save")]
ShowTiming = Annotated[bool, option(DEVICE, "Print the time per op and per stage.", "--timing")]


class Channels(StrEnum):
    rgb = "rgb"
    bgr = "bgr"


@dataclass(frozen=True)
class DetectorFlags:
    """All of Detector's settings but the model and the confidence, whose defaults differ by command."""

    network: Annotated[
        Path | None, option(MODEL, "The cfg or prototxt, if it is not beside the weights.", metavar="FILE")
    ] = None
    names: Annotated[Path | None, option(MODEL, "Class names, one per line.", metavar="FILE")] = None
    imgsz: Annotated[
        str | None, option(MODEL, "The network's input size: 416, or WIDTHxHEIGHT.", metavar="SIZE")
    ] = None
    letterbox: Annotated[
        bool | None, option(MODEL, "Pad photos to that size, or stretch them.", "--letterbox/--stretch")
    ] = None
    channels: Annotated[Channels | None, option(MODEL, "The colour order that the model wants.")] = None
    mean: Annotated[
        str | None, option(MODEL, "The model gets (pixel - mean) * scale, in its order.", metavar="A,B,C")
    ] = None
    scale: Annotated[str | None, option(MODEL, "See --mean.", metavar="S[,S,S]")] = None
    iou: Annotated[
        float | None,
        option(FILTER, "Of boxes that overlap more, keep the best. Default: the model's.", metavar="0..1"),
    ] = None
    classes: Annotated[
        str | None, option(FILTER, "Only these classes, by name or number: person,car.", metavar="LIST")
    ] = None
    max_det: Annotated[int, option(FILTER, "The most boxes per photo.", metavar="N")] = 300
    device: Annotated[
        str | None, option(DEVICE, "A number or part of a name from `detect devices`.", metavar="D")
    ] = None
    half: Annotated[bool, option(DEVICE, "Store weights and maps as float16.", "--half")] = False
    batch: Annotated[int | None, option(DEVICE, "Photos per launch. Default: by device.", metavar="N")] = None

    def keywords(self) -> dict[str, Any]:
        """The flags as Detector takes them."""
        classes = self.classes and [name.strip() for name in self.classes.split(",") if name.strip()]
        return asdict(self) | {
            "imgsz": None if self.imgsz is None else parse_size(self.imgsz, "--imgsz"),
            "channels": self.channels and self.channels.value,
            "mean": None if self.mean is None else _parse_triple(self.mean, "--mean"),
            "scale": None if self.scale is None else _parse_triple(self.scale, "--scale"),
            "classes": classes or None,
        }

    def load(self, model: str, on_progress: Callable[[str, int, int], None]) -> "Model":
        """The model with whatever weights are at hand, which may be none."""
        from detect.options import ModelOptions
        from detect.zoo.load import load_model

        keywords = self.keywords()
        options = {name: keywords[name] for name in ModelOptions.__annotations__}
        return load_model(model, weights="if_present", on_progress=on_progress, **options)

    def detector(self, model: Any, **settings: Any) -> "Detector":
        keywords = self.keywords() | settings
        from detect.detector import Detector

        return Detector(model, **keywords)


def parse_size(text: str, flag: str) -> tuple[int, int]:
    """416 or WIDTHxHEIGHT, as (height, width)."""
    match = re.fullmatch(r"([1-9]\d{0,5})(?:[xX×]([1-9]\d{0,5}))?", text.strip())
    if not match:
        raise InputError(f"{flag} takes a size such as 416, or WIDTHxHEIGHT such as 640x384, not {text!r}")
    return int(match[2] or match[1]), int(match[1])


def _parse_triple(text: str, flag: str) -> tuple[float, ...]:
    try:
        fractions = [part.partition("/") for part in text.split(",")]
        values = tuple(float(top) / float(bottom or 1) for top, _, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise InputError(f"{flag} takes one number or three, such as 1/255 or 104,117,123, not {text!r}")
    return values * (3 // len(values))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each dataclass parameter spread into that class's fields, for typer to read."""
    groups: dict[str, Any] = {}
    spread: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        else:
            spread.append(parameter)
    for group in groups.values():
        spread += inspect.signature(group).parameters.values()

    @wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    signature = inspect.Signature([p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in spread])
    gather.__signature__ = signature  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in spread}
    return gather
