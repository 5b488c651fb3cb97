"""A model's files: their format, sniffing for what failed downloads leave, and reading the text ones."""

import shlex
from pathlib import Path
from typing import NamedTuple

from detect.errors import ModelError

MAX_TEXT_BYTES = 4 << 20
WHAT_TO_GIVE = "Give a .weights, .caffemodel, .onnx or .toml file, or a name from `detect models`."

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`",
    b"<!doctype": "a web page, not the file itself. Download it again from its direct address",
    b"<html": "a web page, not the file itself. Download it again from its direct address",
    b"<?xml": "an XML document, perhaps a server's error message, not the file itself",
    b"/annex/objects/": "a git-annex pointer, not the file itself. Fetch that with `git annex get`",
}


class Format(NamedTuple):
    reader: str
    """The module whose `read` takes the network file, the weights file if there is one, and the config."""
    network_suffixes: tuple[str, ...]
    weights_suffixes: tuple[str, ...]


DARKNET = Format("detect.formats.darknet", (".cfg",), (".weights", ".backup"))
CAFFE = Format("detect.formats.caffe", (".prototxt", ".pt", ".prototxt.txt"), (".caffemodel", ".npz"))
ONNX = Format("detect.formats.onnx", (".onnx",), (".onnx",))
DETR = Format("detect.formats.detr", (".json",), (".safetensors",))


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
        for format in (DARKNET, CAFFE, ONNX, DETR):
            if has_suffix(path, format.network_suffixes + format.weights_suffixes):
                return format
    raise ModelError(f"{given[0]} is not a kind of model that detect reads. {WHAT_TO_GIVE}")


def _is_pickled(path: Path) -> bool:
    """Faster R-CNN's network files end in .pt too."""
    with path.open("rb") as file:
        return file.read(2).startswith((b"PK", b"\x80"))


def sniff_bad_download(path: Path) -> str | None:
    """What the file is, when it plainly is not part of a model."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        return "empty"
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for opening, what in _SIGNATURES.items() if start.startswith(opening)), None)


def check_model_file(path: Path) -> None:
    if not path.is_file():
        raise ModelError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if what := sniff_bad_download(path):
        raise ModelError(f"{path} is {what}.")


def read_text(path: Path, *, strict: bool = False) -> str:
    """The file's text, without a byte-order mark and with every line ending as a newline.

    Bytes that are not UTF-8 pass unless `strict`: in a network file they can only be in comments.
    """
    check_model_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ModelError(f"{path} is too large for a text file: the limit is {MAX_TEXT_BYTES >> 20} MB.")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text or (strict and "\N{REPLACEMENT CHARACTER}" in text):
        raise ModelError(f"{path} is not UTF-8 text. If it is the right file, save it as UTF-8.")
    return text


def read_names(path: Path) -> tuple[str, ...]:
    """One class per line."""
    names = tuple(line.strip() for line in read_text(path, strict=True).strip().split("\n"))
    if "" in names:
        raise ModelError(f"{path} has no name for class {names.index('')}: remove or fill its empty line.")
    return names
