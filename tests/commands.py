"""The command line, run in this process."""

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from detect.cli import main

SMALL = ("--imgsz", "192")
"""Keeps the built-in model quick."""


def cli(*words):
    """The exit status, stdout and stderr."""
    with (
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as err,
        pytest.raises(SystemExit) as exit,
    ):
        main(list(map(str, words)))
    return exit.value.code or 0, out.getvalue(), err.getvalue()


def records(text):
    return [json.loads(line) for line in text.splitlines()]
