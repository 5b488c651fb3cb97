"""Result formats that cover the whole folder. They are written from its record, a piece at a time."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, islice, starmap
from typing import Any

import numpy as np

from detect.outputs import labels
from detect.outputs.drafts import Draft, Drafts, read_chunks
from detect.outputs.record import Entry, Record
from detect.outputs.saver import IMAGES, frame_stem, image_suffix
from detect.outputs.text import printable

CSV, COCO = "detections.csv", "coco.json"
_COCO_FOR_CVAT = "annotations/instances_default.json"
_CSV_HEADER = "source,frame,time,label,class_id,confidence,x1,y1,x2,y2,captured,track_id,keypoints\r\n"


@dataclass(frozen=True)
class Contents:
    """All that an output folder holds."""

    record: Record
    classes: Sequence[str]
    drafts: Drafts

    def frames(self, with_features: bool = False, after: int = 0) -> Iterator[tuple[Entry, dict[str, Any]]]:
        for entry in self.record.entries("id > ?", after):
            for frame in self.record.frames(entry, with_features):
                yield entry, frame

    def write(self, format: str, name: str, texts: Iterable[str]) -> Draft:
        return self.drafts.write(format, name, _encoded(texts))

    def extended(self, format: str, name: str, header: str, rows: Callable[[int], Iterable[str]]) -> Draft:
        """A table of lines. `rows` gives those of the sources after an id; the earlier ones are copied."""
        covered = self.record.coverage(name)
        earlier = read_chunks(self.record.path(name)) if covered else [header.encode()]
        draft = self.drafts.write(format, name, chain(earlier, _encoded(rows(covered[0] if covered else 0))))
        self.record.cover(draft)
        return draft


def _encoded(texts: Iterable[str]) -> Iterator[bytes]:
    return ("".join(batch).encode() for batch in batched(texts, 256))


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    """Its files."""
    write: Callable[[Contents], Iterable[Draft]]
    """Each draft's pattern is its name."""
    numbers_classes: bool = True
    """Whether all results in the folder must then have the same classes."""


def csv_rows(entry: Entry, frame: dict[str, Any]) -> str:
    if not frame["detections"]:
        return ""
    text = io.StringIO()
    place = cell(entry.name), frame["frame"], frame.get("time")
    for box in frame["detections"]:
        found = cell(box["label"]), box["class_id"], box["confidence"], *box["xyxy"]
        keypoints = json.dumps(box["keypoints"]) if "keypoints" in box else None
        csv.writer(text).writerow([*place, *found, entry.captured, box.get("track_id"), keypoints])
    return text.getvalue()


def csv_line(values: Iterable[object]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(cell(value) if isinstance(value, str) else value for value in values)
    return text.getvalue()


def cell(text: str) -> str:
    """Spreadsheets would run these as formulas."""
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)


def _csv(contents: Contents) -> Iterator[Draft]:
    yield contents.extended(
        "csv", CSV, _CSV_HEADER, lambda last: starmap(csv_rows, contents.frames(after=last))
    )


def _coco(contents: Contents) -> Iterator[Draft]:
    counts = [0, 0]
    draft = contents.write("coco", COCO, _coco_text(contents, counts))
    contents.record.cover(draft, counts)
    yield draft
    yield contents.drafts.write("coco", _COCO_FOR_CVAT, read_chunks(contents.drafts.path(draft.name)))


def _coco_text(contents: Contents, counts: list[int]) -> Iterator[str]:
    """Keeps `counts` of the images and the annotations. Those wait on disk for the list of images to end."""
    categories = [{"id": number, "name": name} for number, name in enumerate(contents.classes, 1)]
    yield f'{{"info": {{}}, "licenses": [],\n"categories": {json.dumps(categories)},\n"images": ['
    last, counts[:] = contents.record.coverage(COCO) or (0, counts)
    with open(contents.drafts.path(contents.drafts.new_name()), "w+") as annotations:
        with open(contents.record.path(COCO) if last else os.devnull) as earlier:
            yield from _earlier_items(islice(earlier, 3, None), counts[0])
            annotations.writelines(_earlier_items(islice(earlier, 1, None), counts[1]))
        for entry, frame in contents.frames(after=last):
            counts[0] += 1
            image = {"id": counts[0], "file_name": image_name(entry, frame["frame"])}
            image |= {
                key: frame[key] for key in ("width", "height", *(() if entry.is_photo else ("frame", "time")))
            }
            yield _list_item(counts[0], image)
            for box in frame["detections"]:
                counts[1] += 1
                annotations.write(
                    _list_item(counts[1], {"id": counts[1], "image_id": counts[0], **_annotation(box)})
                )
        yield '],\n"annotations": ['
        annotations.seek(0)
        yield from annotations
    yield "]}\n"


