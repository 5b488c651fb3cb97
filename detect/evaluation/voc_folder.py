"""Reads a PASCAL VOC folder: Annotations/*.xml, JPEGImages/ and, optionally, ImageSets/Main/SPLIT.txt."""

from pathlib import Path
from xml.etree import ElementTree

from detect.errors import InputError
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto
from detect.evaluation.files import corners, parsing, photos_under, read_lines

_Object = tuple[str, tuple[float, float, float, float], bool]


def read_voc(folder: Path, split: str | None = None) -> Dataset:
    """With no split named: the test split if there is one, else every annotation."""
    annotations = folder / "Annotations" if (folder / "Annotations").is_dir() else folder
    listing = folder / "ImageSets" / "Main" / f"{split or 'test'}.txt"
    if split or listing.is_file():
        stems = [line.strip() for line in read_lines(listing) if line.strip()]
    else:
        stems = sorted(path.stem for path in annotations.glob("[!.]*.xml"))

    images = folder / "JPEGImages" if (folder / "JPEGImages").is_dir() else folder
    photos = photos_under(images)
    # Labels are named after a photo's stem, or after its whole name where two photos share a stem.
    by_name = {path.stem: path for path in photos} | {path.name: path for path in photos}
    if lacking := [stem for stem in stems if stem not in by_name]:
        raise InputError(f"{images} has no photo for {len(lacking)} of the labels, such as {lacking[0]}.xml")

    objects = {stem: _read_objects(annotations / f"{stem}.xml") for stem in stems}
    names = sorted({name for found in objects.values() for name, *_ in found})
    ids = {name: index for index, name in enumerate(names)}
    labelled = [
        LabelledPhoto(by_name[stem], [Label(ids[name], box, difficult) for name, box, difficult in found])
        for stem, found in objects.items()
    ]
    return Dataset(names, labelled, "voc07")


def _read_objects(path: Path) -> list[_Object]:
    with parsing(path, "a VOC annotation"):
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        return [_read_object(element) for element in root.findall("object")]


def _read_object(element: ElementTree.Element) -> _Object:
    def text(tag: str) -> str:
        if not (value := element.findtext(tag, "").strip()):
            raise ValueError(f"an object has no {tag}")
        return value

    left, top, right, bottom = (float(text(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return text("name"), corners(left - 1, top - 1, right, bottom), difficult  # VOC counts pixels from 1
