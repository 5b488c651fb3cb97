"""The one result type."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from detect.arrays import Array


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first, as parallel arrays."""

    xyxy: NDArray[np.float32]
    """(n, 4) corners in pixels, clipped to the image."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int64]
    """Indices into `names`; a background class is never counted."""
    names: Sequence[str] = field(repr=False)
    """Every class that the model knows."""
    track_id: NDArray[np.int64] | None = None
    keypoints: NDArray[np.float32] | None = None
    """(n, points, 3): x and y in pixels, and a confidence."""
    features: NDArray[np.float32] | None = None
    """(n, channels): a unit vector for each box."""

    @property
    def labels(self) -> list[str]:
        """The class name of each detection."""
        return [self.names[index] for index in self.class_id]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, which: int | slice | Sequence[int] | Array) -> "Detections":
        """Select by index, slice or mask, as in `found[found.confidence > 0.5]`."""
        rows = np.atleast_1d(np.arange(len(self))[which])
        columns = {name: value for name, value in vars(self).items() if name != "names" and value is not None}
        return Detections(names=self.names, **{name: column[rows] for name, column in columns.items()})