def _earlier_items(lines: Iterator[str], count: int) -> Iterator[str]:
    """From a list that `_list_item` wrote, an item to a line."""
    for number, line in enumerate(islice(lines, count)):
        yield (",\n" if number else "\n") + line.removesuffix("]}\n").rstrip("],\n")


def _list_item(number: int, item: dict[str, Any]) -> str:
    return ("\n" if number == 1 else ",\n") + json.dumps(item)


def _annotation(box: dict[str, Any]) -> dict[str, Any]:
    left, top, right, bottom = box["xyxy"]
    width, height = round(right - left, 2), round(bottom - top, 2)
    annotation = {
        "category_id": box["class_id"] + 1,
        "bbox": [left, top, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": box["confidence"],
    }
    if "track_id" in box:
        annotation["attributes"] = {"track_id": box["track_id"]}
    if "keypoints" in box:  # COCO's 2 is visible, and its 1 is placed but hidden
        points = [(x, y, 2 if confidence > 0.5 else 1) for x, y, confidence in box["keypoints"]]
        annotation |= {"keypoints": list(chain.from_iterable(points)), "num_keypoints": len(points)}
    return annotation


def image_name(entry: Entry, frame: int = 0) -> str:
    """Of a clean photo, within the folder of them."""
    if entry.is_photo:
        return entry.stem + image_suffix(entry.location or "")
    return frame_stem(entry.stem, frame) + ".jpg"


def _photo_list(contents: Contents) -> Iterator[Draft]:
    """Only photos that have labels: to a trainer, one without them shows nothing."""

    def lines(last: int) -> Iterator[str]:
        for entry in contents.record.entries("id > ?", last):
            files = contents.record.files(entry.id) if "yolo" in json.loads(entry.formats) else ()
            yield from (
                f"./{file.name}\n" for file in files if file.format == IMAGES and file.name.isprintable()
            )

    yield contents.extended("yolo", labels.PHOTO_LIST, "", lines)


def _features(contents: Contents) -> Iterator[Draft]:
    """An array with a row for each box, and a CSV with the same rows."""

    def boxes() -> Iterator[tuple[Entry, dict[str, Any], dict[str, Any]]]:
        for entry, frame in contents.frames(with_features=True):
            yield from ((entry, frame, box) for box in frame["detections"] if "features" in box)

    width = next((len(box["features"]) for *_, box in boxes()), 0)
    header = io.BytesIO()
    layout = {"descr": "<f4", "fortran_order": False, "shape": (sum(1 for _ in boxes()), width)}
    np.lib.format.write_array_header_1_0(header, layout)
    vectors = (b"".join(box["features"] for *_, box in batch) for batch in batched(boxes(), 256))
    yield contents.drafts.write("features", "features.npy", chain([header.getvalue()], vectors))
    rows = (csv_rows(entry, frame | {"detections": [box]}) for entry, frame, box in boxes())
    yield contents.write("features", "features.csv", chain([_CSV_HEADER], rows))


def _tracks(contents: Contents) -> Iterator[Draft]:
    from detect.outputs import track_tables

    yield contents.write("tracks", "tracks.csv", map(csv_line, track_tables.objects(contents.record)))
    yield contents.write("tracks", "events.csv", map(csv_line, track_tables.events(contents.record)))


def _mot(contents: Contents) -> Iterator[Draft]:
    from detect.outputs import track_tables

    for entry in track_tables.tracked_videos(contents.record):
        yield contents.write("mot", f"mot/{entry.stem}.txt", track_tables.mot_lines(contents.record, entry))


def _gallery(contents: Contents) -> Iterator[Draft]:
    from detect.outputs.gallery import page

    yield contents.write("html", "index.html", page(contents.record))


TABLES = {
    "csv": Table([CSV], _csv, numbers_classes=False),
    "coco": Table([COCO, _COCO_FOR_CVAT], _coco),
    "yolo": Table([labels.PHOTO_LIST], _photo_list, numbers_classes=False),
    "tracks": Table(["tracks.csv", "events.csv"], _tracks, numbers_classes=False),
    "mot": Table([], _mot, numbers_classes=False),
    "features": Table(["features.npy", "features.csv"], _features),
    "html": Table(["index.html"], _gallery, numbers_classes=False),
}
