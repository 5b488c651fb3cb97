import json

import pytest

from detect.cli import main


@pytest.fixture
def models(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DETECT_MODELS_DIR", str(tmp_path))

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["models", *arguments])
        return ending.value.code, *capsys.readouterr()

    return run


def test_the_table_lists_each_model_and_names_the_folder(models, tmp_path):
    status, out, err = models()
    assert status == 0
    assert ["mobilenet-ssd", "SSD", "20", "23.1", "MIT", "no"] in [line.split() for line in out.splitlines()]
    assert str(tmp_path) in err


def test_json_says_which_are_present(models, tmp_path):
    for name in ("yolov3.cfg", "yolov3.weights", "yolov4.cfg"):
        (tmp_path / name).touch()
    present = {model["name"]: model["present"] for model in json.loads(models("--json")[1])}
    assert (present["yolov3"], present["yolov4"]) == (True, False)


@pytest.mark.parametrize(("name", "message"), [("yolov3", "save it as"), ("yolo3", "Did you mean yolov3?")])
def test_a_download_that_cannot_be_made_says_why(models, name, message):
    status, out, err = models("--download", name)
    assert (status, out) == (2, "")
    assert message in err
