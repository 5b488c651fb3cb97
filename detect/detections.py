"""The one result type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detect.arrays import Array

_COLUMNS = ("xyxy", "confidence", "class_id", "track_id", "keypoints", "features")
_MOST_IN_REPR = 10


class Labels(list[str]):
    """A list that gives a mask when compared with one name, as in `found[found.labels == "dog"]`."""

    def __eq__(self, other: object) -> Any:
        return np.array(self, object) == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first, as parallel arrays."""

    xyxy: NDArray[np.float32]
    """(n, 4) corners in pixels, clipped to the image."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    """Indices into `names`; a background class is never counted."""
    names: Sequence[str]
    """Every class that the model knows."""
    track_id: NDArray[np.int64] | None = None
    keypoints: NDArray[np.float32] | None = None
    """(n, points, 3): x and y in pixels, and a confidence."""
    features: NDArray[np.float32] | None = None
    """(n, channels): a unit vector for each box."""
    truncated: bool = False
    """Whether `max_det` was reached, so that weaker boxes may have been left out."""

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        """One after another, and so no longer best first."""
        names = [name for name in _COLUMNS if getattr(parts[0], name) is not None]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in names
        }
        return replace(parts[0], **columns, truncated=any(part.truncated for part in parts))

    def above(self, confidence: float) -> "Detections":
        """What a run with this higher threshold would have found."""
        kept = self[self.confidence > confidence]
        return replace(kept, truncated=self.truncated and len(kept) == len(self))

    @property
    def labels(self) -> Labels:
        """The class name of each detection."""
        return Labels(self.names[index] for index in self.class_id.tolist())

    def records(self) -> list[dict[str, Any]]:
        """A flat dict of plain values for each detection, as `pandas.DataFrame` takes them. Features are left out."""
        columns: dict[str, Any] = {"class_id": self.class_id, "confidence": self.confidence}
        columns |= zip(("x1", "y1", "x2", "y2"), self.xyxy.T, strict=True)
        if self.track_id is not None:
            columns["track_id"] = self.track_id
        if self.keypoints is not None:
            for index, point in enumerate(self.keypoints.transpose(1, 2, 0)):
                columns |= zip(
                    (f"keypoint_{index}_{part}" for part in ("x", "y", "confidence")), point, strict=True
                )
        rows = zip(self.labels, *(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(("label", *columns), row, strict=True)) for row in rows]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, which: int | slice | Sequence[int] | Array) -> "Detections":
        """Select by index, slice or mask, as in `found[found.confidence > 0.5]`."""
        if isinstance(which, bool | np.bool_ | str):  # NumPy would take a bool for a new axis
            raise TypeError(
                f"Detections are selected by index, slice or mask, not by {which!r}. For one class write"
                ' found[found.labels == "dog"], and for several found[numpy.isin(found.labels, ["dog", "cat"])].'
            )
        rows = np.atleast_1d(np.arange(len(self))[which])
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    def __repr__(self) -> str:
        rows = []
        for row in self[:_MOST_IN_REPR].records():
            track = f" #{row['track_id']}" if "track_id" in row else ""
            rows.append(
                "{label!r}{track} {confidence:.0%} at ({x1:.0f}, {y1:.0f}, {x2:.0f}, {y2:.0f})".format(
                    track=track, **row
                )
            )
        if len(self) > _MOST_IN_REPR:
            rows.append(f"and {len(self) - _MOST_IN_REPR:,} more")
        return f"<Detections: {', '.join(rows) or 'none'}>"
