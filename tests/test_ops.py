import importlib
import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from onnx import helper

from detect import ops
from detect.errors import InputError
from detect.graph.rcnn import anchor_sides
from detect.graph.ssd import DecodeBoxes
from detect.graph.yolo import Region
from detect.runtime.device import open_device
from detect.runtime.discovery import choose_device
from tests.agreement import assert_close
from tests.engine import noise
from tests.engine.test_roi import random_rois
from tests.reference import compute

RAMP = np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
X, ROIS = noise(2, 20, 12, 14), random_rois(9)


@pytest.fixture(scope="module")
def queue():
    return open_device(choose_device().handle).queue()


def onnx_runtime(kind, inputs, **attributes):
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    node = helper.make_node(kind, list(inputs), ["y"], **attributes)
    graph = helper.make_graph([node], kind, described, [helper.make_tensor_value_info("y", 1, None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    return pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def onnx_cases(operator):
    """(name, attributes, inputs, output) for each of the onnx package's own cases."""
    package = importlib.import_module("onnx.backend.test.case.node")
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{package.__name__}.{operator}")
    for case in package._NodeTestCases:
        if case.name.startswith(f"test_{operator}_"):
            attributes = {a.name: helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute}
            ((inputs, (output,)),) = case.data_sets
            yield case.name, attributes, inputs, output


@pytest.mark.parametrize(("size", "scale"), [((7, 7), 1 / 16), ((6, 3), 0.3)])
def test_roi_pool_matches_onnx_runtime(size, scale):
    x, rois = noise(2, 20, 60, 125), random_rois(200, reach=140) * np.float32([1, *[1 / scale] * 4])
    expected = onnx_runtime("MaxRoiPool", {"x": x, "rois": rois}, pooled_shape=size, spatial_scale=scale)
    np.testing.assert_array_equal(ops.roi_pool(x, rois, size, scale), expected)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_matches_onnx_runtime(aligned, ratio):
    x, rois = noise(2, 20, 30, 41), random_rois(200, reach=180)
    expected = onnx_runtime(
        "RoiAlign",
        {"x": x, "rois": rois[:, 1:].copy(), "batch": rois[:, 0].astype(np.int64)},
        output_height=7,
        output_width=5,
        spatial_scale=0.25,
        sampling_ratio=ratio,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    assert_close(ops.roi_align(x, rois, (7, 5), 0.25, ratio, aligned), expected, 1e-5)


def test_onnx_roi_align_cases():
    cases = [case for case in onnx_cases("roialign") if "mode" not in case[1]]
    assert len(cases) >= 2
    for _, given, (x, boxes, batch), expected in cases:
        size = given["output_height"], given["output_width"]
        aligned = given["coordinate_transformation_mode"] == b"half_pixel"
        rois = np.column_stack([batch, boxes])
        found = ops.roi_align(x, rois, size, given["spatial_scale"], given["sampling_ratio"], aligned)
        np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_onnx_nms_cases():
    cases = list(onnx_cases("nonmaxsuppression"))
    assert len(cases) >= 9
    for name, given, (boxes, scores, limit, iou, floor), expected in cases:
        if given.get("center_point_box"):
            boxes = np.concatenate([boxes[..., :2] + sign * boxes[..., 2:] / 2 for sign in (-1, 1)], -1)
        boxes = np.sort(boxes.reshape(len(boxes), -1, 2, 2), 2).reshape(boxes.shape)
        found = []
        for image, label in np.ndindex(scores.shape[:2]):
            kept = ops.nms(boxes[image], scores[image, label], iou.item())
            found += [[image, label, i] for i in kept if scores[image, label, i] > floor][: limit.item()]
        assert found == expected.tolist(), name


def test_worked_roi_pool():
    assert ops.roi_pool(RAMP, [[0, 8, 8, 56, 56]], 2, 1 / 16).ravel().tolist() == [18, 20, 34, 36]
    acl = ops.roi_pool(RAMP, [[0, 8, 8, 56, 56]], 2, 1 / 16, convention="acl")
    assert acl.ravel().tolist() == [18, 19, 26, 27]


@pytest.mark.parametrize(
    ("box", "acl", "unaligned", "aligned"),
    [
        ((1, 1, 5, 5), (18, 20, 34, 36), (18, 20, 34, 36), (13.5, 15.5, 29.5, 31.5)),
        ((0, 0, 8, 8), (18, 22, 50, 54), (18, 22, 50, 54), (13.5, 17.5, 45.5, 49.5)),
        ((-2, -2, 4, 4), (13.5, 14.5, 21.5, 22.5), (0.5625, 2.25, 10.125, 22.5), (0, 1, 8, 18)),
    ],
)
def test_worked_roi_align(box, acl, unaligned, aligned):
    for options, expected in (({"convention": "acl"}, acl), ({}, unaligned), ({"aligned": True}, aligned)):
        assert ops.roi_align(RAMP, [[0, *box]], 2, 1, 2, **options).ravel().tolist() == list(expected)


def test_worked_reorg():
    expected = [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]
    assert ops.reorg(np.arange(16).reshape(1, 4, 2, 2), 2).ravel().tolist() == expected


def test_worked_boxes():
    prior = np.float32([[[0.1, 0.1, 0.5, 0.5], [0.1, 0.1, 0.2, 0.2]]])
    decoded = compute(DecodeBoxes(), np.ones((1, 1, 4)), prior)
    np.testing.assert_allclose(decoded.ravel(), [0.0957, 0.0957, 0.5843, 0.5843], atol=1e-4)
    width, height = anchor_sides(16, (0.5, 1, 2), (8, 16, 32))[0]
    assert (7.5 - (width - 1) / 2, 7.5 + (height - 1) / 2) == (-84, 55)


def test_priors_of_several_sizes_each_have_their_place():
    corners, variances = ops.prior_box((2, 3), (100, 300), [10.5, 40], [42, 90], [4, 1, 0.25], variances=0.3)
    sides = [(10.5, 10.5), (21, 21), (21, 5.25), (5.25, 21), (40, 40), (60, 60), (80, 20), (20, 80)]
    centres = [(x, y) for y in (25, 75) for x in (50, 150, 250)]
    expected = [(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y in centres for w, h in sides]
    assert_close(corners * (300, 100, 300, 100), np.array(expected), 1e-6)
    assert (variances == np.float32(0.3)).all()


def test_prior_box_options(queue):
    options = {"flip": False, "clip": True, "step": (10, 20), "offset": 0, "dtype": np.float16}
    for device in (None, queue, None):
        priors = ops.prior_box(2, 40, 20, aspect_ratios=4, device=device, **options)
        priors = priors.get() if device else priors
        assert (priors.shape, priors.dtype) == ((2, 8, 4), np.float16)
        assert priors[0, -1].tolist() == [0, 0.125, 1, 0.375]


@pytest.mark.parametrize("softmax", [True, False])
def test_region(softmax):
    x, anchors = noise(2, 16, 3, 4), ((1.0, 2.0), (3.0, 1.5))
    op = Region(anchors, "softmax" if softmax else "sigmoid", threshold=0.2, min_objectness=0.5)
    assert_close(ops.region(x, np.ravel(anchors), thresh=0.2, classfix=-1, softmax=softmax), compute(op, x))


CALLS = {
    "reorg": lambda x, rois: ops.reorg(x, 2),
    "region": lambda x, rois: ops.region(x, [(1, 2), (3, 1)]),
    "roi_pool": lambda x, rois: ops.roi_pool(x, rois, (5, 4)),
    "roi_align": lambda x, rois: ops.roi_align(x, rois, (5, 4)),
}


@pytest.mark.parametrize("name", CALLS)
def test_kinds_of_array(queue, name):
    call, halves = CALLS[name], X.astype(np.float16)
    expected = call(halves.astype(np.float32), ROIS)
    assert_close(call(np.asfortranarray(halves, np.float64), ROIS.tolist()), expected, 0)
    for x in (halves, halves.astype(np.float32)):
        with_offset = cl.array.to_device(queue, np.concatenate([x[:1], x]))[1:]
        on_device = call(cl.array.to_device(queue, x), cl.array.to_device(queue, ROIS))
        for found in (call(x, ROIS), on_device.get(), call(with_offset, ROIS).get()):
            assert found.dtype == (np.float32 if name == "region" else x.dtype)
            assert_close(found, expected.astype(found.dtype), 1e-3 if found.dtype == np.float16 else 0)


def test_nms_on_the_device_and_with_ties(queue):
    boxes, scores = np.float32([[0, 0, 4, 4], [9, 9, 12, 12], [0, 0, 4, 4], [0, 0, 4, 2]]), [-1, 3, -1, -2]
    assert ops.nms(boxes, scores, 0.5).tolist() == [1, 0, 3]
    assert ops.nms(cl.array.to_device(queue, boxes), scores, 0.4).get().tolist() == [1, 0]


def test_nothing_in_nothing_out(queue):
    assert ops.nms(np.zeros((0, 4)), [], 0.5).shape == (0,)
    assert ops.roi_pool(X, [], 3).shape == (0, 20, 3, 3)
    assert ops.roi_align(cl.array.to_device(queue, X), np.zeros((0, 5)), (2, 3)).shape == (0, 20, 2, 3)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: ops.reorg(X, 4), "reorg needs a height and width that stride 4 divides"),
        (lambda: ops.reorg(X[0], 2), "batch×channels×height×width"),
        (lambda: ops.reorg(X, 2.5), "stride must be a whole number"),
        (lambda: ops.reorg("map.npy", 2), "x must hold real numbers"),
        (lambda: ops.region(X, [1, 2, 3]), "pairs"),
        (lambda: ops.region(X, [(1, 2)] * 3), "3 anchors"),
        (lambda: ops.prior_box(3, 300, [30], [20]), "a larger one for each min size"),
        (lambda: ops.prior_box(3, 300, [30], variances=(1, 2)), "one variance or four"),
        (lambda: ops.prior_box(10**5, 300, [30]), "the limit is"),
        (lambda: ops.roi_pool(X, ROIS[:, 1:], 7), r"rows of \(batch, x1, y1, x2, y2\), but gets 9×4"),
        (lambda: ops.roi_pool(X, [[0, 1], [2]], 7), "rows of one length"),
        (lambda: ops.roi_pool(X, ROIS, 0), "output_size must be positive"),
        (lambda: ops.roi_pool(X, ROIS, 7, np.nan), "spatial_scale must be a finite number"),
        (lambda: ops.roi_pool(X, ROIS, 7, convention="arm"), "'caffe' or 'acl'"),
        (lambda: ops.roi_align(X, ROIS, 7, aligned=True, convention="acl"), "cannot be aligned"),
        (lambda: ops.roi_align(X, ROIS, 7, sampling_ratio=1000), "sampling ratio above 64"),
        (lambda: ops.nms(ROIS, ROIS[:, 0], 0.5), r"\(n, 4\) boxes"),
        (lambda: ops.nms(ROIS[:, 1:], ROIS[:, 0], 45), "from 0 to 1"),
    ],
)
def test_bad_arguments(call, problem):
    with pytest.raises(InputError, match=problem):
        call()


def test_a_transposed_device_array_is_refused(queue):
    with pytest.raises(InputError, match="contiguous"):
        ops.reorg(cl.array.to_device(queue, X).transpose((0, 1, 3, 2)), 2)
