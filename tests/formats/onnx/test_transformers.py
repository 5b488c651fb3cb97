"""Transformer detectors, exported from their own architectures by export_transformers.py, against ONNX Runtime."""

import numpy as np
import pytest

from detect import Detector
from detect.media.photos import read_photo
from detect.zoo.load import load_model
from tests.conftest import outside
from tests.reference.resize import network_image
from tests.samples import ASTRONAUT

FAMILIES = {
    "detr": "DETR",
    "rt-detr": "RT-DETR or D-FINE",
    "d-fine": "RT-DETR or D-FINE",
    "d-fine-deployed": "RT-DETR or D-FINE",
    "ultralytics": "RT-DETR or D-FINE",
    "rf-detr": "RF-DETR",
    "yolos": "YOLOS",
    "yolos-dynamo": "YOLOS",
}
CONF = 0.25


def makers_boxes(path, image, has_no_object_class):
    """Corners as fractions, scores and classes, by each family's own post-processing."""
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    height, width = image.shape[2:]
    extras = {"pixel_mask": np.ones((1, 64, 64), np.int64), "orig_target_sizes": np.int64([[width, height]])}
    outputs = [
        out[0]
        for out in session.run(None, {one.name: extras.get(one.name, image) for one in session.get_inputs()})
    ]
    if len(outputs) == 3:
        classes, corners, scores = outputs
        return corners / (width, height, width, height), scores, classes
    if len(outputs) == 1:
        boxes, scores, classes = outputs[0][:, :4], outputs[0][:, 4], outputs[0][:, 5]
    elif has_no_object_class:
        powers = np.exp(outputs[0])
        shares = (powers / powers.sum(1, keepdims=True))[:, :-1]
        boxes, scores, classes = outputs[1], shares.max(1), shares.argmax(1)
    else:
        queries, classes = np.indices(outputs[0].shape).reshape(2, -1)
        boxes, scores = outputs[1][queries], 1 / (1 + np.exp(-outputs[0].ravel()))
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]), scores, classes


def check_against_onnxruntime(path, model, family, **options):
    pixels = read_photo(ASTRONAUT).pixels
    image = network_image(model.preprocessing, pixels)
    corners, scores, classes = makers_boxes(path, np.float32(image), family in ("DETR", "YOLOS"))
    best = [index for index in np.argsort(-scores) if scores[index] > CONF]
    found = Detector(model, conf=CONF, **options)(pixels)
    assert len(best) > 3 and found.class_id.tolist() == classes[best].tolist()
    np.testing.assert_allclose(found.confidence, scores[best], atol=1e-3)
    np.testing.assert_allclose(found.xyxy, np.clip(corners[best], 0, 1) * 512, atol=0.1)


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_final_boxes(device, monkeypatch, name, family):
    monkeypatch.setattr("detect.runtime.device.open_device", lambda handle: device)
    path = outside("DETECT_TEST_TRANSFORMERS", "the folder of transformer exports") / f"{name}.onnx"
    model = load_model(path, imgsz=128 if name == "rf-detr" else (128, 160))
    assert model.assumptions[0].startswith(f"Read as {family} ")
    kinds = {node.op.kind for node in model.graph.nodes}
    assert {"attention", "layer_norm"} <= kinds and "pow" not in kinds
    check_against_onnxruntime(path, model, family)
