"""The reader and the engine together, against Darknet itself and OpenCV 4."""

import json
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from detect import Detector
from detect.formats.config import Config
from detect.formats.darknet import read
from detect.runtime.device import open_device
from detect.runtime.discovery import choose_device
from detect.runtime.executor import Executor
from tests.agreement import as_rows, assert_close, assert_detections_agree
from tests.reference.resize import network_image
from tests.seeded_darknet import write_seeded_weights
from tests.small_darknet import PHOTO

HERE = Path(__file__).parent
DEBIAN_DARKNET = Path("/usr/lib/darknet/libdarknet.so")


def conv(filters, size=3, stride=1, activation="leaky", more="batch_normalize=1"):
    return (
        f"[convolutional] filters={filters} size={size} stride={stride} pad=1 activation={activation} {more}"
    )


def cfg_of(*sections):
    return "\n".join(["[net] batch=1 width=48 height=32 channels=3", *sections]).replace(" ", "\n") + "\n"


RARE_IN_DARKNET = cfg_of(
    conv(8),
    conv(12, activation="relu", more="groups=4"),
    "[shortcut] from=0 alpha=0.5 beta=-2 activation=leaky",  # 2: fewer channels
    conv(4, stride=2, activation="tanh"),
    "[shortcut] from=-2 activation=linear",  # 4: more channels, on a larger map
    "[upsample] stride=2 scale=0.5",
    "[shortcut] from=3 beta=3 activation=linear",  # 6: a smaller map
    "[maxpool] size=3 stride=3",
    "[maxpool] size=2 stride=2",  # 8: of an odd height
    "[maxpool] size=2 stride=1",
    "[maxpool] size=3 stride=1 padding=0",
    "[convolutional] filters=14 size=2 padding=2",  # 11: logistic by default
    "[region] anchors=1,2,3,4 num=2 classes=2 softmax=1",
)
RARE_IN_OPENCV = cfg_of(
    conv(16, stride=2, activation="swish"),
    "[route] layers=-1 groups=2 group_id=1",
    conv(8, activation="mish"),
    "[avgpool]",
    conv(8, size=1, activation="logistic", more=""),
    "[scale_channels] from=2",
    conv(14, size=1, activation="logistic", more=""),
    "[yolo] anchors=1,2,10,20,30,15 mask=2,1 num=3 classes=2 scale_x_y=2 new_coords=1",
)


class Seeded:
    """A cfg at a small size, with a weights file and an input that every implementation can read."""

    def __init__(self, folder, text, photo, size=None):
        self.cfg, self.weights = folder / "net.cfg", folder / "net.weights"
        self.input, self.output = folder / "input.npy", folder / "output.npz"
        for key, length in zip(("height", "width"), size or (), strict=False):
            text = re.sub(f"(?m)^{key}=.*", f"{key}={length}", text)
        self.cfg.write_text(re.sub("(?m)^(batch|subdivisions)=.*", r"\1=1", text))
        write_seeded_weights(self.cfg, self.weights)
        self.image = network_image(read(self.cfg, None, Config()).preprocessing, photo)
        np.save(self.input, self.image)

    def arguments(self, layers):
        return [self.cfg, self.weights, self.input, self.output, *layers]

    def compare(self, tensors, deviation):
        """Our tensors against those that an oracle has just saved."""
        with patch("detect.formats.darknet.weights.deviation", deviation):  # each has its own epsilon
            graph = read(self.cfg, self.weights, Config()).graph
        network = Executor(graph.rebuilt(outputs=tensors), open_device(choose_device().handle))
        ours = network.run({"image": self.image})
        with np.load(self.output) as saved:
            for name, theirs in zip(tensors, saved.values(), strict=True):
                # OpenCV's heads apply their own threshold and NMS to the class scores.
                actual, expected = (
                    (ours[name][0, :, :5], theirs[:, :5]) if theirs.ndim == 2 else (ours[name], theirs)
                )
                assert expected.std() > 0.02, name
                assert_close(actual, expected, 1e-3)

    def check_with_darknet(self, tensors):
        if not DEBIAN_DARKNET.exists():
            pytest.skip("install Debian's darknet package")
        layers = [name.rpartition("_")[2] for name in tensors]
        command = [sys.executable, HERE / "run_darknet.py", DEBIAN_DARKNET, *self.arguments(layers)]
        subprocess.run(command, check=True, capture_output=True)
        self.compare(tensors, lambda variance: np.sqrt(variance) + 1e-6)

    def check_with_opencv(self, opencv4, layers):
        """`layers` maps our names to OpenCV's."""
        opencv4(HERE / "run_opencv.py", *self.arguments(layers.values()))
        self.compare(list(layers), lambda variance: np.sqrt(variance + 1e-6))


def published(folder, shared_data, name):
    text = (shared_data / "networks" / f"{name}.cfg").read_text()
    return Seeded(folder, text, cv2.imread(str(shared_data / "photos/dog.jpg")), size=(96, 128))


@pytest.fixture(scope="module")
def yolov2(tmp_path_factory, shared_data):
    seeded = published(tmp_path_factory.mktemp("yolov2"), shared_data, "yolov2")
    yield seeded
    seeded.weights.unlink()  # pytest keeps its folders, and this is 200 MB


def test_yolov2_matches_darknet(yolov2):
    yolov2.check_with_darknet(["conv_16", "conv_24", "reorg_27", "route_28", "conv_30"])


def test_yolov2_matches_opencv(yolov2, opencv4):
    layers = {"reorg_27": "reorg_27", "route_28": "concat_28", "conv_30": "conv_30"}
    yolov2.check_with_opencv(opencv4, layers | {"region_31": "detection_out"})


@pytest.mark.parametrize(("name", "heads"), [("yolov4-tiny", (30, 37)), ("yolov4", (139, 150, 161))])
def test_yolov4_matches_opencv(tmp_path, shared_data, opencv4, name, heads):
    seeded = published(tmp_path, shared_data, name)
    layers = [layer for head in heads for layer in (f"conv_{head - 1}", f"yolo_{head}")]
    seeded.check_with_opencv(opencv4, {layer: layer for layer in layers})
    seeded.weights.unlink()


def test_rare_layers_match_darknet(tmp_path):
    tensors = ["shortcut_2", "shortcut_4", "upsample_5", "shortcut_6", "maxpool_8", "maxpool_10", "conv_11"]
    Seeded(tmp_path, RARE_IN_DARKNET, PHOTO).check_with_darknet(tensors)


def test_rare_layers_match_opencv(tmp_path, opencv4):
    layers = {"route_1": "slice_1", "scale_channels_5": "scale_channels_5", "yolo_7": "yolo_7"}
    Seeded(tmp_path, RARE_IN_OPENCV, PHOTO).check_with_opencv(opencv4, layers)


@pytest.mark.parametrize("name", ["yolo-lite-voc", "yolo-fastest-1.1", "yoloface-500k-v2", "yolov3-tiny"])
def test_trained_models_find_what_opencv_found(shared_data, real_models, name):
    (weights,) = (real_models / name).glob("*.weights")
    expected = json.loads((real_models / name / "expected.json").read_text())
    detector = Detector(weights, conf=0.2)
    assert_detections_agree({photo: as_rows(detector(shared_data / photo)) for photo in expected}, expected)
