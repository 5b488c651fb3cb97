"""`--save html`: one page for going through an output folder."""

import os
from collections.abc import Iterator
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from detect.outputs.record import Entry, Record
from detect.outputs.saver import COPY, THUMBNAILS, frame_stem
from detect.outputs.text import printable, script_json


def page(record: Record) -> Iterator[str]:
    head, tail = files("detect.outputs").joinpath("gallery.html").read_text("utf-8").split("/*CARDS*/")
    yield head
    for entry in record.entries():
        yield from (script_json(card) + ",\n" for card in _cards(record, entry))
    yield tail


def _cards(record: Record, entry: Entry) -> Iterator[list[Any]]:
    """A photo's card, or one for each frame of a video that has a thumbnail."""
    saved = record.files(entry.id)
    thumbnails = {file.name for file in saved if file.format == THUMBNAILS}
    copy = next((_address(file.name) for file in saved if file.format == COPY), "")
    for frame in record.frames(entry):
        name = f"{THUMBNAILS}/{entry.stem if entry.is_photo else frame_stem(entry.stem, frame['frame'])}.jpg"
        if name not in thumbnails and not entry.is_photo and frame["frame"]:
            continue
        size = (frame["width"], frame["height"]) * 2
        boxes = [
            [
                printable(box["label"]),
                box["confidence"],
                *(round(100 * at / side, 1) for at, side in zip(box["xyxy"], size, strict=True)),
            ]
            for box in frame["detections"]
        ]
        title = printable(entry.name) + ("" if entry.is_photo else f" at {frame['time']:.1f} s")
        link = copy if entry.is_photo or not copy else f"{copy}#t={frame['time']}"
        yield [title, _address(name) if name in thumbnails else "", link, size[0] / size[1], boxes]


def _address(name: str) -> str:
    return "./" + quote(os.fsencode(name))
