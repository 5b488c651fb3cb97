import json

import pytest

from detect.errors import InputError
from detect.evaluation import read_dataset
from detect.evaluation.dataset import Label
from detect.evaluation.scoring import positions

BOX = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>50.0</xmax><ymax>60</ymax></bndbox>"
VOC = f"<annotation><object><name>cat</name>{BOX}<part><name>head</name>{BOX}</part></object></annotation>"
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 100, "height": 80}],
    "categories": [{"id": 90, "name": "cat"}, {"id": 3, "name": "dog"}],
    "annotations": [{"image_id": 7, "category_id": 90, "bbox": [10, 20, 40, 40], "iscrowd": 1, "area": 900}],
}
YOLO = "1 0.5 0.5 0.5 0.25\n"
NAMES = "names: [dog, cat]\n"


@pytest.fixture
def read(tmp_path):
    """Writes a tree of files, and reads the data set at `entry`."""

    def read(files, entry="", **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(tmp_path / entry, **options)

    return read


@pytest.mark.parametrize(
    "files",
    [
        {"Annotations/a.xml": VOC, "JPEGImages/a.jpg": ""},
        {"annotations/a.xml": VOC, "images/a.png": ""},
        {"a.xml": "\ufeff" + VOC, "a.JPG": "", "._a.xml": "\0"},
        {"a.jpg.xml": VOC, "a.jpg": "", "a.png": ""},
    ],
)
def test_voc_layouts(read, files):
    dataset = read(files)
    assert (dataset.metric, dataset.names) == ("voc07", ["cat"])
    assert [photo.labels for photo in dataset.photos] == [[Label(0, (10, 20, 50, 60))]]


@pytest.mark.parametrize(("split", "stem"), [(None, "b"), ("trainval", "a")])
def test_voc_with_several_splits_scores_only_one(read, split, stem):
    files = {
        "Annotations/a.xml": VOC,
        "Annotations/b.xml": VOC,
        "JPEGImages/a.jpg": "",
        "JPEGImages/b.jpg": "",
    }
    files |= {"ImageSets/Main/trainval.txt": "a\n", "ImageSets/Main/test.txt": "b\r\n\r\n"}
    assert [photo.path.stem for photo in read(files, split=split).photos] == [stem]


@pytest.mark.parametrize(
    ("labels", "entry", "photo"),
    [
        ("annotations/instances_val2017.json", "annotations/instances_val2017.json", "val2017/a.jpg"),
        ("result.json", "result.json", "images/a.jpg"),
        ("_annotations.coco.json", "", "a.jpg"),
    ],
)
def test_coco_layouts(read, tmp_path, labels, entry, photo):
    dataset = read({labels: COCO, photo: ""}, entry)
    assert (dataset.metric, dataset.names) == ("coco", ["dog", "cat"])
    assert dataset.photos == [(tmp_path / photo, [Label(1, (10, 20, 50, 60), True, 900)], (100, 80))]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jpg": "", "a.txt": "\ufeff" + YOLO + "\r\n", "classes.txt": "dog\r\ncat\r\n"},
        {"a.jpg": "", "a.txt": "1 .25 .375 .75 .375 .5 .625", "obj.names": "dog\ncat"},
        {"images/a.jpg": "", "labels/a.txt": YOLO, "data.yaml": NAMES},
        {"images/val/a.jpg": "", "images/train/b.jpg": "", "labels/val/a.txt": YOLO, "data.yaml": NAMES},
        {"valid/images/a.jpg": "", "valid/labels/a.txt": YOLO, "data.yaml": NAMES + "val: ../valid/images"},
        {
            "images/a.jpg": "",
            "images/b.jpg": "",
            "labels/a.txt": YOLO,
            "val.txt": "./images/a.jpg\n",
            "pets.yaml": "path: pets\nval: val.txt\nnames:\n  1: cat\n  0: dog",
        },
    ],
)
def test_yolo_layouts(read, files):
    dataset = read(files)
    assert (dataset.metric, dataset.fractional, dataset.names[:2]) == ("coco", True, ["dog", "cat"])
    assert [photo.labels for photo in dataset.photos] == [[Label(1, (0.25, 0.375, 0.75, 0.625))]]


def test_a_photo_without_yolo_labels_is_background(read):
    dataset = read({"a.jpg": "", "a.txt": YOLO, "b.jpg": "", "data.yaml": "names: [no, 1]"})
    assert dataset.names == ["no", "1"]
    assert [len(photo.labels) for photo in dataset.photos] == [1, 0]


@pytest.mark.parametrize(
    ("files", "entry", "message"),
    [
        ({}, "absent", "does not exist"),
        ({"a.jpg": ""}, "", "is not a data set"),
        ({"a.jpg": ""}, "a.jpg", "is not a data set"),
        ({"a.xml": VOC}, "", "no photo for 1 of the labels"),
        ({"a.xml": VOC[:-5], "a.jpg": ""}, "", r"a\.xml cannot be read as a VOC annotation"),
        ({"a.xml": VOC.replace("50.0", "nan"), "a.jpg": ""}, "", "not a finite number"),
        ({"a.xml": VOC.replace("cat", ""), "a.jpg": ""}, "", "an object has no name"),
        ({"x.json": COCO}, "x.json", "--images"),
        ({"x.json": [COCO]}, "x.json", "not an object"),
        ({"x.json": "[" * 100_000}, "x.json", "cannot be read"),
        ({"x.json": {"images": []}}, "x.json", "'categories' is missing"),
        ({"x.json": COCO | {"images": []}}, "x.json", "not listed"),
        ({"x.json": COCO | {"images": COCO["images"] * 2}}, "x.json", "same id"),
        ({"data.yaml": "names: ["}, "data.yaml", "cannot be read"),
        ({"data.yaml": NAMES + "val: gone"}, "", "not at 'gone'"),
        ({"data.yaml": NAMES + "kpt_shape: [2, 3]"}, "", "key points"),
        ({"data.yaml": NAMES}, "", "has no photos"),
        ({"data.yaml": NAMES, "a.jpg": ""}, "", "no labelled object"),
        ({"data.yaml": NAMES, "a.jpg": "", "a.txt": "\n2 .5 .5 .1 .1"}, "", "line 2: class 2 is not"),
        ({"data.yaml": NAMES, "a.jpg": "", "a.txt": "1 .5 .5 .1 .1 .9"}, "", "has 6 numbers"),
        ({"data.yaml": NAMES, "a.jpg": "", "a.txt": "1 50 50 10 10"}, "", "fractions"),
        ({"data.yaml": NAMES, "a.jpg": "", "a.txt": YOLO.encode("utf-16")}, "", "not UTF-8"),
        ({"classes.txt": "dog\n", "a.jpg": "", "a.txt": YOLO}, "", "class 1 is not"),
    ],
)
def test_bad_data_sets_are_explained(read, files, entry, message):
    with pytest.raises(InputError, match=message):
        read(files, entry)


def test_classes_match_across_spellings():
    coco = ["tv", "Potted Plant", "motorcycle", "dining_table", "truck"]
    assert positions(coco, ["diningtable", "motorbike", "pottedplant", "tvmonitor"]) == [3, 2, 1, 0, -1]
