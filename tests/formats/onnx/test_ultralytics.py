"""Ultralytics' structures against ONNX Runtime; and its real exports, where they have been made."""

import json
from collections import Counter

import cv2
import numpy as np
import onnx
import pytest

from detect import Detector
from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.agreement import as_rows, assert_close, assert_detections_agree
from tests.conftest import outside
from tests.engine import kernels_of
from tests.formats.onnx.building import (
    NAMES,
    Net,
    anchor_free,
    before_nms,
    built_in_nms,
    described,
    in_onnxruntime,
    photo,
    saved,
    top_k,
    with_objectness,
)
from tests.reference.resize import network_image

DYNAMIC = ("batch", 3, "height", "width")


def images(count=1, size=(32, 48)):
    return np.random.default_rng(1).random((count, 3, *size), np.float32)


def kinds(model):
    return Counter(node.op.kind for node in model.graph.nodes)


def centres_and_sizes(model, boxes):
    if model.nms.op.box_format == "cxcywh":
        return boxes
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def assert_same_predictions(model, device, path, pixels, tolerance=1e-4, half=False):
    """`path` gives (batch, 4 + classes, cells), with centres and sizes."""
    boxes, scores = before_nms(model, device, pixels, half)
    expected = np.concatenate([in_onnxruntime(path, image[None])[0] for image in pixels]).swapaxes(1, 2)
    boxes = centres_and_sizes(model, boxes)
    assert expected[..., 4:].max() > 0.3 > expected[..., 4:].min()
    assert_close(boxes, expected[..., :4], tolerance)
    assert_close(scores, expected[..., 4:], tolerance)


@pytest.mark.parametrize(
    ("spelling", "opset", "bins"), [("new", 17, 16), ("old", 12, 16), ("old", 17, 4), ("new", 17, 1)]
)
def test_head_and_attention_are_fused_and_take_any_batch(device, tmp_path, spelling, opset, bins):
    net = Net(opset=opset)
    path = saved(described(net, anchor_free(net, spelling, bins=bins)), tmp_path)
    model = load_model(path)
    assert (model.labels, model.preprocessing.size, model.batches) == (tuple(NAMES.values()), (32, 48), True)
    assert kinds(model)["attention"] == kinds(model)["decode_grid"] == 1
    assert not kinds(model).keys() & {"softmax", "mat_mul", "mul"}
    assert_same_predictions(model, device, path, images(3))


def test_a_head_and_attention_that_differ_run_as_they_are_written(device, tmp_path):
    net = Net()
    path = saved(described(net, anchor_free(net, "odd")), tmp_path)
    model = load_model(path)
    assert not kinds(model).keys() & {"attention", "decode_grid"}
    assert_same_predictions(model, device, path, images(2))


@pytest.mark.parametrize("spelling", ["new", "odd"])
def test_float16_on_a_gpu(devices, tmp_path, spelling):
    net = Net()
    path = saved(described(net, anchor_free(net, spelling)), tmp_path)
    assert_same_predictions(load_model(path), devices["gpu"], path, images(2), 1e-2, half=True)


def test_nothing_is_copied_on_the_way_to_the_boxes(tmp_path):
    net = Net()
    detector = Detector(saved(described(net, anchor_free(net)), tmp_path))
    detector(photo())
    assert kernels_of(detector._runner.executor).count("elementwise") <= 1


@pytest.mark.parametrize("head", [anchor_free, with_objectness])
def test_an_export_without_metadata_is_known_by_its_head(tmp_path, head):
    net = Net()
    assert load_model(saved(net.model(head(net)), tmp_path)).labels == ("0", "1", "2")


def test_an_export_for_a_batch_of_two_takes_one_photo(device, tmp_path):
    net = Net((2, 3, 32, 48))
    path = saved(described(net, anchor_free(net)), tmp_path)
    (expected,) = in_onnxruntime(path, images(2))
    assert_close(before_nms(load_model(path), device, images(2)[:1])[1], expected[:1, 4:].swapaxes(1, 2))


def test_dynamic_size(device, tmp_path):
    net = Net(DYNAMIC)
    path = saved(described(net, anchor_free(net)), tmp_path)
    assert load_model(path).preprocessing.size == (32, 48)
    model = load_model(path, imgsz=(64, 64))
    assert model.preprocessing.place(100, 300).canvas == (32, 64)
    for size in ((64, 64), (32, 64), (64, 16)):
        assert_same_predictions(model, device, path, images(1, size))
    with pytest.raises(ModelError, match=r"multiples of 16\. Try --imgsz 48x32 or 64x48"):
        load_model(path, imgsz=(40, 50))


def test_photos_of_several_shapes_share_a_call(tmp_path):
    net = Net(DYNAMIC)
    detector = Detector(saved(described(net, anchor_free(net)), tmp_path), imgsz=64, batch=4)
    photos = [photo(20, 64), photo(20, 64, seed=1), photo(64, 40), photo(20, 64, seed=2), photo(64, 64)]
    for found, alone in zip(detector.map(photos), map(detector, photos), strict=True):
        assert len(alone)
        assert_close(found.xyxy, alone.xyxy)


def test_a_dynamic_model_that_is_not_fused_keeps_its_whole_canvas(tmp_path):
    net = Net(DYNAMIC)
    model = load_model(saved(described(net, anchor_free(net, "odd")), tmp_path))
    assert model.preprocessing.place(10, 300).canvas == (32, 48)


