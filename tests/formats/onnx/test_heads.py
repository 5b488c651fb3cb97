"""Networks that get their head from a config."""

import re

import cv2
import numpy as np
import pytest

from detect import Detector, ops
from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.agreement import assert_close
from tests.conftest import ROOT
from tests.formats.onnx.building import (
    Net,
    before_nms,
    features,
    in_onnxruntime,
    photo,
    saved,
    with_objectness,
)
from tests.reference.layers import sigmoid, softmax
from tests.reference.resize import network_image


def configured(model, folder, head):
    saved(model, folder)
    (folder / "model.toml").write_text(f'weights = "model.onnx"\n[input]\nscale = 0.004\n[head]\n{head}')
    return folder / "model.toml"


def documented(weights, folder):
    """The config in docs/onnx.md for this file."""
    examples = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/onnx.md").read_text(encoding="utf-8"), re.DOTALL
    )
    (text,) = (example for example in examples if weights in example)
    (folder / "documented.toml").write_text(text, encoding="utf-8")
    return folder / "documented.toml"


def both_ways(config, device):
    """The model, its boxes and scores, and ONNX Runtime's outputs for the file."""
    model = load_model(config)
    pixels = network_image(model.preprocessing, photo())
    (path,) = config.parent.glob("*.onnx")
    return model, *before_nms(model, device, pixels), in_onnxruntime(path, pixels)


def test_ultraface(real_models, shared_data, device, tmp_path):
    source = real_models / "ultraface-rfb-320/version-RFB-320.onnx"
    (tmp_path / source.name).write_bytes(source.read_bytes())
    model = load_model(documented(source.name, tmp_path))
    face = cv2.imread(str(shared_data / "formats/hopper.png"))
    pixels = network_image(model.preprocessing, face)
    boxes, scores = before_nms(model, device, pixels)
    expected_scores, expected_boxes = in_onnxruntime(source, pixels)
    assert_close(boxes, expected_boxes)
    assert_close(scores, expected_scores[..., 1:])
    assert model.batches
    assert Detector(model, conf=0.7)(face).labels == Detector(source, conf=0.7)(face).labels == ["face"]


def test_the_zoo_s_tiny_yolov2(device, tmp_path):
    """Its structure, at opset 8: scaling in the graph, SAME padding, and batch norm apart."""
    net = Net((None, 3, 64, 64), opset=8)
    x, depth = net.Add(net.Mul("images", [1 / 255]), np.zeros((3, 1, 1))), 3
    for stride in (2, 2, 2, 1):
        x = net.conv(x, depth, 8, 3, auto_pad="SAME_UPPER")
        x = net.BatchNormalization(x, *net.random.uniform(0.3, 1, (4, 8)), spatial=1)
        x = net.LeakyRelu(x, alpha=0.1)
        x, depth = net.MaxPool(x, kernel_shape=[2, 2], strides=[stride] * 2, auto_pad="SAME_UPPER"), 8
    saved(net.model(net.conv(x, 8, 125, gain=0.2, name="grid")), tmp_path).rename(
        tmp_path / "tinyyolov2-8.onnx"
    )
    model, boxes, scores, (grid,) = both_ways(documented("tinyyolov2-8.onnx", tmp_path), device)
    rows = ops.region(grid, [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)])
    assert model.labels[14] == "person"
    assert_close(boxes, rows[..., :4])
    assert_close(scores, rows[..., 5:])
    assert len(Detector(model, conf=0.01).decode({"grid": grid})) > 0


def test_yolo_maps(device, tmp_path):
    net = Net()
    outputs = [net.conv(level, 16, 7, name=name) for level, name in zip(features(net), "ab", strict=True)]
    maps = "".join(f'[[head.maps]]\noutput = "{name}"\nanchors = [[12, 8]]\n' for name in "ab")
    _, boxes, scores, maps = both_ways(
        configured(net.model(*outputs), tmp_path, f'kind = "yolo"\n{maps}'), device
    )
    rows = np.concatenate([level.reshape(1, 7, -1) for level in maps], 2).swapaxes(1, 2)
    assert_close(boxes[..., 2:], np.exp(rows[..., 2:4]) * 0.25)
    assert_close(scores, sigmoid(rows[..., 4:5]) * sigmoid(rows[..., 5:]))


