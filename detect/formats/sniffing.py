"""Recognising what failed downloads leave under a model's name."""

from pathlib import Path

from detect.errors import ModelError

_OPENINGS = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`",
    b"<!doctype": "a web page, not the file itself. Download it again from its direct address",
    b"<html": "a web page, not the file itself. Download it again from its direct address",
    b"<?xml": "an XML document, perhaps a server's error message, not the file itself",
    b"/annex/objects/": "a git-annex pointer, not the file itself. Fetch that with `git annex get`",
}


def impostor(path: Path) -> str | None:
    """What the file is, when it plainly is not part of a model."""
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        return "empty"
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for opening, what in _OPENINGS.items() if start.startswith(opening)), None)


def refuse_impostor(path: Path) -> None:
    if not path.is_file():
        raise ModelError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if what := impostor(path):
        raise ModelError(f"{path} is {what}.")
