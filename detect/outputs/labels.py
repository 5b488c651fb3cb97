"""Result formats with one file per photo."""

import json
from collections.abc import Sequence
from xml.etree import ElementTree

from detect.outputs.result import Result
from detect.outputs.text import printable

CLASS_LIST, DESCRIPTION, PHOTO_LIST = "classes.txt", "data.yaml", "train.txt"
YOLO_FOLDERS = {"yolo": "labels", "yolo-conf": "labels-conf"}


def yolo(result: Result, with_confidence: bool) -> bytes:
    lines = []
    for box in result.boxes:
        left, top, right, bottom = box["xyxy"]
        x, y = (left + right) / 2 / result.width, (top + bottom) / 2 / result.height
        width, height = (right - left) / result.width, (bottom - top) / result.height
        confidence = f" {box['confidence']:.5f}" if with_confidence else ""
        lines.append(f"{box['class_id']} {x:.6f} {y:.6f} {width:.6f} {height:.6f}{confidence}\n")
    return "".join(lines).encode()


def yolo_classes(names: Sequence[str]) -> dict[str, bytes]:
    """The class list, in the two files that YOLO tools look for."""
    lines = [printable(name) for name in names]
    numbered = "".join(f"  {id}: {json.dumps(name, ensure_ascii=False)}\n" for id, name in enumerate(lines))
    description = f"train: {PHOTO_LIST}\nval: {PHOTO_LIST}\nnc: {len(names)}\nnames:\n{numbered}"
    return {CLASS_LIST: "".join(f"{name}\n" for name in lines).encode(), DESCRIPTION: description.encode()}


def voc(result: Result, relative: str) -> bytes:
    def add(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag) if tag else parent
        for name, value in values.items():
            ElementTree.SubElement(element, name).text = printable(value)
        return element

    folder, _, name = relative.rpartition("/")
    root = add(ElementTree.Element("annotation"), "", folder=folder, filename=name)
    add(root, "size", width=result.width, height=result.height, depth=3)
    for box in result.boxes:
        left, top, right, bottom = whole_pixels(box["xyxy"], result)
        facts = {"pose": "Unspecified", "truncated": 0, "difficult": 0, "confidence": box["confidence"]}
        item = add(root, "object", name=box["label"], **facts)
        add(item, "bndbox", xmin=left + 1, ymin=top + 1, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    return (ElementTree.tostring(root, "unicode") + "\n").encode()


def whole_pixels(corners: Sequence[float], result: Result) -> tuple[int, int, int, int]:
    """The box rounded to at least one pixel inside the image; right and bottom are exclusive."""
    left, top, right, bottom = map(round, corners)
    left, top = min(left, result.width - 1), min(top, result.height - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)
