"""One crop for each tracked object: from the frame that shows it best."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from detect.media.frames import Frame, Photo
from detect.outputs.drafts import Draft
from detect.outputs.result import Result
from detect.outputs.saver import Saver, cropped

_AT_EDGE = 0.25
"""Multiplies the merit of a box that the picture's edge may have cut."""


@dataclass
class _Best:
    merit: float
    crop: Photo
    label: str


class BestCrops:
    """Give `add` every frame of one video before it is drawn on, and then `finish`."""

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._best: dict[int, _Best] = {}

    def add(self, frame: Frame, result: Result) -> Iterator[Draft]:
        """The crops of the objects that have now left."""
        for box in (box for box in result.boxes if "track_id" in box):
            left, top, right, bottom = box["xyxy"]
            is_at_edge = min(left, top, result.width - right, result.height - bottom) < 0.01 * result.height
            merit = (
                box["confidence"] * ((right - left) * (bottom - top)) ** 0.5 * (_AT_EDGE if is_at_edge else 1)
            )
            best = self._best.get(box["track_id"])
            if best is None or merit > best.merit:
                crop = cropped(frame, box["xyxy"], result)
                self._best[box["track_id"]] = _Best(
                    merit, replace(crop, pixels=crop.pixels.copy()), box["label"]
                )
            else:
                best.label = box["label"]
        yield from (self._save(event["track_id"]) for event in result.events if event["event"] == "left")

    def finish(self) -> list[Draft]:
        return list(map(self._save, list(self._best)))

    def _save(self, track_id: int) -> Draft:
        best = self._best.pop(track_id)
        return self._saver.save_crop("{stem}", track_id, best.label, best.crop)
