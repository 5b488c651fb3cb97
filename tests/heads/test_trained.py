"""Trained weights with every kind of head, from the photo to the final boxes, scored against voc100's labels."""

import json
import re

import numpy as np
import pytest

from bench.peers.lowering import lowered
from bench.peers.to_onnx import write_onnx
from detect import Detector
from detect.evaluation import evaluate, read_dataset
from detect.feature_maps import head_inputs
from detect.graph.elementwise import Binary
from detect.graph.movement import Constant
from detect.zoo.load import load_model
from tests.agreement import assert_close

YOLO_LITE = "yolo-lite-voc/tiny-yolov2-trial3-noBatch.weights"
REGION = """kind = "region"
anchors = [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]
"""
YOLO = """kind = "yolo"
maps = [
    {output = "conv_15", anchors = [[81, 82], [135, 169], [344, 319]]},
    {output = "conv_22", anchors = [[23, 27], [37, 58], [81, 82]]},
]
"""
SSD = 'kind = "ssd"\n' + "".join(
    f'[[head.maps]]\noffsets = "{layer}_mbox_loc"\nscores = "{layer}_mbox_conf"\n'
    f"min_sizes = {smallest}\nmax_sizes = {largest}\naspect_ratios = {ratios}\n"
    for layer, smallest, largest, ratios in [
        ("conv11", [60], [], [2]),
        ("conv13", [105], [150], [2, 3]),
        ("conv14_2", [150], [195], [2, 3]),
        ("conv15_2", [195], [240], [2, 3]),
        ("conv16_2", [240], [285], [2, 3]),
        ("conv17_2", [285], [300], [2, 3]),
    ]
)
BOXES = 'kind = "boxes"\nboxes = "{}"\nscores = "{}"\nbox_format = "cxcywh"\nbox_unit = "{}"\n'


@pytest.fixture(scope="module")
def voc100(shared_data):
    return read_dataset(shared_data / "voc100")


def mean_ap(model, dataset, **options):
    return evaluate(Detector(model, conf=dataset.confidence, **options), dataset).map


def as_onnx(model, outputs, head, folder):
    """A config for the model's layers up to `outputs`, written as an ONNX file."""
    write_onnx(lowered(model.graph, outputs), folder / "model.onnx")
    pixels = model.preprocessing
    (folder / "model.toml").write_text(
        f'weights = "model.onnx"\nlabels = {json.dumps(model.labels)}\n'
        f'[input]\nchannels = "{pixels.channels}"\nmean = {list(pixels.mean)}\nscale = {list(pixels.scale)}\n'
        f"[head]\n{head}"
    )
    return folder / "model.toml"


def assert_same_boxes(first, second, shared_data):
    first, second = Detector(first, conf=0.1), Detector(second, conf=0.1)
    for photo in sorted((shared_data / "photos").glob("*.jpg")):
        ours, theirs = first(photo), second(photo)
        assert ours.labels == theirs.labels != []
        assert_close(ours.confidence, theirs.confidence)
        np.testing.assert_allclose(ours.xyxy, theirs.xyxy, atol=0.05)


@pytest.mark.parametrize(
    ("weights", "head", "expected"),
    [
        (YOLO_LITE, REGION, 37.6),
        ("yolov3-tiny/yolov3-tiny.weights", YOLO, 63.7),
        ("mobilenet-ssd-voc/MobileNetSSD_deploy.caffemodel", SSD, 73.0),
    ],
    ids=["region", "yolo", "ssd"],
)
def test_a_backbone_as_onnx(real_models, shared_data, voc100, tmp_path, weights, head, expected):
    model = load_model(real_models / weights)
    config = as_onnx(model, head_inputs(model.graph), head, tmp_path)
    assert_same_boxes(config, model, shared_data)
    assert mean_ap(config, voc100) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("unit", ["fraction", "pixel"])
def test_boxes_decoded_in_the_file(real_models, shared_data, voc100, tmp_path, unit):
    model, source = load_model(real_models / YOLO_LITE), load_model(real_models / YOLO_LITE)
    boxes, scores = source.nms.inputs[:2]
    if unit == "pixel":
        side = source.graph.add("side", Constant(np.float32([source.preprocessing.size[0]])))
        boxes = source.graph.add("pixels", Binary("mul"), boxes, side)
    config = as_onnx(source, [boxes, scores], BOXES.format(boxes, scores, unit), tmp_path)
    assert_same_boxes(config, model, shared_data)
    assert mean_ap(config, voc100) == pytest.approx(37.6, abs=0.5)


def test_a_caffe_backbone_takes_its_head_from_a_config(real_models, shared_data, tmp_path):
    weights = real_models / "mobilenet-ssd-voc/MobileNetSSD_deploy.caffemodel"
    layers = weights.with_suffix(".prototxt").read_text().split("layer {")
    backbone = [layer for layer in layers if not re.search('_perm|_flat|PriorBox|"mbox_', layer)]
    (tmp_path / "backbone.prototxt").write_text("layer {".join(backbone))
    model = load_model(weights)
    (tmp_path / "model.toml").write_text(
        f'weights = "{weights}"\nnetwork = "backbone.prototxt"\nlabels = {json.dumps(model.labels)}\n[head]\n{SSD}'
    )
    assert_same_boxes(tmp_path / "model.toml", model, shared_data)
    assert not load_model(tmp_path / "backbone.prototxt", weights="if_present", head="if_known").has_head
