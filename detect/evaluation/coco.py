"""Reads a COCO annotation file."""

import json
from itertools import product
from pathlib import Path
from typing import Any

from detect.errors import InputError
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto, corners, parsing, stated_size


def read_coco(path: Path, images: Path | None = None, needs_photos: bool = True) -> Dataset:
    with parsing(path, "a COCO annotation file"):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not an object with images, categories and annotations")
        categories, entries = _by_id(content, "categories"), _by_id(content, "images")
        class_ids = {category: index for index, category in enumerate(categories)}
        labels: dict[Any, list[Label]] = {image: [] for image in entries}
        for annotation in content["annotations"]:
            image, category = annotation["image_id"], annotation["category_id"]
            if image not in labels or category not in class_ids:
                raise ValueError(
                    f"an annotation has image {image} and category {category}; one is not listed"
                )
            labels[image].append(_label(annotation, class_ids[category]))

        files = [str(entry["file_name"]).replace("\\", "/") for entry in entries.values()]
        folder = images or _photo_folder(path, files, needs_photos)
        photos = [
            LabelledPhoto(folder / file, labels[image], stated_size(entry.get("width"), entry.get("height")))
            for file, (image, entry) in zip(files, entries.items(), strict=True)
        ]
        names = [str(category["name"]) for category in categories.values()]
        return Dataset(names, photos, "coco", coco_ids=(list(entries), list(categories)))


def _by_id(content: dict[str, Any], key: str) -> dict[Any, Any]:
    """In order of id, which is how COCO's own tools break ties between equal scores."""
    entries = {entry["id"]: entry for entry in sorted(content[key], key=lambda entry: entry["id"])}
    if len(entries) < len(content[key]):
        raise ValueError(f"two of its {key} have the same id")
    return entries


def _label(annotation: Any, class_id: int) -> Label:
    left, top, width, height = map(float, annotation["bbox"])
    box = corners(left, top, left + width, top + height)
    is_crowd = bool(int(annotation.get("iscrowd") or 0))
    return Label(class_id, box, is_crowd, area=float(annotation.get("area") or 0))


def _photo_folder(path: Path, files: list[str], required: bool) -> Path:
    """The photos lie beside the file, or as in COCO's download: annotations/instances_X.json and X/."""
    split = path.stem.rpartition("_")[2]
    parents = (path.parent, path.absolute().parent.parent)
    for parent, name in product(parents, (split, f"images/{split}", "images", "")):
        if not files or any((parent / name / file).is_file() for file in files[:20]):
            return parent / name
    if not required:
        return path.parent
    raise InputError(
        f"The photos of {path}, such as {files[0]}, are not near it: give their folder as --images."
    )
