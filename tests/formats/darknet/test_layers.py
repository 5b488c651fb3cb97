"""Layers that only AlexeyAB's fork has, against equivalents that Debian's Darknet or OpenCV computes."""

import cv2
import numpy as np
import pytest

from detect import Detector
from detect.errors import ModelError
from detect.feature_maps import head_inputs
from detect.runtime.device import open_device
from detect.runtime.discovery import choose_device
from detect.runtime.executor import Executor
from detect.zoo.load import load_model
from tests.agreement import assert_close, assert_rows_close
from tests.formats.darknet.test_oracles import Seeded, cfg_of, conv
from tests.small_darknet import PHOTO

HEAD = conv(7, size=1, activation="linear", more=""), "[yolo] anchors=10,20 mask=0 num=1 classes=2"
ANCHORS = "anchors=1,2,10,20,30,15 mask=2,1 num=3 classes=2 scale_x_y=1.2"


def computed(seeded, *names):
    graph = load_model(seeded.weights).graph.rebuilt(outputs=names)
    return list(Executor(graph, open_device(choose_device().handle)).run({"image": seeded.image}).values())


@pytest.mark.parametrize("stride", [1, 2])
def test_dilation_is_a_kernel_spread_out_with_zeros(tmp_path, stride):
    (tmp_path / "spread").mkdir()
    dilated = Seeded(tmp_path, cfg_of(conv(8, 3, stride, more="dilation=2"), *HEAD), PHOTO)
    spread = Seeded(tmp_path / "spread", cfg_of(conv(8, 5, stride, more=""), *HEAD), PHOTO)
    header_and_bias, kernels, rest = np.split(np.fromfile(dilated.weights, "<f4"), [13, 13 + 8 * 3 * 9])
    wide = np.zeros((8, 3, 5, 5), "<f4")
    wide[..., ::2, ::2] = kernels.reshape(8, 3, 3, 3)
    np.concatenate([header_and_bias, wide.ravel(), rest]).tofile(spread.weights)
    spread.check_with_darknet(["conv_0"])
    with np.load(spread.output) as darknets:
        assert_close(*computed(dilated, "conv_0"), *darknets.values())


def test_sam_matches_opencv(tmp_path, opencv4):
    text = cfg_of(conv(8), conv(8, size=1, activation="logistic"), "[sam] from=-2", *HEAD)
    Seeded(tmp_path, text, PHOTO).check_with_opencv(opencv4, {"sam_2": "sam_2"})


def test_sam_needs_maps_of_one_shape(tmp_path):
    with pytest.raises(ModelError, match="must have the shape of conv_0"):
        Seeded(tmp_path, cfg_of(conv(8), conv(1), "[sam] from=-2", *HEAD), PHOTO)


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (4, 3)])
def test_local_avgpool_averages_the_cells_inside_the_map(tmp_path, size, stride):
    seeded = Seeded(tmp_path, cfg_of(conv(4), f"[local_avgpool] size={size} stride={stride}", *HEAD), PHOTO)
    source, pooled = (maps[0].transpose(1, 2, 0) for maps in computed(seeded, "conv_0", "local_avgpool_1"))
    window = {"anchor": ((size - 1) // 2,) * 2, "borderType": cv2.BORDER_CONSTANT}
    means = cv2.blur(source, (size, size), **window) / cv2.blur(np.ones_like(source), (size, size), **window)
    assert_close(pooled, means[::stride, ::stride])


def test_gaussian_yolo_is_yolo_with_scores_lowered_by_uncertainty(tmp_path):
    head = conv(22, size=1, activation="linear", more=""), f"[Gaussian_yolo] {ANCHORS}"
    seeded = Seeded(tmp_path, cfg_of(conv(8, stride=4), *head), PHOTO)
    values = np.fromfile(seeded.weights, "<f4")
    values[-22 * 9 : -22 * 8] = 0  # biases, so that the uncertainties are large
    values.tofile(seeded.weights)
    raw, rows = computed(seeded, "conv_1", "Gaussian_yolo_2")

    raw = raw[0].transpose(1, 2, 0).reshape(8, 12, 2, 11)
    sigmoid = 1 / (1 + np.exp(-raw))
    cells = np.stack(np.meshgrid(range(12), range(8)), axis=-1)[:, :, None]
    centres = (cells + 1.2 * sigmoid[..., [0, 2]] - 0.1) / (12, 8)
    sizes = np.exp(raw[..., [4, 6]]) * [(30, 15), (10, 20)] / (48, 32)
    certainty = 1 - sigmoid[..., 1:8:2].mean(axis=-1, keepdims=True)
    scores = sigmoid[..., 8:9] * sigmoid[..., 9:] * certainty
    assert_rows_close(rows[0], np.concatenate([centres, sizes, sigmoid[..., 8:9], scores], -1).reshape(-1, 7))

    detector = Detector(seeded.weights, conf=0.2, iou=1, max_det=1000)
    assert_close(detector(PHOTO).confidence, np.sort(scores[scores > 0.2])[::-1])
    assert head_inputs(detector.model.graph) == ["conv_1"]
