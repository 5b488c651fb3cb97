"""The file formats, and their readers."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from detect.errors import ModelError
from detect.formats.config import Config
from detect.model import Model

Reader = Callable[[Path, Path | None, Config], Model]
"""Takes the network file, the weights file if there is one, and the config."""

WHAT_TO_GIVE = "Give a .weights, .caffemodel, .onnx or .toml file, or a name from `detect models`."


@dataclass(frozen=True)
class Format:
    name: str
    network_suffixes: tuple[str, ...]
    weights_suffixes: tuple[str, ...]

    def reader(self) -> Reader:
        """Imported on demand: protobuf and onnx are slow to load."""
        read: Reader = import_module(f"detect.formats.{self.name}").read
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
        if has_suffix(path, (".pt", ".pth")) and _is_pickled(path):
            raise ModelError(
                f"{path} is a PyTorch checkpoint. Export it to ONNX, and give the .onnx file. "
                f"For an Ultralytics model: yolo export model={shlex.quote(str(path))} format=onnx"
            )
        for format in (DARKNET, CAFFE, ONNX):
            if has_suffix(path, format.network_suffixes + format.weights_suffixes):
                return format
    raise ModelError(f"{given[0]} is not a kind of model that detect reads. {WHAT_TO_GIVE}")


def _is_pickled(path: Path) -> bool:
    """Faster R-CNN's network files end in .pt too."""
    with path.open("rb") as file:
        return file.read(2).startswith((b"PK", b"\x80"))
