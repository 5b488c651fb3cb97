"""Rows that time the command line as a whole process."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from bench.checks import boxes_differ
from bench.harness import OURS, ROOT, Contender, Row, Trial
from bench.inputs import BUILT_IN, FILES, Inputs
from bench.peers.runtimes import OPENCV
from bench.work import Checked, Work
from detect.arrays import Array
from detect.zoo.load import load_model
from tests.seeded_darknet import write_seeded_weights

type Command = Sequence[str | Path]

IMPORTS = "import cv2, pyopencl, typer, rich.table"
PEERS = ROOT / "bench/peers"


def _output(command: Command, folder: Path, **variables: str) -> str:
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr[-300:])
    return done.stdout


def script_work(command: Command, folder: Path) -> Work:
    """For a command that prints its boxes as rows of numbers."""

    def boxes() -> list[Array]:
        rows = np.array(_output(command, folder).split(), float).reshape(-1, 6)
        return [rows[np.argsort(-rows[:, 4])]]

    return Checked(partial(_output, command, folder), boxes)


def detect_work(command: Command, folder: Path) -> Work:
    def boxes() -> list[Array]:
        detections = json.loads(_output([*command, "--json"], folder))["detections"]
        rows = [[*box["xyxy"], box["confidence"], box["class_id"]] for box in detections]
        return [np.reshape(rows, (-1, 6))]

    return Checked(partial(_output, command, folder), boxes)


def first_run_work(command: Command, folder: Path) -> Work:
    def work() -> str:
        empty = mkdtemp(dir=folder)
        return _output(command, folder, XDG_CACHE_HOME=empty, POCL_CACHE_DIR=empty)

    return Checked(work, lambda: None)


def copying_work(command: Command, source: Path, warm_up: Path, folder: Path) -> Work:
    """For a command that ends in OUTPUT SOURCE. A run on `warm_up` fills its caches."""

    def run(source: Path) -> None:
        _output([*command, Path(mkdtemp(dir=folder), "out"), source], folder)

    return Checked(partial(run, source), partial(run, warm_up))


def _weights(name: str, inputs: Inputs, scratch: Path) -> str | Path:
    """What to give to -m. A Darknet network that has no weights gets seeded ones."""
    if name in BUILT_IN:
        return name
    network = inputs.file(name)
    for suffix in (".weights", ".caffemodel", ".onnx"):
        if network.with_suffix(suffix).exists():
            return network.with_suffix(suffix)
    copy = scratch / network.name
    # OpenCV applies the region layer's own threshold, where ours gives way to --conf.
    copy.write_text(re.sub(r"(?m)^thresh\b.*", "thresh=0.25", network.read_text()))
    return write_seeded_weights(copy, copy.with_suffix(".weights"))


def _detect(weights: str | Path, inputs: Inputs, *words: str | Path) -> Command:
    return [sys.executable, "-m", "detect", "-m", weights, "--device", inputs.device, *words]


def _against_opencv(name: str, inputs: Inputs, scratch: Path) -> Trial:
    weights = _weights(name, inputs, scratch)
    model = load_model(weights)
    network = next(file for file in model.files if file.name == FILES[name])
    settings = model.preprocessing
    numbers = map(str, (settings.size[0], settings.mean[0], settings.scale[0]))
    script = [inputs.peers, PEERS / "opencv_script.py", inputs.photo, weights, network, *numbers]
    ours = Contender(OURS, partial(detect_work, _detect(weights, inputs, inputs.photo), scratch))
    return Trial([ours, Contender(OPENCV.name, partial(script_work, script, scratch))], boxes_differ)


def _against_imports(name: str, inputs: Inputs, scratch: Path) -> Trial:
    command = _detect(_weights(name, inputs, scratch), inputs, inputs.photo)
    ours = Contender(OURS, partial(detect_work, command, scratch))
    return Trial([ours, Contender("Imports", partial(script_work, [sys.executable, "-c", IMPORTS], scratch))])


def _first_run(name: str, inputs: Inputs, scratch: Path) -> Trial:
    command = _detect(_weights(name, inputs, scratch), inputs, inputs.photo)
    return Trial([Contender(OURS, partial(first_run_work, command, scratch))], once=True)


def _repeated(photos: Path, count: int, folder: Path) -> Path:
    """A new folder of links to the JPEGs in another, repeated if there are too few."""
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(sorted(photos.rglob("*.jpg"))), count)):
        (folder / f"{number:06}.jpg").symlink_to(photo.resolve())
    return folder


def _many(make: Callable[[Path], Path], against_codecs: bool, inputs: Inputs, scratch: Path) -> Trial:
    weights = Path(_weights("yolov3-tiny", inputs, scratch))
    commands = {OURS: _detect(weights, inputs, "-o")}
    if against_codecs:
        commands["Codecs alone"] = [sys.executable, PEERS / "codecs_alone.py"]
    else:
        commands[OPENCV.name] = [inputs.peers, PEERS / "opencv_loop.py", inputs.file("yolov3-tiny"), weights]
    source, few = make(scratch / "source"), _repeated(ROOT / "examples", 40, scratch / "few")
    works = {name: partial(copying_work, command, source, few, scratch) for name, command in commands.items()}
    return Trial([Contender(name, work) for name, work in works.items()], once=True)


def folder_rows(inputs: Inputs, target: float, against_codecs: bool = False) -> Iterator[Row]:
    """For whichever of a folder and a video was given."""
    sources: dict[str, Callable[[Path], Path]] = {}
    if inputs.folder:
        sources["1000 photos"] = partial(_repeated, inputs.folder, 1000)
    if video := inputs.video:
        sources["video"] = lambda _: video.resolve()
    for name, make in sources.items():
        trial = partial(_many, make, against_codecs, inputs)
        yield Row("The command line on many images", f"{name} yolov3-tiny", trial, target)


def rows(inputs: Inputs) -> Iterator[Row]:
    group = "The command line on one photo"
    for name, target in (("yolov2", 1), ("yolov3-tiny", 1 / 1.5), ("mobilenet-ssd", None)):
        yield Row(group, f"command {name}", partial(_against_opencv, name, inputs), target)
    for name, target in (("builtin-yolo", 1 / 2.5), ("builtin-rcnn", None), ("yolo11n", None)):
        yield Row(group, f"command {name}", partial(_against_imports, name, inputs), target)
    for name in ("yolov2", "mobilenet-ssd", "yolo11n", "builtin-rcnn"):
        yield Row(group, f"first run {name}", partial(_first_run, name, inputs), most_ms=10_000)
