"""Scores a model on labelled photos."""

from os import PathLike
from pathlib import Path

from detect.errors import InputError
from detect.evaluation.coco import read_coco
from detect.evaluation.dataset import Dataset
from detect.evaluation.report import Report
from detect.evaluation.scoring import evaluate, evaluate_saved
from detect.evaluation.voc import annotation_folder, read_voc
from detect.evaluation.yolo import read_yolo

__all__ = ["Report", "evaluate", "evaluate_saved", "read_dataset"]


def read_dataset(
    path: str | PathLike[str],
    *,
    split: str | None = None,
    images: str | PathLike[str] | None = None,
    needs_photos: bool = True,
) -> Dataset:
    """A VOC folder, a COCO .json file, or YOLO labels. `images` is the photos' folder, if they lie apart.

    Saved predictions can be scored against a COCO file alone, with `needs_photos=False`.
    """
    path, photos = Path(path), None if images is None else Path(images)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if photos and not photos.is_dir():
        raise InputError(f"{photos} is not a folder.")
    dataset = _read(path, split, photos, needs_photos)
    if not dataset.photos:
        raise InputError(
            f"{photos or path} has no photos. If they lie elsewhere, give their folder as --images."
        )
    if not any(photo.labels for photo in dataset.photos):
        raise InputError(f"{path} has no labelled object for any of its photos.")
    return dataset


def _read(path: Path, split: str | None, images: Path | None, needs_photos: bool) -> Dataset:
    if path.is_dir():
        if any(annotation_folder(path).glob("[!.]*.xml")):
            return read_voc(path, split, images)
        if len(exports := list(path.glob("*coco.json"))) != 1:
            return read_yolo(path, split, images)
        path = exports[0]
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, split, images)
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} is not a data set. Give a folder, a COCO .json file or a YOLO .yaml file.")
    if split:
        raise InputError(f"{path} is a COCO file, which holds one split: leave out --split.")
    return read_coco(path, images, needs_photos)
