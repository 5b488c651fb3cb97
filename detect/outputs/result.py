"""What was found in one photo or frame, and where it came from."""

import json
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from detect.arrays import Floats, Pixels
from detect.detections import Detections
from detect.media.sources import Source
from detect.outputs.drafts import Draft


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
    events: Sequence[dict[str, Any]] = ()
    """What tracked objects did in this frame."""
    captured: str | None = None
    """When the photo was taken, in ISO 8601."""
    hidden: Floats | None = field(default=None, repr=False)
    """The boxes to blur, where those are more than the detections."""

    @cached_property
    def boxes(self) -> list[dict[str, Any]]:
        """The detections as plain values, rounded once for every output."""
        found = self.detections
        rows = zip(found.class_id.tolist(), found.confidence.tolist(), found.xyxy.tolist(), strict=True)
        boxes = [
            {
                "label": found.names[class_id],
                "class_id": class_id,
                "confidence": round(confidence * 1e5) / 1e5,
                "xyxy": [round(value * 100) / 100 for value in corners],
            }
            for class_id, confidence, corners in rows
        ]
        if found.track_id is not None:
            for box, track_id in zip(boxes, found.track_id.tolist(), strict=True):
                box["track_id"] = track_id
        if found.keypoints is not None:
            for box, points in zip(boxes, found.keypoints.tolist(), strict=True):
                box["keypoints"] = [[round(x, 2), round(y, 2), round(score, 5)] for x, y, score in points]
        return boxes

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        if self.error is not None:
            return {"source": self.source, "error": self.error}
        return {"source": self.source, **self._findings()}

    @cached_property
    def recorded(self) -> str:
        """The JSON that an output folder keeps: all but the source's name."""
        return json.dumps(self._findings())

    def _findings(self) -> dict[str, Any]:
        when = {} if self.time is None else {"time": round(self.time, 6)}
        size = {"width": self.width, "height": self.height}
        events = {"events": list(self.events)} if self.events else {}
        limit = {"truncated": True} if self.detections.truncated else {}
        return {"frame": self.frame, **when, **size, "detections": self.boxes, **limit, **events}

    @classmethod
    def from_json(cls, record: dict[str, Any], names: Sequence[str]) -> "Result":
        boxes = record.get("detections", [])

        def column(key: str, dtype: type) -> Any:
            return np.array([box[key] for box in boxes], dtype)

        optional = {"track_id": np.int64, "keypoints": np.float32, "features": np.float32}
        found = Detections(
            column("xyxy", np.float32).reshape(-1, 4),
            column("confidence", np.float32),
            column("class_id", np.int64),
            names,
            **{key: column(key, dtype) for key, dtype in optional.items() if boxes and key in boxes[0]},
            truncated="truncated" in record,
        )
        known = ("width", "height", "frame", "time", "error", "events", "captured")
        return cls(record["source"], found, **{key: record[key] for key in known if key in record})

    @classmethod
    def failure(cls, source: str, error: str) -> "Result":
        return cls.from_json({"source": source, "error": error}, ())


class Outcome(NamedTuple):
    """A result with its files, or the end of a video."""

    source: Source
    result: Result | None
    """None for the end of a video that was read whole, or stopped."""
    is_last: bool
    """Whether this finishes the source."""
    drafts: Sequence[Draft] = ()
    checksum: int | None = None
    """Of the source's file; it comes with the last outcome."""
    length: int | None = None
    """How many frames the video has, if it says."""
    is_live: bool = False

    @classmethod
    def failure(cls, source: Source, error: str) -> "Outcome":
        return cls(source, Result.failure(source.name, error), True)

    @property
    def is_frame(self) -> bool:
        """Whether it is one of a video's frames, and so neither a photo nor an end."""
        return self.result is not None and not self.is_last

    def without_pixels(self) -> "Outcome":
        """For sending or keeping."""
        if self.result is None or self.result.pixels is None:
            return self
        light = object.__new__(Result)
        vars(light).update(vars(self.result), pixels=None)  # `replace` would drop the cached properties
        return self._replace(result=light)


class Spool:
    """A queue of outcomes on disk, since a video has no end of frames."""

    def __init__(self, folder: str | None = None) -> None:
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        self._read = self._written = 0

    def add(self, outcomes: Sequence[Outcome]) -> None:
        self._file.seek(self._written)
        self._written += self._file.write(pickle.dumps([one.without_pixels() for one in outcomes]))

    def drain(self) -> Iterator[Outcome]:
        while self._read < self._written:
            self._file.seek(self._read)
            outcomes = pickle.load(self._file)
            self._read = self._file.tell()
            yield from outcomes

    def close(self) -> None:
        self._file.close()
