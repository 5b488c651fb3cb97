"""Saved predictions, what is made of their errors, and the page that shows them."""

import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from io import BytesIO

import pytest
from PIL import Image

from detect.errors import InputError
from detect.evaluation import evaluate_saved
from detect.evaluation.dataset import Dataset, Label, LabelledPhoto
from detect.evaluation.page import write_page
from tests.samples import photo

A, B, C = (0, 0, 20, 20), (40, 0, 60, 20), (80, 40, 100, 60)
COLUMNS = "source,label,confidence,x1,y1,x2,y2\n"


def line(source, *boxes):
    detections = [
        {"label": label, "confidence": confidence, "xyxy": xyxy} for label, confidence, xyxy in boxes
    ]
    return json.dumps({"source": source, "width": 128, "height": 96, "detections": detections}) + "\n"


@pytest.fixture
def score(tmp_path):
    def score(text, names=("cat", "dog"), **options):
        first = LabelledPhoto(tmp_path / "val/1.jpg", [Label(0, A), Label(0, B), Label(1, C)])
        second = LabelledPhoto(tmp_path / "val/2.jpg", [Label(1, A)])
        (tmp_path / "saved").write_bytes(text if isinstance(text, bytes) else text.encode())
        return evaluate_saved(tmp_path / "saved", Dataset(names, [first, second], "voc07"), **options)

    return score


def test_confusions(score):
    first = line("1.jpg", ("cat", 0.9, A), ("dog", 0.8, B), ("cow", 0.8, C), ("cow", 0.8, A), ("cat", 0.7, A))
    report = score(first + line("2.jpg", ("dog", 0.6, A), ("dog", 0.1, B)))
    assert report.best == pytest.approx((50, 50, 50, 0.35))
    assert report.confusions == dict.fromkeys(
        [("cat", "cat"), ("cat", "dog"), ("dog", "cow"), (None, "cat"), ("dog", "dog")], 1
    )
    (worst,) = report.as_json()["worst_photos"]
    assert (worst["missed"], worst["false"], worst["found"]) == (2, 2, 1)


@pytest.mark.parametrize("folder", ["val/", "C:\\data\\val\\", "/elsewhere/val/"])
def test_photos_of_the_same_name_in_another_folder_are_not_taken(score, folder):
    rows = (
        f"train/1.jpg,dog,0.9,80,40,100,60\ntrain/2.jpg,cat,0.9,0,0,9,9\n{folder}2.jpg,dog,0.01,0,0,20,20\n"
    )
    report = score(COLUMNS + rows)
    assert (report.best.precision, report.best.recall, report.failures) == (100, 25, [])
    assert "2 of the photos" in report.notes[0]


def test_a_photo_that_is_left_out_fails_where_empty_ones_are_listed(score):
    report = score(line("2.jpg", ("dog", 0.6, A)))
    assert "1.jpg: it is not in" in report.failures[0]
    assert "these score 0" in report.notes[0] and "no box below a confidence of 0.6" in report.notes[1]
    assert [row.name for row in score(line("2.jpg", ("dog", 0.6, A)), classes=["dog"]).classes] == ["dog"]


def test_a_table_as_a_spreadsheet_saves_it(score):
    text = "\ufeff" + COLUMNS + '"2.jpg","\'=dog",0.9,0,0,20,20\n,,,,,,\n\n'
    assert score(text.replace("\n", "\r\n"), names=("cat", "=dog")).best.recall == 25


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (COLUMNS.replace(",", ";"), "commas"),
        (COLUMNS + "1.jpg,cat,90,0,0,9,9", "not a number from 0 to 1"),
        (COLUMNS + "1.jpg,cat,0.9,9,9,0,0", "negative size"),
        (line("1.jpg").encode("utf-16"), "UTF-8"),
        (line("1.jpg") + line("2.jpg")[:30], "cannot be read"),
        (line("3.jpg"), "none of the data set's photos"),
        (line("a/1.jpg") + line("b/1.jpg"), "in both a and b"),
        ('[{"image_id": 1}]', "labels must be COCO's"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_refused_with_its_cause(score, text, cause):
    with pytest.raises(InputError, match=cause):
        score(text)


def test_the_page_draws_the_errors_and_keeps_names_as_text(score, tmp_path):
    name = '"><script>\x1b\udc80'
    photo(tmp_path / "val/1.jpg")
    report = score(line("1.jpg", (name, 0.9, C), (name, 0.8, A)) + line("2.jpg"), names=(name, "dog"))
    write_page(report, tmp_path / "page.html", name)
    text, tags = (tmp_path / "page.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(text)
    assert "script" not in dict(tags) and "\x1b" not in text
    kinds = [attributes["class"] for tag, attributes in tags if tag == "g"]
    corners = [(float(one["x"]), float(one["y"])) for tag, one in tags if tag == "rect"]
    assert list(zip(kinds, corners, strict=True)) == [
        ("found", A[:2]),
        ("false", C[:2]),
        ("missed", B[:2]),
        ("missed", C[:2]),
    ]
    (jpeg,) = re.findall('base64,([^"]+)', text)
    assert Image.open(BytesIO(b64decode(jpeg))).size == (128, 96)
    assert re.search(r"2\.jpg\s+\(No such file", text)
