"""Small stand-ins for what the manual's examples suppose that the reader has, chosen by their names."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx

from detect.zoo.named import named_configs
from tests import small_darknet
from tests.conftest import ROOT
from tests.formats.caffe import writing
from tests.formats.onnx.building import Net, anchor_free, described
from tests.samples import video

CAT = ROOT / "examples/cat.jpg"


def photo(path):
    shutil.copy(CAT, path)


def photos(path):
    shutil.copytree(ROOT / "examples", path, ignore=shutil.ignore_patterns("*.md", "*-detected.*"))


def darknet(path):
    small_darknet.write_model(path.parent, path.stem)


def caffe(path):
    path.with_suffix(".prototxt").write_text(writing.INPUT + writing.ssd_head("data"))
    path.with_suffix(".caffemodel").write_bytes(writing.caffemodel(writing.head_weights(3)))


def ultralytics(path):
    net = Net()
    onnx.save(described(net, anchor_free(net)), path)


def config(path):
    darknet(path)
    path.write_text(f'version = 1\nweights = "{path.stem}.weights"\n')


def darknet_head_input(path):
    np.save(path, np.zeros((1, 14, 8, 16), np.float32))


def caffe_head_inputs(path):
    np.savez(path, loc=np.zeros((1, 4, 11, 14), np.float32), conf=np.zeros((1, 3, 11, 14), np.float32))


def voc_dataset(path):
    path.mkdir()
    photo(path / "cat.jpg")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>405</xmax><ymax>300</ymax></bndbox>"
    (path / "cat.xml").write_text(f"<annotation><object><name>cat</name>{box}</object></annotation>")


def coco_dataset(path):
    photo(path.with_name("cat.jpg"))
    content = {
        "images": [{"id": 1, "file_name": "cat.jpg"}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 405, 300]}],
    }
    path.write_text(json.dumps(content))


def yolo_dataset(path):
    photo(path.with_name("cat.jpg"))
    path.with_name("cat.txt").write_text("0 0.45 0.5 0.9 1")
    path.write_text("names: [cat]")


MAKERS = {
    "*.jpg": photo,
    "*photos": photos,
    "*.mp4": video,
    "*.cfg": darknet,
    "*.weights": darknet,
    "*.names": lambda path: path.write_text("gull\ntern\n"),
    "*.caffemodel": caffe,
    "*.prototxt": caffe,
    "*.onnx": ultralytics,
    "*.toml": config,
    "head.npy": darknet_head_input,
    "maps.npz": caffe_head_inputs,
    "VOC20*": voc_dataset,
    "instances_*.json": coco_dataset,
    "data.yaml": yolo_dataset,
}


def stand_in(word):
    """The word to use for one of a command's, with the file that it names made in the current folder."""
    if word.startswith(("camera:", "rtsp:", "http:", "https:")):
        word = "live.mp4"
    if word in named_configs() and not word.startswith("builtin-"):
        return "builtin-ssd"
    path = Path(word.removeprefix("/"))
    maker = next((maker for pattern, maker in MAKERS.items() if path.name and path.match(pattern)), None)
    if maker and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        maker(path)
    return word.removeprefix("/")