@pytest.mark.parametrize("tail", ["top_k", "nms"])
def test_a_built_in_tail_gives_the_same_rows(tmp_path, tail):
    net = Net()
    predictions = anchor_free(net, bins=1, corners=True)
    output = top_k(net, predictions) if tail == "top_k" else built_in_nms(net, predictions, 0.3)
    path = saved(described(net, output), tmp_path)
    detector = Detector(path, max_det=20)
    found = detector(photo())
    ((rows,),) = in_onnxruntime(path, network_image(detector.model.preprocessing, photo()))
    rows = rows[rows[:, 4] > 0.25][:20]
    assert len(rows) > 3
    assert found.class_id.tolist() == rows[:, 5].tolist()
    assert_close(found.confidence, rows[:, 4])
    assert_close(found.xyxy, rows[:, :4].clip(0, [48, 32, 48, 32]))


@pytest.mark.parametrize(("offset", "decoders"), [(0.5, 1), (0.25, 0)])
def test_the_original_yolov5(device, tmp_path, offset, decoders):
    net = Net()
    path = saved(net.model(with_objectness(net, offset), stride=16, names=list(NAMES.values())), tmp_path)
    model = load_model(path)
    assert (model.labels, model.nms.op.iou) == (tuple(NAMES.values()), 0.45)
    assert kinds(model)["decode_grid"] == decoders
    for image, boxes, scores in zip(images(2), *before_nms(model, device, images(2)), strict=True):
        ((expected,),) = in_onnxruntime(path, image[None])
        boxes = centres_and_sizes(model, boxes)
        ours, theirs = np.argsort(boxes[:, 0]), np.argsort(expected[:, 0])  # ours go cell by cell
        assert_close(boxes[ours], expected[theirs, :4])
        assert_close(scores[ours], expected[theirs, 4:5] * expected[theirs, 5:])


def test_float16_weights_with_nodes_out_of_order(device, tmp_path):
    net = Net()
    model = described(net, anchor_free(net))
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            rounded = onnx.numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    onnx.save(model, tmp_path / "whole.onnx")
    for index, tensor in enumerate(model.graph.initializer):
        if tensor.data_type == onnx.TensorProto.FLOAT:
            halves = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            data = halves.tobytes() if index % 2 else halves.ravel()
            tensor.CopyFrom(onnx.helper.make_tensor(tensor.name, 10, halves.shape, data, raw=bool(index % 2)))
    model.graph.node.reverse()
    assert_same_predictions(load_model(saved(model, tmp_path)), device, tmp_path / "whole.onnx", images())


def test_external_data(device, tmp_path):
    net = Net()
    path = saved(
        described(net, anchor_free(net)), tmp_path, save_as_external_data=True, location="weights.bin"
    )
    model = load_model(path)
    assert (tmp_path / "weights.bin").resolve() in model.files
    assert_same_predictions(model, device, path, images())


@pytest.fixture(scope="session")
def exports():
    return outside("DETECT_TEST_ULTRALYTICS", "the folder that export_ultralytics.py wrote")


def test_real_exports_give_ultralytics_own_boxes(exports):
    paths = sorted(exports.glob("*.onnx"))
    assert paths
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        found = as_rows(Detector(path)(path.with_suffix(".png")))
        # A box in the letterbox's margin is clipped to nothing, and overlaps not even itself.
        sized = ({path.name: [r for r in rows if r[2] < r[4] and r[3] < r[5]]} for rows in (found, expected))
        assert_detections_agree(*sized)
        if "half" not in path.name:  # ONNX Runtime rounds its feature maps to float16, and we do not
            ours, theirs = ([row[1:] for row in rows if row[1] > 0.26] for rows in (found, expected))
            np.testing.assert_allclose(
                sorted(ours, key=sum), sorted(theirs, key=sum), atol=0.01, err_msg=path.name
            )


@pytest.mark.parametrize("name", ["yolov5nu", "yolov8n", "yolo11n", "yolo26n", "yolo12n"])
def test_real_exports_match_onnxruntime(exports, devices, name):
    path = exports / f"{name}.onnx"
    model = load_model(path)
    assert not kinds(model).keys() & {"softmax", "mat_mul", "mul"}
    pixels = network_image(model.preprocessing, cv2.imread(str(path.with_suffix(".png"))))
    assert_same_predictions(model, next(iter(devices.values())), path, pixels, 1e-3)


@pytest.mark.parametrize("name", ["yolo11n-pose", "yolo26n-pose"])
def test_real_pose_exports_give_ultralytics_own_keypoints(exports, name):
    path = exports / f"{name}.onnx"
    expected = np.array(json.loads(path.with_suffix(".keypoints").read_text()))
    found = Detector(path)(path.with_suffix(".png")).keypoints
    assert found.shape == expected.shape and len(found) > 5
    np.testing.assert_allclose(found[..., :2].clip(0, 320), expected[..., :2], atol=0.05)
    np.testing.assert_allclose(found[..., 2], expected[..., 2], atol=1e-3)


def test_a_real_segmentation_export_says_that_its_masks_are_left_out(exports):
    assert "masks are left out" in load_model(exports / "yolo11n-seg.onnx").assumptions[0]


@pytest.mark.parametrize(("task", "called"), [("cls", "classifier"), ("obb", "oriented")])
def test_real_exports_of_other_tasks_are_refused(exports, tmp_path, task, called):
    path = exports / "refused" / f"yolo11n-{task}.onnx"
    with pytest.raises(ModelError, match=called):
        load_model(path)
    stripped = onnx.load(path)
    del stripped.metadata_props[:]
    with pytest.raises(ModelError):
        load_model(saved(stripped, tmp_path))
