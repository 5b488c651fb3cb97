"""What the readers of label formats share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detect.errors import InputError
from detect.media.sources import PHOTO_SUFFIXES

MAX_LABEL_BYTES = 1 << 30
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, OverflowError, RecursionError)


@contextmanager
def parsing(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns whatever is wrong with a label file into an error that names it."""
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise ValueError(f"it is over the limit of {MAX_LABEL_BYTES >> 30} GB")
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. If it is {what}, save it as UTF-8.") from error
    except KeyError as error:
        raise InputError(f"{path} cannot be read as {what}: {error} is missing") from error
    except _MALFORMED + errors as error:
        raise InputError(f"{path} cannot be read as {what}: {error}") from error


def read_lines(path: Path) -> list[str]:
    with parsing(path, "a text file"):
        return path.read_text("utf-8-sig").rstrip().split("\n")


def corners(left: float, top: float, right: float, bottom: float) -> tuple[float, float, float, float]:
    if not (0 <= right - left < math.inf and 0 <= bottom - top < math.inf):
        raise ValueError("a box has a negative size, or a corner that is not a finite number")
    return left, top, right, bottom


def stated_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """Labelling tools write 0 or nothing when they did not look."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def photos_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in PHOTO_SUFFIXES)
