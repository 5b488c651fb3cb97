"""What was found in one photo or frame, and where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from detect.arrays import Pixels
from detect.detections import Detections


@dataclass(frozen=True, eq=False)
class Result:
    source: str
    detections: Detections
    width: int = 0
    height: int = 0
    frame: int = 0
    time: float | None = None
    """Seconds from the start of the video."""
    error: str | None = None
    """Why the source failed; there are then no detections."""
    pixels: Pixels | None = field(default=None, repr=False)
    """The upright BGR image."""

    @cached_property
    def boxes(self) -> list[dict[str, Any]]:
        """The detections as plain values, rounded once for every output."""
        found = self.detections
        rows = zip(found.class_id.tolist(), found.confidence.tolist(), found.xyxy.tolist(), strict=True)
        return [
            {
                "label": found.names[class_id],
                "class_id": class_id,
                "confidence": round(confidence * 1e5) / 1e5,
                "xyxy": [round(value * 100) / 100 for value in corners],
            }
            for class_id, confidence, corners in rows
        ]

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        if self.error is not None:
            return {"source": self.source, "error": self.error}
        when = {} if self.time is None else {"time": round(self.time, 6)}
        size = {"width": self.width, "height": self.height}
        return {"source": self.source, "frame": self.frame, **when, **size, "detections": self.boxes}

    @classmethod
    def from_json(cls, record: dict[str, Any], names: Sequence[str]) -> "Result":
        boxes = record.get("detections", [])
        found = Detections(
            np.array([box["xyxy"] for box in boxes], np.float32).reshape(-1, 4),
            np.array([box["confidence"] for box in boxes], np.float32),
            np.array([box["class_id"] for box in boxes], np.int64),
            names,
        )
        known = ("width", "height", "frame", "time", "error")
        return cls(record["source"], found, **{key: record[key] for key in known if key in record})

    @classmethod
    def failure(cls, source: str, error: str) -> "Result":
        return cls.from_json({"source": source, "error": error}, ())
