import csv
import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from detect import Job
from tests.samples import FORMATS, RedDetector, photo, scene, shown, video


@pytest.fixture
def out(tmp_path):
    photo(tmp_path / "in/a/x.png")
    photo(tmp_path / "in/none.png", scene(box=None))
    list(Job(tmp_path / "in", tmp_path / "out", save=FORMATS).run(RedDetector()))
    return tmp_path / "out"


def test_yolo(out):
    assert (out / "labels/a/x.txt").read_text() == "1 0.312500 0.500000 0.375000 0.333333\n"
    assert (out / "labels-conf/a/x.txt").read_text() == "1 0.312500 0.500000 0.375000 0.333333 0.90000\n"
    assert (out / "labels/none.txt").read_text() == ""
    assert (out / "classes.txt").read_text() == "blue\nred\n"
    described = yaml.safe_load((out / "data.yaml").read_text())
    assert described["names"] == {0: "blue", 1: "red"}
    assert (out / described["train"]).read_text().split() == ["./images/a/x.png", "./images/none.png"]
    assert (out / "images/a/x.png").samefile(out.parent / "in/a/x.png")


def test_coco(out):
    coco = COCO(out / "coco.json")
    (box,) = coco.anns.values()
    assert (box["bbox"], box["area"], box["score"]) == ([16, 32, 48, 32], 48 * 32, 0.9)
    assert coco.cats[box["category_id"]]["name"] == "red"
    assert coco.imgs[box["image_id"]] == {"id": 1, "file_name": "a/x.png", "width": 128, "height": 96}
    assert len(coco.imgs) == 2
    assert len(coco.loadRes(list(coco.anns.values())).anns) == 1


def test_voc(out):
    root = ElementTree.parse(out / "voc/a/x.xml")
    assert {side.tag: side.text for side in root.find("object/bndbox")} == {
        "xmin": "17",
        "ymin": "33",
        "xmax": "64",
        "ymax": "64",
    }
    assert [root.findtext(tag) for tag in ("filename", "size/width", "object/name")] == [
        "x.png",
        "128",
        "red",
    ]
    assert ElementTree.parse(out / "voc/none.xml").find("object") is None


def test_csv(out):
    (row,) = csv.DictReader((out / "detections.csv").read_text().splitlines())
    assert [row[key] for key in ("label", "confidence", "x1", "y2")] == ["red", "0.9", "16.0", "64.0"]


def test_crops_have_no_drawing_and_none_are_stale(out):
    crop = np.asarray(Image.open(out / "crops/a/x/1-red.jpg"))
    assert crop.shape == (32, 48, 3)
    assert np.abs(crop.astype(int) - (230, 20, 20)).max() < 4
    list(Job(out.parent / "in", out, save=["crops"]).run(RedDetector(("blue", "pink"))))
    assert shown(out / "crops") == ["a/x/1-pink.jpg"]


def test_a_video_has_labels_per_frame(tmp_path):
    photo(tmp_path / "in/clip/000000.jpg")
    video(tmp_path / "in/clip.mp4")
    list(
        Job(tmp_path / "in", tmp_path / "out", save=["yolo", "coco"], annotate=False, stride=6).run(
            RedDetector()
        )
    )
    assert shown(tmp_path / "out/labels") == ["clip.mp4/000000.txt", "clip.mp4/000006.txt", "clip/000000.txt"]
    assert json.loads((tmp_path / "out/coco.json").read_text())["images"][-1]["time"] == 0.24


@pytest.mark.parametrize("text", ['a "b", <c>&', "=1+1", "Кот", "\x1b[31m\n", os.fsdecode(b"\xe9")])
def test_names_stay_text(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    photo(tmp_path / f"{text}.png")
    (result,) = Job(f"{text}.png", save=FORMATS).run(RedDetector(("../blue", f"{text}/../..")))
    assert result.error is None
    out, spelled = tmp_path / "detections", repr(text)[1:-1]
    (row,) = csv.DictReader((out / "detections.csv").read_text("utf-8").splitlines())
    assert row["source"] == "'" * text.startswith("=") + f"{spelled}.png"
    assert ElementTree.parse(out / f"voc/{text}.xml").findtext("object/name") == f"{spelled}/../.."
    assert json.loads((out / "coco.json").read_text())["images"][0]["file_name"] == f"{text}.png"
    assert len((out / "classes.txt").read_text("utf-8").splitlines()) == 2
    assert len(list((out / "crops" / text).iterdir())) == 1


def test_sorted_links_to_the_originals(out):
    assert shown(out / "sorted") == ["empty/none.png", "red/a/x.png"]
    assert (out / "sorted/red/a/x.png").samefile(out.parent / "in/a/x.png")


def test_sorted_copies_where_links_cannot_be_made(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "symlink", refuse)
    source = photo(tmp_path / "x.png")
    list(Job(source, tmp_path / "out", save=["sorted"]).run(RedDetector()))
    assert (tmp_path / "out/sorted/red/x.png").read_bytes() == source.read_bytes()


def test_only_found_skips_the_copies_of_empty_photos(out):
    list(Job(out.parent / "in", out.parent / "other", only_found=True).run(RedDetector()))
    assert shown(out.parent / "other") == ["a/x.png"]


def test_the_csv_has_the_capture_time(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2024:05:01 06:07:08"
    list(Job(photo(tmp_path / "x.jpg", exif=exif), tmp_path / "out", save=["csv"]).run(RedDetector()))
    (row,) = csv.DictReader((tmp_path / "out/detections.csv").read_text().splitlines())
    assert row["captured"] == "2024-05-01T06:07:08"
