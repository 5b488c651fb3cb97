"""The TOML format that describes a model, and the order of precedence: options, config, model file."""

import reprlib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from detect.errors import ModelError
from detect.formats.files import read_names, read_text
from detect.graph.op import Pair
from detect.graph.preprocessing import Fit, Preprocessing
from detect.options import ModelOptions

VERSION = 1
BACKGROUND_NAMES = frozenset({"background", "__background__", "_background_", "bg", "none_of_the_above"})

Channels = Literal["rgb", "bgr", "gray"]
Triple = tuple[float, float, float]
Number = Annotated[float, Meta(ge=-1e6, le=1e6)]
Name = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]

# The string in each annotation completes the error "'key' must be ...".
Text = Annotated[str, "text in quotes"]
OptionalName = Annotated[Name | None, "text in quotes"]
Count = Annotated[Annotated[int, Meta(gt=0)] | None, "a whole number above 0"]
# A tuple of three here would crash msgspec 0.23, in a union with a bounded number.
ThreeNumbers = Annotated[list[Number], Meta(min_length=3, max_length=3)]
PerChannel = Annotated[Number | ThreeNumbers | None, "a number, or a list of three"]


class Input(Struct, frozen=True, forbid_unknown_fields=True):
    """The [input] table."""

    width: Count = None
    height: Count = None
    channels: Annotated[Channels | None, f"one of {', '.join(get_args(Channels))}"] = None
    mean: PerChannel = None
    scale: PerChannel = None
    fit: Annotated[Fit | None, f"one of {', '.join(get_args(Fit))}"] = None
    fill: Annotated[Number | None, "a number"] = None


class ConfigFile(Struct, frozen=True, forbid_unknown_fields=True):
    version: Count = VERSION
    network: OptionalName = None
    weights: OptionalName = None
    family: Text = ""
    description: Text = ""
    licence: Text = ""
    names: Annotated[Name | tuple[Name, ...] | None, "a list of names, or the path of a names file"] = field(
        default=None, name="labels"
    )
    output: OptionalName = None
    """Which layer is the result, in a network with several heads."""
    head: Annotated[dict[str, Any], "a table, written [head]"] = {}
    """Checked by the reader that takes it."""
    input: Annotated[Input, "a table, written [input]"] = Input()


class Config(ConfigFile, frozen=True):
    """What a reader is told: a config, which may be empty, and the user's options, which win over it."""

    names: tuple[str, ...] | None = None
    """As given, so perhaps with a background class."""
    names_origin: str = "The config"
    names_are_guessed: bool = False
    """They come from a file that merely shares the model's folder, so names in the model itself win."""
    options: ModelOptions = {}
    """Checked, and without any that are None."""
    pixels_matter: bool = True
    """False when the model will only be timed, or fed feature maps."""
    is_timed: bool = False
    """A network whose head is unknown then loads without one."""

    @property
    def files(self) -> list[str]:
        """The network, then the weights, as written."""
        return [file for file in (self.network, self.weights) if file]

    @property
    def size(self) -> Pair | None:
        """The (height, width) that is asked for."""
        if imgsz := self.options.get("imgsz"):
            return (imgsz, imgsz) if isinstance(imgsz, int) else imgsz
        height, width = self.input.height, self.input.width
        return (height, width) if height and width else None

    def preprocessing(
        self,
        size: Pair | None,
        channels: Channels,
        mean: Triple | None = None,
        scale: Triple | None = None,
        fit: Fit = "stretch",
        fill: float = 127.5,
    ) -> Preprocessing:
        """Lay the options and the config over what the model's files state. None is what they leave unsaid."""
        options, table = self.options, self.input
        size = self.size or size
        mean = _triple(options.get("mean", table.mean)) or mean
        scale = _triple(options.get("scale", table.scale)) or scale
        order = options.get("channels") or table.channels or channels
        if size is None:
            raise ModelError("The model does not state its input size. Give one with --imgsz.")
        if mean is None and scale is None and self.pixels_matter:
            raise ModelError(
                "The model does not record how its input was prepared. Give --mean and --scale, so that it "
                f"gets (pixel - mean) × scale, and --channels unless it takes {channels.upper()}."
            )
        if (order == "gray") != (channels == "gray"):
            takes = "one gray channel" if channels == "gray" else "three channels"
            raise ModelError(f"The model takes {takes}, so its channels cannot be '{order}'.")
        fit = _with_letterbox(table.fit or fit, options.get("letterbox"))
        return Preprocessing(
            (min(size), max(size)) if fit == "zoom" else size,
            order,
            mean or (0.0, 0.0, 0.0),
            scale or (1.0, 1.0, 1.0),
            fit,
            fill if table.fill is None else table.fill,
        )

    def labels(
        self, count: int, *, background: int | None = None, stated: Sequence[str] | None = None
    ) -> tuple[str, ...]:
        """Names for `count` classes: those given, else those `stated` in the model, else numbers.

        `count` leaves out any background class; `background` is its place among the network's scores.
        """
        if self.names is None or (stated and self.names_are_guessed):
            return tuple(stated or map(str, range(count)))
        names = list(self.names)
        if background is not None and _has_background(names, count, background):
            del names[background]
        if len(names) != count:
            classes = "class" if len(names) == 1 else "classes"
            raise ModelError(
                f"{self.names_origin} names {len(names)} {classes}, but the model has {count}. "
                "Give this model's own names file with --names."
            )
        return tuple(names)


