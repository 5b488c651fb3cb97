import json
import shutil

import pytest

from detect.cli import main
from tests.commands import cli, records
from tests.conftest import ROOT


@pytest.fixture
def run_eval(capsys):
    def run_eval(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["eval", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run_eval


def label(folder, stem, width, height, **objects):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    listed = "".join(
        f"<object><name>{name}</name><bndbox>{edges.format(*box)}</bndbox></object>"
        for name, box in objects.items()
    )
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    (folder / f"{stem}.xml").write_text(f"<annotation>{size}{listed}</annotation>")


@pytest.fixture
def samples(tmp_path):
    for name in ("astronaut.jpg", "cat.jpg"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    label(tmp_path, "astronaut", 512, 512, Person=(21, 16, 365, 512), helmet=(280, 345, 505, 512))
    label(tmp_path, "cat", 451, 300, cat=(1, 1, 405, 300))
    return tmp_path


def test_table_leaves_out_classes_that_the_model_lacks(run_eval, samples):
    status, out, err = run_eval(samples)
    assert status == 0
    rows = [line.split()[:3] for line in out.splitlines()]
    assert rows[2:5] == [["Person", "1", "100.0"], ["cat", "1", "100.0"], ["all", "2", "100.0"]]
    assert "VOC07 mAP 100.0 on 2 photos" in out
    assert "no such class: helmet" in err


def test_unusable_photos_count_as_missed(run_eval, samples):
    (samples / "broken.jpg").write_text("not a photo")
    label(samples, "broken", 0, 0, dog=(1, 1, 9, 9))
    label(samples, "cat", 300, 451, cat=(1, 1, 405, 300))
    status, out, err = run_eval(samples, "--json", "--classes", "person,cat,dog")
    report = json.loads(out)
    assert status == 1
    assert {row["name"]: row["ap"] for row in report["classes"]} == {"Person": 100, "cat": 0, "dog": 0}
    assert (report["map"], report["conf"], len(report["failures"])) == (pytest.approx(100 / 3), 0.005, 2)
    assert "broken.jpg" in err
    assert "labels are for 300×451" in err


def test_no_class_in_common(run_eval, samples):
    status, _, err = run_eval(samples, "--classes", "bus")
    assert status == 2
    assert "no class in common" in err


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("yolo-lite-voc/tiny-yolov2-trial3-noBatch.weights", 37.6),
        ("mobilenet-ssd-voc/MobileNetSSD_deploy.caffemodel", 73.0),
    ],
)
def test_reproduces_the_map_measured_with_opencv(run_eval, shared_data, real_models, weights, expected):
    status, out, _ = run_eval(shared_data / "voc100", "-m", real_models / weights, "--json")
    assert status == 0
    assert json.loads(out)["map"] == pytest.approx(expected, abs=0.5)


def test_the_best_confidence_gives_the_promised_boxes(run_eval, samples):
    best = json.loads(run_eval(samples, "--json")[1])
    assert best["f1"] == 100
    _, out, _ = cli(samples, "--conf", best["best_conf"], "--classes", "person,cat", "--json", "--no-save")
    assert [[box["label"] for box in photo["detections"]] for photo in records(out)] == [["person"], ["cat"]]


@pytest.mark.parametrize("name", ["lines.jsonl", "coco.json", "detections.csv"])
def test_saved_results_score_as_the_model_does(run_eval, samples, tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("saved")
    label(samples, "cat", 451, 300, cat=(1, 1, 405, 300), person=(1, 1, 50, 50))
    _, lines, _ = cli(samples, "--conf", 0.005, "--json", "--no-save", "--save", "coco,csv", "-o", folder)
    (folder / "lines.jsonl").write_text(lines)
    direct, saved = (
        json.loads(run_eval(samples, "--json", "--classes", "person,cat", *words)[1])
        for words in ([], ["--predictions", folder / name])
    )
    assert 0 < direct["map"] < 100
    assert all(saved[key] == direct[key] for key in direct.keys() - {"model", "conf", "unknown_classes"})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--predictions", "x.csv", "-m", "yolov4"], "--model has no use"),
        (["--predictions", "x.csv", "--max-det", "5"], "--max-det has no use"),
        (["--report", "labels.json"], "the name of a .html file"),
    ],
)
def test_options_that_make_no_sense(run_eval, samples, words, cause):
    status, _, err = run_eval(samples, *words)
    assert status == 2 and cause in err