def test_prior_boxes(device, tmp_path):
    net = Net()
    fine, coarse = features(net)
    outputs = [
        net.conv(level, 16, priors * length, name=f"{part}{index}")
        for part, length in (("loc", 4), ("conf", 3))
        for index, (level, priors) in enumerate(((fine, 4), (coarse, 6)))
    ]
    saved(net.model(*outputs), tmp_path).rename(tmp_path / "ssd.onnx")
    model, boxes, scores, maps = both_ways(documented('"ssd.onnx"', tmp_path), device)
    offsets, logits = (
        np.concatenate([level.transpose(0, 2, 3, 1).reshape(-1, length) for level in pair])
        for pair, length in ((maps[:2], 4), (maps[2:], 3))
    )
    priors, variances = np.concatenate(
        [
            ops.prior_box((4, 6), (32, 48), [30], [60], [2]),
            ops.prior_box((2, 3), (32, 48), [60], [111], [2, 3]),
        ],
        1,
    )
    sizes, moves = priors[:, 2:] - priors[:, :2], offsets * variances
    centres, halves = priors[:, :2] + sizes * (0.5 + moves[:, :2]), sizes * np.exp(moves[:, 2:]) / 2
    assert model.labels == ("person", "car")
    assert_close(boxes[0], np.concatenate([centres - halves, centres + halves], 1))
    assert_close(scores[0], softmax(logits, 1)[:, 1:])


def decoded(net):
    rows = net.Reshape(net.Transpose(net.conv(features(net)[0], 16, 7), perm=[0, 2, 3, 1]), [1, -1, 7])
    boxes, logits = net.split(rows, [4, 3], 2)
    return net.model(net.Sigmoid(boxes, name="boxes"), net.Softmax(logits, name="scores"))


BOXES = 'kind = "boxes"\nboxes = "boxes"\nscores = "scores"\n'


@pytest.mark.parametrize(
    ("background", "kept"), [("false", [0, 1, 2]), ("0", [1, 2]), ("1", [0, 2]), ("2", [0, 1])]
)
def test_decoded_boxes(device, tmp_path, background, kept):
    config = configured(decoded(Net()), tmp_path, f'{BOXES}background = {background}\nbox_format = "cxcywh"')
    model, boxes, scores, expected = both_ways(config, device)
    assert (model.nms.op.box_format, len(model.labels)) == ("cxcywh", len(kept))
    assert_close(boxes, expected[0])
    assert_close(scores, expected[1][..., kept])


def test_an_unfamiliar_head_with_the_output_of_yolov5(tmp_path):
    net = Net()
    model = load_model(configured(net.model(with_objectness(net, 0.25)), tmp_path, 'kind = "ultralytics"'))
    assert (model.labels, model.preprocessing.fit) == (("0", "1", "2"), "letterbox_rounded")


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("iou = 0.3", "needs a 'kind'"),
        ('kind = "centernet"', "'kind' must be one of"),
        ('kind = "boxes"', "needs 'boxes'"),
        (BOXES + "anchor = 1", "unknown key 'anchor'"),
        (BOXES + "iou = 45", "'iou' must be"),
        (BOXES + "background = 3", "one of several scores"),
        (BOXES.replace('"scores"', '"conf"'), "no tensor 'conf'. Its outputs are boxes, scores"),
        ('kind = "boxes"\nboxes = "scores"\nscores = "boxes"', "needs boxes of 1×N×4"),
        ('kind = "region"', "needs 'anchors'"),
        ('kind = "region"\nanchors = [1, 2]', "pairs"),
        ('kind = "region"\nanchors = [[1, 2]]', "have had one already"),
        ('kind = "ssd"', "head.maps"),
        ('kind = "ssd"\n[[head.maps]]\noffsets = "boxes"\nscores = "scores"', "min sizes"),
        (
            'kind = "ssd"\n[[head.maps]]\noffsets = "boxes"\nscores = "scores"\nmin_sizes = [3]',
            "height×width",
        ),
    ],
)
def test_a_wrong_head_is_explained(tmp_path, head, message):
    with pytest.raises(ModelError, match=message):
        load_model(configured(decoded(Net()), tmp_path, head))


def test_a_model_that_needs_a_config_says_so(tmp_path):
    with pytest.raises(ModelError, match=r"'boxes' \(1×24×4\), 'scores' \(1×24×3\).*\[head\]"):
        load_model(saved(decoded(Net()), tmp_path))