def _triple(values: float | Sequence[float] | None) -> Triple | None:
    if values is None:
        return None
    first, second, third = values if isinstance(values, Sequence) else [values] * 3
    return first, second, third


def _with_letterbox(fit: Fit, letterbox: bool | None) -> Fit:
    """The option keeps the model's own kind of letterbox, if it has one."""
    if letterbox is None:
        return fit
    if fit == "zoom":
        raise ModelError("This model keeps each photo's shape: it cannot be letterboxed or stretched.")
    if not letterbox:
        return "stretch"
    return "letterbox" if fit == "stretch" else fit


def _has_background(names: list[str], count: int, index: int) -> bool:
    return index < len(names) and (len(names) == count + 1 or names[index].lower() in BACKGROUND_NAMES)


def read_config(path: Path) -> Config:
    try:
        values = tomllib.loads(read_text(path, strict=True))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid TOML: {error}") from None
    if isinstance(version := values.get("version"), int) and version > VERSION:
        raise ModelError(f"{path} is in format version {version}, which needs a newer release of detect.")
    file = convert_table(values, ConfigFile, str(path))
    if not (file.network or file.weights):
        raise ModelError(f'{path} names no model file: it needs a line such as weights = "model.onnx".')
    if (file.input.width is None) != (file.input.height is None):
        raise ModelError(f"{path}, [input]: give both 'width' and 'height', or neither.")
    fields, origin = msgspec.structs.asdict(file), path
    if isinstance(file.names, str):
        origin = path.parent / file.names
        fields["names"] = read_names(origin)
    return Config(**fields, names_origin=str(origin))


def convert_table[T: Struct](values: Mapping[str, Any], schema: type[T], where: str) -> T:
    """A TOML table as a struct. An error names the key, and quotes the string in its annotation."""
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        types = {field.encode_name: field.type for field in msgspec.structs.fields(schema)}
        for key, value in values.items():
            if key not in types:
                raise ModelError(f"{where}: unknown key '{key}'. Keys are {', '.join(types)}.") from None
            _check_value(key, value, types[key], where)
        raise ModelError(f"{where}: {error}.") from None


def _check_value(key: str, value: object, annotation: Any, where: str) -> None:
    kind, expected = get_args(annotation)
    if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        convert_table(value, kind, f"{where}, [{key}]")
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise ModelError(f"{where}: '{key}' must be {expected}, not {reprlib.repr(value)}.") from None
