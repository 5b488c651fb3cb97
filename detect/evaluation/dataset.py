"""Labelled photos, in the one form that every label format is read into, and what their readers share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from detect.errors import InputError
from detect.media.sources import PHOTO_SUFFIXES

type Metric = Literal["voc07", "coco"]
type Box = tuple[float, float, float, float]

MAX_LABEL_BYTES = 1 << 30
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, OverflowError, RecursionError)


class Label(NamedTuple):
    """One object that is there to be found."""

    class_id: int
    xyxy: Box
    """Corners in pixels, or in fractions of the photo where the data set says so."""
    ignored: bool = False
    """VOC's `difficult` or COCO's `iscrowd`: finding it and missing it both go unscored."""
    area: float = 0
    """COCO sorts objects into small, medium and large by their outline's area, not their box's; 0 if unknown."""


class LabelledPhoto(NamedTuple):
    path: Path
    labels: Sequence[Label]
    size: tuple[int, int] | None = None
    """The width and height that the labels were made for, if they say."""


@dataclass(frozen=True)
class Dataset:
    names: Sequence[str]
    photos: Sequence[LabelledPhoto]
    metric: Metric
    fractional: bool = False
    """Whether corners are fractions of a size that only the photo itself can tell."""

    coco_ids: tuple[Sequence[Any], Sequence[Any]] | None = None
    """What a COCO file calls each photo, and each class."""

    @property
    def confidence(self) -> float:
        """The customary cut-off for this metric."""
        return 0.005 if self.metric == "voc07" else 0.001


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


def corners(left: float, top: float, right: float, bottom: float) -> Box:
    if not (0 <= right - left < math.inf and 0 <= bottom - top < math.inf):
        raise ValueError("a box has a negative size, or a corner that is not a finite number")
    return left, top, right, bottom


def stated_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """Labelling tools write 0 or nothing when they did not look."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def photos_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in PHOTO_SUFFIXES)
