"""From words to a command's arguments."""

import subprocess
import sys
from functools import wraps

import pytest

from detect.cli import app, run
from detect.options import DEFAULTS, Options
from tests.commands import cli


@pytest.fixture
def arguments_of(monkeypatch):
    calls = []
    monkeypatch.setattr(run, "command", wraps(run.command)(lambda **values: calls.append(values)))

    def arguments_of(line):
        status, _, errors = cli(*line.split())
        assert status == 0, errors
        return calls.pop()

    return arguments_of


def test_every_option_is_a_flag_with_its_default(arguments_of):
    assert (
        arguments_of("a.jpg")["options"]
        == dict.fromkeys(Options.__annotations__.keys() - {"features"}) | DEFAULTS
    )


def test_flags_become_a_detectors_keywords(arguments_of):
    line = (
        "a.jpg --imgsz 640x384 --scale 1/4 --mean 1,2,3 --classes dog,7, --stretch --max-det 5 --channels bgr"
    )
    options = arguments_of(line)["options"]
    assert {name: value for name, value in options.items() if value != DEFAULTS.get(name)} == {
        "imgsz": (384, 640),
        "scale": (0.25, 0.25, 0.25),
        "mean": (1, 2, 3),
        "classes": ["dog", "7"],
        "letterbox": False,
        "max_det": 5,
        "channels": "bgr",
    }


@pytest.mark.parametrize(
    "line",
    [
        "a.jpg",
        "a.jpg bench",
        "-m x a.jpg --json b.jpg -m y --imgsz 320",
        "a.jpg --save coco --save csv,voc -o --half --no-save",
    ],
)
def test_plain_lines_are_read_as_typer_reads_them(arguments_of, monkeypatch, line):
    quick = arguments_of(line)
    monkeypatch.setattr(app, "_plain_values", lambda *_: None)
    assert quick == arguments_of(line)


def test_a_plain_line_does_not_import_typers_converter():
    words = [sys.executable, "-X", "importtime", "-m", "detect", "absent.jpg", "-m", "x", "--json"]
    imports = subprocess.run(words, capture_output=True, text=True).stderr
    assert " typer" in imports and "pydantic" not in imports


@pytest.mark.parametrize(
    "line", ["a.jpg -m", "--json", "a.jpg --jso", "a.jpg --conf high", "a.jpg --imgsz 0"]
)
def test_a_bad_line_is_refused(line):
    assert cli(*line.split())[0] == 2
