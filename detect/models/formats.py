"""The file formats, and finding the files that go together."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from detect.errors import ModelError
from detect.models.model import Model
from detect.models.settings import Settings

Reader = Callable[[Path, Path | None, Settings], Model]
"""Takes the network file, the weights file if there is one, and the settings."""

NAMES_SUFFIXES = (".names",)


@dataclass(frozen=True)
class Format:
    name: str
    network_suffixes: tuple[str, ...]
    weights_suffixes: tuple[str, ...]

    @property
    def is_one_file(self) -> bool:
        return self.network_suffixes == self.weights_suffixes

    def reader(self) -> Reader:
        """Imported on demand: protobuf and onnx are slow to load."""
        read: Reader = import_module(f"detect.models.{self.name}").read
        return read


DARKNET = Format("darknet", (".cfg",), (".weights", ".backup"))
CAFFE = Format("caffe", (".prototxt", ".pt", ".prototxt.txt"), (".caffemodel", ".npz"))
ONNX = Format("onnx", (".onnx",), (".onnx",))


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def format_of(*paths: Path | None) -> Format:
    """The format of the first path that has a known ending."""
    given = [path for path in paths if path]
    for path in given:
        for format in (DARKNET, CAFFE, ONNX):
            if has_suffix(path, format.network_suffixes + format.weights_suffixes):
                return format
    raise ModelError(
        f"{given[0]} is not a kind of model that detect reads: give a .weights, .caffemodel, .onnx or .toml file."
    )


def companions(path: Path, suffixes: tuple[str, ...], *others: Path) -> list[Path]:
    """The files of one kind beside `path`; only the one that shares a stem with it or `others`, if any does."""
    found = sorted(
        file
        for file in path.parent.iterdir()
        if has_suffix(file, suffixes) and not file.name.startswith(".") and file.is_file()
    )
    for stem in (file.stem for file in (path, *others)):
        for suffix in suffixes:
            if same := [file for file in found if file.name.lower() == stem.lower() + suffix]:
                return same[:1]
    return found
