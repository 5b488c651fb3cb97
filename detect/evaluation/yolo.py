"""Reads YOLO labels: for each photo, a text file of `class cx cy w h` in fractions of its size."""

__lazy_modules__ = ["yaml"]

from pathlib import Path
from typing import Any

import yaml

from detect.errors import InputError
from detect.evaluation.dataset import (
    Dataset,
    Label,
    LabelledPhoto,
    corners,
    parsing,
    photos_under,
    read_lines,
)

_MAX_FRACTION = 2  # labels may overhang the photo a little; pixels are far larger


def read_yolo(path: Path, split: str | None = None, images: Path | None = None) -> Dataset:
    """`path` is a data set's YAML file, or a folder with labels and a list of classes."""
    folder = path if path.is_dir() else path.parent
    listing = _class_list(folder) if path.is_dir() else path
    description = _read_description(listing)
    if images is None and (split or "val") in description:
        pairs = [
            (photo, _label_path(photo)) for photo in _listed_photos(listing, description, split or "val")
        ]
    else:
        labels = _subfolder(folder, "labels", split)
        images = images or _subfolder(folder, "images", split)
        pairs = [(photo, labels / photo.relative_to(images)) for photo in photos_under(images)]
    names = description["names"]
    photos = [LabelledPhoto(photo, _read_labels(label_path, len(names))) for photo, label_path in pairs]
    return Dataset(names, photos, "coco", fractional=True)


def _class_list(folder: Path) -> Path:
    for pattern in ("data.yaml", "*.yaml", "*.yml", "classes.txt", "labels/classes.txt", "*.names"):
        if len(found := list(folder.glob(pattern))) == 1:
            return found[0]
    raise InputError(
        f"{folder} is not a data set. Give a VOC folder, a COCO .json file, "
        "or a folder of YOLO labels with their class names in data.yaml or classes.txt."
    )


def _read_description(path: Path) -> dict[str, Any]:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {"names": [line.strip() for line in read_lines(path)]}
    with parsing(path, "a YOLO data set's description", yaml.YAMLError):
        # BaseLoader builds only text, lists and mappings, so a class called "no" or "1" keeps its name.
        description = yaml.load(path.read_bytes(), yaml.BaseLoader)
        if not isinstance(description, dict):
            raise ValueError("it is not a mapping")
        if "kpt_shape" in description:
            raise ValueError("its labels are key points, which would be mistaken for outlines")
        names = description["names"]
        if isinstance(names, dict):
            names = [names[str(index)] for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("'names' is not a list of class names")
        return description | {"names": names}


def _subfolder(folder: Path, kind: str, split: str | None) -> Path:
    part = split or "val"
    unsplit = [] if split else [kind, ""]
    for candidate in (f"{kind}/{part}", f"{part}/{kind}", part, *unsplit):
        if (folder / candidate).is_dir():
            return folder / candidate
    raise InputError(f"{folder} has no split called '{split}'.")


def _listed_photos(path: Path, description: dict[str, Any], split: str) -> list[Path]:
    """A split is a folder, a text file of paths, or a list of those."""
    with parsing(path, "a YOLO data set's description"):
        roots = (path.parent / description.get("path", ""), path.parent)
        photos = []
        entries = description[split]
        for entry in entries if isinstance(entries, list) else [entries]:
            # Roboflow writes ../valid/images for a folder that lies beside the file.
            places = [root / entry for root in roots] + [path.parent / entry.removeprefix("../")]
            place = next(filter(Path.exists, places), None)
            if not entry or place is None:
                raise ValueError(f"its {split} photos are not at '{entry}'")
            if place.is_dir():
                photos += photos_under(place)
            else:
                photos += [place.parent / line.strip() for line in read_lines(place) if line.strip()]
        return photos


def _label_path(photo: Path) -> Path:
    """But for the suffix. The photo's last `images` folder becomes `labels`, or else they share a folder."""
    for folder in photo.absolute().parents:
        if folder.name == "images" and folder.with_name("labels").is_dir():
            return folder.with_name("labels") / photo.absolute().relative_to(folder)
    return photo


def _read_labels(label_path: Path, classes: int) -> list[Label]:
    """A photo with no file of labels shows no object."""
    path = next(filter(Path.is_file, (Path(f"{label_path}.txt"), label_path.with_suffix(".txt"))), None)
    if path is None:
        return []
    labels = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                labels.append(_label(line, classes))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return labels


def _label(line: str, classes: int) -> Label:
    class_id, *values = map(float, line.split())
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"class {class_id:g} is not in the list of classes")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"a label is `class cx cy w h` or an outline, but this has {len(values) + 1} numbers"
        )
    if not all(abs(value) <= _MAX_FRACTION for value in values):
        raise ValueError("positions must be fractions of the photo's size, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        return Label(int(class_id), corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    xs, ys = values[::2], values[1::2]
    return Label(int(class_id), (min(xs), min(ys), max(xs), max(ys)))
