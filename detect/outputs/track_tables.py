"""The rows of the tables about tracked objects, from an output folder's record."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields

from detect.outputs.record import Entry, Record

_EVENT_COLUMNS = ("event", "track_id", "label", "line", "direction")


@dataclass
class _Object:
    source: str
    track_id: int
    label: str
    first_frame: int
    first_time: float
    last_frame: int = 0
    last_time: float = 0.0
    frames: int = 0
    confidence: float = 0.0


def tracked_videos(record: Record) -> Iterator[Entry]:
    return record.entries(
        "NOT is_photo AND run IN (SELECT id FROM runs WHERE json_extract(settings, '$.track'))"
    )


def objects(record: Record) -> Iterator[Sequence[object]]:
    """A header, and then each object as it leaves."""
    yield [field.name for field in fields(_Object)]
    for entry in tracked_videos(record):
        present: dict[int, _Object] = {}
        for frame in record.frames(entry):
            now = frame["frame"], frame["time"]
            for box in frame["detections"]:
                one = present.setdefault(box["track_id"], _Object(entry.name, box["track_id"], "", *now))
                one.label, one.confidence = box["label"], max(one.confidence, box["confidence"])
                one.last_frame, one.last_time = now
                one.frames += 1
            leaving = (event["track_id"] for event in frame.get("events", ()) if event["event"] == "left")
            yield from (astuple(present.pop(track_id)) for track_id in leaving)
        yield from map(astuple, present.values())


def events(record: Record) -> Iterator[Sequence[object]]:
    yield "source", "frame", "time", *_EVENT_COLUMNS
    for entry in tracked_videos(record):
        for frame in record.frames(entry):
            for event in frame.get("events", ()):
                yield entry.name, frame["frame"], frame["time"], *map(event.get, _EVENT_COLUMNS)


def mot_lines(record: Record, entry: Entry) -> Iterator[str]:
    """MOTChallenge's format, in which frames and pixels count from 1."""
    for frame in record.frames(entry):
        for box in frame["detections"]:
            left, top, right, bottom = box["xyxy"]
            place = ",".join(f"{value:.2f}" for value in (left + 1, top + 1, right - left, bottom - top))
            yield f"{frame['frame'] + 1},{box['track_id']},{place},{box['confidence']},-1,-1,-1\n"
