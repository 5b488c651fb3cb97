"""Reads a PASCAL VOC folder: Annotations/*.xml, JPEGImages/ and, optionally, ImageSets/Main/SPLIT.txt."""

from pathlib import Path
from xml.etree import ElementTree

from detect.errors import InputError
from detect.evaluation.dataset import (
    Box,
    Dataset,
    Label,
    LabelledPhoto,
    corners,
    parsing,
    photos_under,
    read_lines,
    stated_size,
)

type _Object = tuple[str, Box, bool]
"""Its class, its corners, and whether it is difficult."""


def annotation_folder(folder: Path) -> Path:
    return _subfolder(folder, "Annotations", "annotations")


def _subfolder(folder: Path, *names: str) -> Path:
    return next((folder / name for name in names if (folder / name).is_dir()), folder)


def read_voc(folder: Path, split: str | None = None, images: Path | None = None) -> Dataset:
    """With no split named: the test split if there is one, else every annotation."""
    annotations = annotation_folder(folder)
    listing = folder / "ImageSets" / "Main" / f"{split or 'test'}.txt"
    if split or listing.is_file():
        stems = [line.strip() for line in read_lines(listing) if line.strip()]
    else:
        stems = sorted(_stem(path, annotations) for path in annotations.rglob("[!.]*.xml"))

    photos = _photos_by_name(images or _subfolder(folder, "JPEGImages", "images"), stems)
    contents = {stem: _read_annotation(annotations / f"{stem}.xml") for stem in stems}
    names = sorted({name for objects, _ in contents.values() for name, *_ in objects})
    ids = {name: index for index, name in enumerate(names)}
    labelled = [
        LabelledPhoto(photos[stem], [Label(ids[name], box, hard) for name, box, hard in objects], size)
        for stem, (objects, size) in contents.items()
    ]
    return Dataset(names, labelled, "voc07")


def _stem(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def _photos_by_name(images: Path, stems: list[str]) -> dict[str, Path]:
    """Labels are named after a photo's stem, or after its whole name where two photos share a stem."""
    paths = photos_under(images)
    photos = {_stem(path, images): path for path in paths}
    photos |= {path.relative_to(images).as_posix(): path for path in paths}
    if lacking := [stem for stem in stems if stem not in photos]:
        raise InputError(
            f"{images} has no photo for {len(lacking):,} of the labels, such as {lacking[0]}.xml. "
            "If the photos lie elsewhere, give their folder as --images."
        )
    return photos


def _read_annotation(path: Path) -> tuple[list[_Object], tuple[int, int] | None]:
    with parsing(path, "a VOC annotation"):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
        return [_read_object(element) for element in root.findall("object")], size


def _read_object(element: ElementTree.Element) -> _Object:
    def text(tag: str) -> str:
        if not (value := element.findtext(tag, "").strip()):
            raise ValueError(f"an object has no {tag}")
        return value

    left, top, right, bottom = (float(text(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return text("name"), corners(left - 1, top - 1, right, bottom), difficult  # VOC counts pixels from 1
