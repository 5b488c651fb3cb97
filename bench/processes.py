"""Work that is a whole process. These functions run in a worker."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from bench.work import Checked, Work
from detect.arrays import Array

Command = Sequence[str | Path]


def _output(command: Command, folder: Path, **variables: str) -> str:
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr[-300:])
    return done.stdout


def script(command: Command, folder: Path) -> Work:
    """For a command that prints its boxes as rows of numbers."""

    def boxes() -> list[Array]:
        rows = np.array(_output(command, folder).split(), float).reshape(-1, 6)
        return [rows[np.argsort(-rows[:, 4])]]

    return Checked(lambda: _output(command, folder), boxes)


def detect(command: Command, folder: Path) -> Work:
    def boxes() -> list[Array]:
        found = json.loads(_output([*command, "--json"], folder))["detections"]
        return [np.reshape([[*one["xyxy"], one["confidence"], one["class_id"]] for one in found], (-1, 6))]

    return Checked(lambda: _output(command, folder), boxes)


def first_run(command: Command, folder: Path) -> Work:
    def work() -> str:
        empty = mkdtemp(dir=folder)
        return _output(command, folder, XDG_CACHE_HOME=empty, POCL_CACHE_DIR=empty)

    return Checked(work, lambda: None)
