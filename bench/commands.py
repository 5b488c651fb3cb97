"""Rows that time the command line as a whole process."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from bench import footage
from bench.checks import boxes_differ
from bench.harness import OURS, ROOT, Contender, Row, Trial
from bench.inputs import BUILT_IN, FILES, Inputs
from bench.peers.runtimes import OPENCV
from bench.work import Checked, Work
from detect.arrays import Array
from detect.zoo.load import load_model
from tests.seeded_darknet import write_seeded_weights

type Command = Sequence[str | Path]
type Footage = Callable[[Path, Path], Path]
"""Makes a source from a folder of JPEGs, at a path."""

CODECS, ULTRALYTICS = "Codecs alone", "Ultralytics"
IMPORTS = "import cv2, pyopencl, typer, rich.table"
PEERS = ROOT / "bench/peers"


def _output(command: Command, folder: Path, **variables: str) -> str:
    environment = (
        os.environ | {"PYTHONPATH": str(ROOT)} | variables
    )  # this checkout's detect, installed or not
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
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


def many(
    name: str, make: Footage, peers: Sequence[str], inputs: Inputs, scratch: Path, flags: Command = ()
) -> Trial:
    """The first peer is the rival."""
    weights = _weights(name, inputs, scratch)
    commands = {OURS: _detect(weights, inputs, *flags, "-o")}
    for peer in peers:
        if peer == CODECS:
            commands[peer] = [sys.executable, PEERS / "codecs_alone.py"]
        elif peer == ULTRALYTICS:
            commands[peer] = [inputs.peers, PEERS / "ultralytics_script.py", weights]
        else:
            commands[peer] = [inputs.peers, PEERS / "opencv_loop.py", inputs.file(name), weights]
    source = make(inputs.folder, scratch / "source")
    if flags:  # they may need a video
        few = footage.video_1080p(5, inputs.folder, scratch / "short")
    else:
        few = footage.photos(40, inputs.folder, scratch / "few")
    contenders = [
        Contender(peer, partial(copying_work, command, source, few, scratch), is_rival=peer not in peers[1:])
        for peer, command in commands.items()
    ]
    return Trial(contenders, once=True)


def many_rows(
    inputs: Inputs, model: str, peers: Sequence[str], target: float | None, counts: tuple[int, int, int]
) -> Iterator[Row]:
    """To annotated copies, with no flags. `counts` are of photos, of 12-megapixel ones, and of 1080p frames."""
    makers = {
        "photos": footage.photos,
        "12 MP photos": footage.phone_photos,
        "1080p frames": footage.video_1080p,
    }
    for count, (what, make) in zip(counts, makers.items(), strict=True):
        trial = partial(many, model, partial(make, count), peers, inputs)
        yield Row("The command line on many images", f"{count} {what} {model}", trial, target)


def rows(inputs: Inputs) -> Iterator[Row]:
    group = "The command line on one photo"
    for name, target in (("yolov2", 1), ("yolov3-tiny", 1 / 1.5), ("mobilenet-ssd", None)):
        yield Row(group, f"command {name}", partial(_against_opencv, name, inputs), target)
    for name in (*BUILT_IN, "yolo11n"):
        yield Row(group, f"start-up {name}", partial(_against_imports, name, inputs), 1 / 1.6)
    for name in ("yolov2", "mobilenet-ssd", "yolo11n", "builtin-rcnn", "nanodet", "rt-detr-r18"):
        yield Row(group, f"first run {name}", partial(_first_run, name, inputs), most_ms=10_000)
