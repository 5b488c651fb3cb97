"""Rows that time the command line as a whole process."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from bench import folder, processes
from bench.checks import boxes_differ
from bench.harness import OURS, ROOT, Contender, Result, Row, Trial
from bench.inputs import BUILT_IN, FILES, Inputs
from bench.peers.runtimes import OPENCV
from detect.zoo.load import load_model
from tests.seeded_darknet import write_seeded_weights

IMPORTS = "import cv2, pyopencl, typer, rich.table"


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
    return Path(write_seeded_weights(copy, copy.with_suffix(".weights")))


def _command(model: str | Path, inputs: Inputs) -> processes.Command:
    return [sys.executable, "-m", "detect", inputs.photo, "-m", model, "--device", inputs.device]


def _against_opencv(name: str, inputs: Inputs, scratch: Path) -> Trial:
    weights = _weights(name, inputs, scratch)
    model = load_model(weights)
    settings, network = model.preprocessing, next(file for file in model.files if file.name == FILES[name])
    script: list[str | Path] = [
        inputs.peers,
        ROOT / "bench/peers/opencv_script.py",
        inputs.photo,
        weights,
        network,
    ]
    script += map(str, (settings.size[0], settings.mean[0], settings.scale[0]))
    ours = Contender(OURS, partial(processes.detect, _command(weights, inputs), scratch))
    return Trial([ours, Contender(OPENCV.name, partial(processes.script, script, scratch))], boxes_differ)


def _against_imports(name: str, inputs: Inputs, scratch: Path) -> Trial:
    ours = Contender(
        OURS, partial(processes.detect, _command(_weights(name, inputs, scratch), inputs), scratch)
    )
    return Trial(
        [ours, Contender("Imports", partial(processes.script, [sys.executable, "-c", IMPORTS], scratch))]
    )


def _first_run(name: str, inputs: Inputs, scratch: Path) -> Trial:
    command = _command(_weights(name, inputs, scratch), inputs)
    return Trial([Contender(OURS, partial(processes.first_run, command, scratch))], once=True)


def _many(source: dict[str, Any], against_codecs: bool, inputs: Inputs, scratch: Path) -> Result:
    weights, flags = _weights("yolov3-tiny", inputs, scratch), ["--device", inputs.device]
    peer = None if against_codecs else inputs.peers
    (timed,) = folder.measure(
        Path(weights), **source, peer=peer, codecs=against_codecs, rounds=1, flags=flags
    )
    columns = {folder.OURS: OURS, folder.LOOP: OPENCV.name, folder.CODECS: "Codecs alone"}
    return Result({columns[name]: 1e3 * seconds for name, seconds in timed["seconds"].items()})


def folder_rows(inputs: Inputs, target: float, against_codecs: bool = False) -> Iterator[Row]:
    """For whichever of a folder and a video was given."""
    for name, source in (("1000 photos", {"photos": inputs.folder}), ("video", {"video": inputs.video})):
        if all(source.values()):
            trial = partial(_many, source, against_codecs, inputs)
            yield Row("The command line on many images", f"{name} yolov3-tiny", trial, target)


def rows(inputs: Inputs) -> Iterator[Row]:
    group = "The command line on one photo"
    for name, target in (("yolov2", 1), ("yolov3-tiny", 1 / 1.5), ("mobilenet-ssd", None)):
        yield Row(group, f"command {name}", partial(_against_opencv, name, inputs), target)
    for name, target in (("builtin-yolo", 1 / 2.5), ("builtin-rcnn", None), ("yolo11n", None)):
        yield Row(group, f"command {name}", partial(_against_imports, name, inputs), target)
    for name in ("yolov2", "mobilenet-ssd", "yolo11n", "builtin-rcnn"):
        yield Row(group, f"first run {name}", partial(_first_run, name, inputs), most_ms=10_000)
