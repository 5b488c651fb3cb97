"""Published ONNX files with no flags: against voc100's labels, and against their makers' decoding."""

from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest

from detect import Detector
from detect.evaluation import read_dataset
from detect.zoo.load import load_model
from tests.formats.onnx.building import in_onnxruntime, saved
from tests.heads.test_trained import mean_ap
from tests.reference.layers import sigmoid, softmax
from tests.samples import ASTRONAUT

FAMILIES = {
    "yolox_nano": "YOLOX",
    "nanodet_m": "NanoDet",
    "picodet_xs_320_lcnet_postprocessed": "PicoDet",
    "FastestDet": "FastestDet",
    "v5Lite-e-sim-320": "YOLOv5",
    "yunet_s_dynamic": "YuNet",
    "scrfd_500m_kps": "SCRFD",
    "yolov8-lite-t": "YOLOv8-pose",
    "y5fu_320x_sim": "YOLOv5-face",
}
STRIDES = (8, 16, 32)


@pytest.fixture
def published(shared_data):
    return lambda name: shared_data / f"published/{name}.onnx"


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("yolox_nano", 74.2),
        ("nanodet_m", 58.7),
        ("FastestDet", 60.0),
        ("yolov8n_int8", 76.5),
    ],
)
def test_mean_ap(shared_data, published, name, figure):
    """The figures are those of plain decoders on ONNX Runtime."""
    assert mean_ap(published(name), read_dataset(shared_data / "voc100")) > figure - 1.5


@pytest.mark.parametrize(
    ("name", "figure"),
    [("yolov5n", 74.4), ("picodet_xs_320_lcnet_postprocessed", 66.4), ("v5Lite-e-sim-320", 68.3)],
)
def test_mean_ap_stays_as_documented(shared_data, published, name, figure):
    assert mean_ap(published(name), read_dataset(shared_data / "voc100")) == pytest.approx(figure, abs=0.5)


def test_v5_lite_scores_as_a_plain_decoder_when_run_as_one(shared_data, published):
    """That pads at the corner and lets a box have several classes. By default detect does as YOLOv5's makers do."""
    model = load_model(published("v5Lite-e-sim-320"))
    nms = replace(model.nms, op=replace(model.nms.op, best_class_only=False))
    graph = model.graph.rebuilt(nms if node.name == nms.name else node for node in model.graph.nodes)
    plain = replace(model, graph=graph, preprocessing=replace(model.preprocessing, fit="letterbox_corner"))
    assert mean_ap(plain, read_dataset(shared_data / "voc100"), iou=0.5) == pytest.approx(70.2, abs=1.5)


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_a_family_is_known_whatever_its_outputs_are_called(published, tmp_path, name, family):
    file = onnx.load(published(name))
    for number, output in enumerate(file.graph.output):
        file.graph.node.append(onnx.helper.make_node("Identity", [output.name], [f"{-number}"]))
        output.name = f"{-number}"
    file.graph.output.reverse()
    del file.metadata_props[:]
    renamed = load_model(saved(file, tmp_path))
    assert renamed.assumptions[0].startswith(f"Read as {family} (--family), assuming")
    found, expected = (Detector(model, conf=0.01)(ASTRONAUT) for model in (renamed, published(name)))
    np.testing.assert_array_equal(found.xyxy, expected.xyxy)


def cells(side, stride, repeats=1):
    """Each cell's column and row."""
    return np.indices((side // stride,) * 2)[::-1].reshape(2, -1).T.repeat(repeats, 0)


def scrfd(path, photo):
    outputs = in_onnxruntime(path, cv2.dnn.blobFromImage(photo, 1 / 128, mean=(127.5,) * 3, swapRB=True))
    for level, stride in enumerate(STRIDES):
        (scores,), (sides,), (points,) = outputs[level::3]
        origins = cells(640, stride, 2)
        boxes = np.hstack([origins - sides[:, :2], origins + sides[:, 2:]])
        yield stride * boxes, scores[:, 0], stride * (origins[:, None] + points.reshape(-1, 5, 2))


def yolov8_face(path, photo):
    outputs = in_onnxruntime(path, cv2.dnn.blobFromImage(photo, 1 / 255, swapRB=True))
    for output, stride in zip(outputs, STRIDES, strict=True):
        rows, origins = output.reshape(80, -1).T, cells(640, stride)
        sides = softmax(rows[:, :64].reshape(-1, 4, 16), 2) @ np.arange(16)
        boxes = np.hstack([origins - sides[:, :2], origins + sides[:, 2:]]) + 0.5
        points = origins[:, None] + 2 * rows[:, 65:].reshape(-1, 5, 3)[..., :2]
        yield stride * boxes, sigmoid(rows[:, 64]), stride * points


def plates(path, photo):
    ((rows,),) = in_onnxruntime(path, cv2.dnn.blobFromImage(photo, 1 / 255, swapRB=True))
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    yield boxes, rows[:, 4] * rows[:, 13:].max(1), rows[:, 5:13].reshape(-1, 4, 2)


def yunet(path, photo):
    _, rows = cv2.FaceDetectorYN.create(str(path), "", photo.shape[1::-1], 0.3, 1.0).detect(photo)
    yield np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]), rows[:, 14], rows[:, 4:14].reshape(-1, 5, 2)


def number_plate():
    photo = np.full((320, 320, 3), 90, np.uint8)
    cv2.rectangle(photo, (90, 150), (230, 192), (170, 60, 10), cv2.FILLED)
    return cv2.putText(photo, "AB 12345", (95, 181), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255, 255, 255), 2)


@pytest.mark.parametrize(
    ("name", "decode"),
    [
        ("scrfd_500m_kps", scrfd),
        ("yolov8-lite-t", yolov8_face),
        ("yunet_s_dynamic", yunet),
        ("y5fu_320x_sim", plates),
    ],
)
def test_boxes_and_landmarks_are_the_makers(published, name, decode):
    faces = np.tile(cv2.imread(str(ASTRONAUT))[:320, 64:384], (2, 2, 1))
    photo, count = (number_plate(), 1) if decode is plates else (faces, 4)
    boxes, scores, points = map(np.concatenate, zip(*decode(published(name), photo), strict=True))
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = cv2.dnn.NMSBoxes(sized.tolist(), scores.tolist(), 0.5, 0.4)
    found = Detector(published(name), conf=0.5)(photo)
    assert len(found) == len(kept) == count
    np.testing.assert_allclose(found.confidence, scores[kept], atol=1e-3)
    np.testing.assert_allclose(found.xyxy, boxes[kept], atol=0.05)
    np.testing.assert_allclose(found.keypoints[..., :2], points[kept], atol=0.05)
