"""Heads on made-up networks: ones that fit two families, none, a config, or not the head that they are given."""

import numpy as np
import pytest

from detect import Detector
from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.agreement import assert_close
from tests.commands import cli
from tests.formats.onnx.building import STRIDES, Net, features, photo, saved
from tests.formats.onnx.test_heads import BOXES, both_ways, configured, documented
from tests.reference.layers import sigmoid

ANCHORS = [10, 14, 23, 27, 37, 58, 20, 10, 40, 20, 30, 30]


def raw_maps(channels, shape=(1, 3, 32, 48)):
    net = Net(shape)
    return net.model(*(net.conv(level, 16, channels) for level in features(net)))


@pytest.mark.parametrize(("classes", "size"), [(1, (32, 48)), (7, (64, 32))])
def test_yolov5_s_raw_maps_with_anchors_from_the_user(device, tmp_path, classes, size):
    path = saved(raw_maps(3 * (5 + classes), (1, 3, *size)), tmp_path)
    assert "its usual anchors (--anchors)" in load_model(path).assumptions[0]
    pairs = np.reshape(ANCHORS, (-1, 2)).tolist()
    (tmp_path / "v5.toml").write_text(f'weights = "model.onnx"\n[head]\nkind = "yolov5"\nanchors = {pairs}')
    model, boxes, scores, maps = both_ways(tmp_path / "v5.toml", device)
    rows = sigmoid(np.concatenate([x.transpose(0, 2, 3, 1).reshape(-1, 3, 5 + classes) for x in maps]))
    anchors = np.repeat(np.reshape(ANCHORS, (2, 3, 2)), [x[0, 0].size for x in maps], 0)
    assert_close(boxes[0, :, 2:] - boxes[0, :, :2], ((2 * rows[..., 2:4]) ** 2 * anchors).reshape(-1, 2))
    assert_close(scores[0], (rows[..., 4:5] * rows[..., 5:]).reshape(-1, classes))
    assert model.graph.shapes == load_model(path, anchors=ANCHORS).graph.shapes


def test_where_two_families_fit_the_user_is_asked(tmp_path):
    path = saved(raw_maps(3 * 16), tmp_path)  # eleven classes, or a face with five landmarks
    with pytest.raises(ModelError, match="--family yolov5 or --family yolov5-face"):
        load_model(path)
    assert len(load_model(path, family="yolov5").labels) == 11
    found = Detector(path, family="yolov5-face", anchors=ANCHORS, conf=0.01)(photo())
    assert found.keypoints.shape[1:] == (5, 3) and set(found.labels) == {"face"}
    with pytest.raises(ModelError, match="does not have the head of scrfd"):
        load_model(path, family="scrfd")


def branches():
    """FCOS's: distances, classes and centredness, which no family claims."""
    net = Net()
    return net.model(
        *(
            net.conv(level, 16, channels, name=f"{part}{stride}")
            for level, stride in zip(features(net), STRIDES, strict=True)
            for part, channels in (("box", 4), ("class", 2), ("centre", 1))
        )
    )


def test_an_unknown_family_gets_its_outputs_listed_and_advice_that_works(device, tmp_path):
    path = saved(branches(), tmp_path)
    with pytest.raises(ModelError, match=r"'box8' \(1×4×4×6\), 'class8' \(1×2×4×6\).*\"grid\""):
        load_model(path)
    path.rename(tmp_path / "fcos.onnx")
    _, boxes, scores, maps = both_ways(documented("fcos.onnx", tmp_path), device)
    sides, classes, centres = (
        np.concatenate([x[0].reshape(x.shape[1], -1).T for x in maps[part::3]]) for part in range(3)
    )
    assert_close(boxes[0, 7], 8 * (1.5 + sides[7] * (-1, -1, 1, 1)))
    assert_close(scores[0], np.sqrt(sigmoid(classes) * sigmoid(centres)))


def test_a_network_of_no_family_can_be_timed(tmp_path):
    status, out, _ = cli("bench", saved(branches(), tmp_path), "--seconds", "0")
    assert status == 0 and "without decoding or NMS" in out and "conv" in out


@pytest.mark.parametrize(
    ("gain", "corners", "problem"),
    [(500.0, [0.1, 0.1, 0.9, 0.9], "a confidence of"), (1.0, [0.9, 0.9, 0.1, 0.1], "end before they start")],
)
def test_a_head_that_does_not_fit_is_an_error(tmp_path, gain, corners, problem):
    net = Net()
    rows = net.Sigmoid(net.Reshape(net.conv(features(net)[0], 16, 4), [1, -1, 4]))
    file = net.model(net.Add(net.Mul(rows, 0.01), corners, name="boxes"), net.Mul(rows, gain, name="scores"))
    with pytest.raises(ModelError, match=problem):
        Detector(configured(file, tmp_path, BOXES))(photo())
