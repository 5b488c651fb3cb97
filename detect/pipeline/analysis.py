"""What lies between detecting and writing: zones, tracking and counting."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detect.errors import InputError
from detect.media.frames import End
from detect.pipeline.stages import Detected
from detect.regions import Points, Zones
from detect.tracking.lines import LineCounter
from detect.tracking.tracker import WEAK, Tracker


@dataclass(frozen=True)
class Analysis:
    zones: Zones = field(default_factory=Zones)
    track: bool = False
    lines: tuple[Points, ...] = ()
    blur: bool = False
    """A video's objects are then followed too, so that they stay hidden when the model misses them."""

    def settings(self) -> dict[str, Any]:
        """What `--resume` compares."""
        shapes = {"zone": list(map(str, self.zones.polygons)), "line": list(map(str, self.lines))}
        return shapes | {"track": self.track, "blur": self.blur}

    @property
    def follows(self) -> bool:
        return self.track or self.blur

    def lowest_confidence(self, conf: float) -> float:
        """What the model must find, for a run that reports what is above `conf`."""
        return min(conf, WEAK) if self.follows else conf

    def run(self, items: Iterable[Detected | End], conf: float) -> Iterator[Detected | End]:
        videos: dict[str, _Follower] = {}
        """By location, since live sources come interleaved."""
        for item in items:
            if isinstance(item, End):
                videos.pop(item.source.location, None)
            elif item.frame.clip is None:
                try:
                    item = self._in_zones(item)
                    item = (
                        _with(item, detections=item.result.detections.above(conf)) if self.follows else item
                    )
                except InputError as error:  # other photos may be of a size that suits the zone
                    item = End(item.frame.source, str(error))
            elif self.follows:
                location = item.frame.source.location
                videos[location] = videos.get(location) or _Follower(self, conf)
                item = videos[location].update(self._in_zones(item))
            else:
                item = self._in_zones(item)
            yield item

    def _in_zones(self, item: Detected) -> Detected:
        if not self.zones:
            return item
        result = item.result
        return _with(item, detections=self.zones.keep(result.detections, result.width, result.height))


class _Follower:
    """One video's tracker and lines."""

    def __init__(self, analysis: Analysis, conf: float) -> None:
        self._analysis = analysis
        self._tracker, self._counter = Tracker(conf=conf), LineCounter(analysis.lines)

    def update(self, item: Detected) -> Detected:
        frame, result = item
        tracker, strong = self._tracker, result.detections.above(self._tracker.conf)
        tracked = tracker.update(result.detections, result.time, frame.pixels)
        hidden = np.concatenate([strong.xyxy, tracker.expected_boxes()]) if self._analysis.blur else None
        if not self._analysis.track:
            return _with(item, detections=strong, hidden=hidden)
        events = [*tracker.events, *self._counter.update(tracked, result.width, result.height)]
        for event in events:
            if event["event"] == "left":
                self._counter.forget(event["track_id"])
        return _with(
            item, detections=replace(tracked, truncated=strong.truncated), events=events, hidden=hidden
        )


def _with(item: Detected, **changes: Any) -> Detected:
    return Detected(item.frame, replace(item.result, **changes))
