"""The TOML format that describes a model: its files, input, head and labels."""

import reprlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from detect.errors import ModelError
from detect.formats.settings import Channels, Settings, Triple
from detect.formats.text import read_names, read_text
from detect.graph.preprocessing import Fit

VERSION = 1
MAX_NUMBER = 1e6


@dataclass(frozen=True)
class Config:
    path: Path
    network: str | None = None
    weights: str | None = None
    settings: Settings = field(default_factory=Settings)
    family: str = ""
    description: str = ""
    licence: str = ""

    @property
    def files(self) -> list[str]:
        """The network, then the weights, as written."""
        return [file for file in (self.network, self.weights) if file]


class Table:
    """Hands out a table's values checked, and remembers which keys were asked for."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self._values, self._where = values, where
        self._known: list[str] = []

    def get(self, key: str, fits: Callable[[Any], bool], expected: str) -> Any:
        self._known.append(key)
        value = self._values.get(key)
        if value is not None and not fits(value):
            raise ModelError(f"{self._where}: '{key}' must be {expected}, not {reprlib.repr(value)}.")
        return value

    def text(self, key: str) -> Any:
        return self.get(key, _is_text, "text in quotes")

    def table(self, key: str) -> Any:
        return self.get(key, lambda value: isinstance(value, dict), f"a table, written [{key}]") or {}

    def choice(self, key: str, choices: tuple[str, ...]) -> Any:
        return self.get(key, lambda value: value in choices, f"one of {', '.join(choices)}")

    def count(self, key: str) -> Any:
        return self.get(key, lambda value: type(value) is int and value > 0, "a whole number above 0")

    def triple(self, key: str) -> Triple | None:
        value = self.get(key, _is_triple, "a number, or a list of three")
        if value is None:
            return None
        first, second, third = value if isinstance(value, list) else [value] * 3
        return float(first), float(second), float(third)

    def refuse_others(self) -> None:
        for key in self._values:
            if key not in self._known:
                raise ModelError(f"{self._where}: unknown key '{key}'. Keys are {', '.join(self._known)}.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != "" and "\0" not in value


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_NUMBER


def _is_triple(value: object) -> bool:
    return is_number(value) or (isinstance(value, list) and len(value) == 3 and all(map(is_number, value)))


def _is_labels(value: object) -> bool:
    return _is_text(value) or (isinstance(value, list) and all(map(_is_text, value)))


def read_config(path: Path) -> Config:
    try:
        top = Table(tomllib.loads(read_text(path, strict=True)), str(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid TOML: {error}") from None
    if (version := top.count("version") or VERSION) > VERSION:
        raise ModelError(f"{path} is in format version {version}, which needs a newer release of detect.")
    network, weights = top.text("network"), top.text("weights")
    about = [
        top.get(key, lambda value: isinstance(value, str), "text in quotes") or ""
        for key in ("family", "description", "licence")
    ]
    labels = top.get("labels", _is_labels, "a list of names, or the path of a names file")
    output, head = top.text("output"), top.table("head")
    image = Table(top.table("input"), f"{path}, [input]")
    top.refuse_others()
    if not (network or weights):
        raise ModelError(f'{path} names no model file: it needs a line such as weights = "model.onnx".')

    width, height = image.count("width"), image.count("height")
    if (width is None) != (height is None):
        raise ModelError(f"{path}, [input]: give both 'width' and 'height', or neither.")
    origin = path
    if isinstance(labels, str):
        origin = path.parent / labels
        labels = read_names(origin)
    settings = Settings(
        size=(height, width) if width else None,
        channels=image.choice("channels", get_args(Channels)),
        mean=image.triple("mean"),
        scale=image.triple("scale"),
        fit=image.choice("fit", get_args(Fit)),
        fill=image.get("fill", is_number, "a number"),
        names=None if labels is None else tuple(labels),
        names_origin=str(origin),
        output=output,
        head=head,
    )
    image.refuse_others()
    return Config(path, network, weights, settings, *about)
