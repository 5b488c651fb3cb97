"""Reading the small text files that describe a model."""

from pathlib import Path

from detect.errors import ModelError
from detect.formats.sniffing import refuse_impostor

MAX_TEXT_BYTES = 4 << 20


def read_text(path: Path, *, strict: bool = False) -> str:
    """The file's text, without a byte-order mark and with every line ending as a newline.

    Bytes that are not UTF-8 pass unless `strict`: in a network file they can only be in comments.
    """
    refuse_impostor(path)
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
