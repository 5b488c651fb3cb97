"""Labelled photos, in the one form that every label format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

Metric = Literal["voc07", "coco"]


class Label(NamedTuple):
    """One object that a person marked."""

    class_id: int
    xyxy: tuple[float, float, float, float]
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

    @property
    def confidence(self) -> float:
        """The customary cut-off for this metric."""
        return 0.005 if self.metric == "voc07" else 0.001
