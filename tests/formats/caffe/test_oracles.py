"""Whole networks, against other implementations."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from detect import Detector
from detect.formats.config import Config
from detect.graph.normalize import Normalize
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.spatial import Conv
from detect.media.photos import read_photo
from detect.runtime.device import open_device
from detect.runtime.discovery import choose_device
from detect.runtime.executor import Executor
from detect.zoo.seeded import with_seeded_weights
from tests import reference
from tests.agreement import as_rows, assert_close, assert_detections_agree
from tests.engine import noise
from tests.formats.caffe.writing import INPUT, conv, filters, head_weights, layer, load, ssd_head
from tests.reference.resize import network_image

HERE = Path(__file__).parent
PREPARATION = {
    "mobilenet-ssd-voc": {"mean": 127.5, "scale": 0.007843},
    "res10-face": {"mean": (104, 177, 123)},
    "yuface-v1": {"mean": (104, 117, 123)},
    "intel-face-0044": {"mean": 0},
}


@pytest.fixture
def opencv(opencv4, tmp_path):
    """Runs the model that `load` last wrote."""

    def run(inputs, names):
        np.savez(tmp_path / "in.npz", **inputs)
        files = (tmp_path / name for name in ("net.prototxt", "net.caffemodel", "in.npz", "out.npz"))
        opencv4(HERE / "run_opencv.py", *files, *names)
        return dict(np.load(tmp_path / "out.npz"))

    return run


def seeded(folder, text, settings):
    """The network as read from a caffemodel of seeded weights."""
    weights = {}
    for node in with_seeded_weights(load(folder, text, settings=settings)).graph.nodes:
        if isinstance(op := node.op, Conv):
            is_flat = re.match("fc[67]$|cls_score|bbox_pred", node.name) and "ROIPooling" in text
            weights[node.name] = [op.weights.reshape(len(op.bias), -1) if is_flat else op.weights, op.bias]
        elif isinstance(op, Normalize):
            weights[node.name] = [op.scale]
    return load(folder, text, weights, settings)


def stages(model, inputs, names):
    graph = model.graph.rebuilt(outputs=[*names, *model.graph.outputs])
    return Executor(graph, open_device(choose_device().handle)).run(inputs)


def assert_stages_agree(ours, theirs):
    for name, expected in theirs.items():
        assert expected.std() > 1e-3, name
        assert_close(ours[name].reshape(expected.shape), expected, 1e-3)


def detection_rows(outputs, opencv_rows):
    """Both as (class, score, corners), best first."""
    theirs = opencv_rows.reshape(-1, 7)[:, 1:]
    theirs = theirs[np.argsort(-theirs[:, 1], kind="stable")] - (1, 0, 0, 0, 0, 0)
    return reference.kept_rows(outputs)[:, [5, 4, 0, 1, 2, 3]], theirs[theirs[:, 1] > 0]


@pytest.mark.parametrize("name", PREPARATION)
def test_trained_models(real_models, shared_data, name):
    folder = real_models / name
    expected = json.loads((folder / "expected.json").read_text())
    detector = Detector(next(folder.glob("*.caffemodel")), conf=0.2, **PREPARATION[name])
    assert_detections_agree({photo: as_rows(detector(shared_data / photo)) for photo in expected}, expected)


def test_every_backbone_layer(opencv, tmp_path):
    def pool(name, bottom, settings):
        return layer(name, "Pooling", bottom, f"pooling_param {{ {settings} }}")

    body = (
        conv("c1", "data", 8, "kernel_h: 3 kernel_w: 2 pad_h: 1 pad_w: 2 stride_h: 1 stride_w: 2")
        + layer("bn", "BatchNorm", "c1", "batch_norm_param { eps: 0.01 }")
        + layer("scale", "Scale", "bn", "scale_param { bias_term: true }")
        + layer("leaky", "ReLU", "scale", "relu_param { negative_slope: 0.2 }")
        + conv("c2", "leaky", 8, "kernel_size: 3 pad: 2 dilation: 2 group: 4 bias_term: false")
        + layer("prelu", "PReLU", "c2")
        + layer("flip", "Power", "c2", "power_param { scale: -2 shift: 1 }")
        + layer("sum", "Eltwise", "prelu flip leaky", "eltwise_param { coeff: 1 coeff: -0.5 coeff: 2 }")
        + layer("across", "LRN", "sum", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 }")
        + layer("within", "LRN", "across", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }")
        + layer("left", "Slice", "within", 'top: "right" slice_param { slice_point: 3 }')
        + layer("tanh", "TanH", "left")
        + layer("six", "ReLU6", "right")
        + layer("joined", "Concat", "six tanh")
        + layer("most", "Eltwise", "joined c2", "eltwise_param { operation: MAX }")
        + pool("mean", "most", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
        + pool("squeezed", "mean", "pool: AVE global_pooling: true")
        + layer("fc", "InnerProduct", "squeezed", "inner_product_param { num_output: 8 }")
        + layer("gate", "Sigmoid", "fc")
        + layer("excited", "Scale", "mean gate", "scale_param { axis: 0 }")
        + layer("dropped", "Dropout", "excited", "dropout_param { dropout_ratio: 0.25 scale_train: false }")
        + pool("max", "dropped", "kernel_size: 2 stride: 2")
        + layer("whole", "Normalize", "max", "norm_param { }")
        + layer("cells", "Normalize", "whole", "norm_param { across_spatial: false channel_shared: false }")
    )
    weights = head_weights(8) | {
        "c1": filters(8, 3, 3, 2),
        "bn": [noise(8), noise(8) ** 2 + 1, np.float32([2])],
        "scale": [noise(8, seed=1), noise(8, seed=2)],
        "c2": filters(8, 2, 3, 3)[:1],
        "prelu": [noise(8, seed=3)],
        "fc": filters(8, 8),
        "whole": [np.float32([3])],
        "cells": [noise(8, seed=4)],
    }
    model = load(tmp_path, INPUT + body + ssd_head("cells", output="confidence_threshold: 0.01"), weights)
    image = noise(1, 3, 11, 14)
    ours = reference.run(model.graph, {IMAGE: image})
    theirs = opencv({"data": image}, ["sum", "within", "mean", "dropped", "whole", "cells", "priors", "out"])
    assert_close(*detection_rows(ours, theirs.pop("out")))
    assert_stages_agree(ours, theirs)


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("CENTER_SIZE", "CORNER"),
        ("share_location: true", "share_location: false"),
        ("nms_threshold: 0.4", "nms_threshold: 0.4 top_k: 4"),
    ],
)
def test_detection_output_settings(opencv, tmp_path, usual, other):
    text = INPUT + ssd_head("data", output="confidence_threshold: 0.3").replace(usual, other)
    weights = head_weights(3)
    if "share_location: false" in text:
        text, weights["loc"] = text.replace("num_output: 4", "num_output: 12"), filters(12, 3, 1, 1)
    image = noise(1, 3, 11, 14)
    ours = stages(load(tmp_path, text, weights), {IMAGE: image}, [])
    assert_close(*detection_rows(ours, opencv({"data": image}, ["out"])["out"]))


def test_ssd300(opencv, shared_data, tmp_path):
    text = (shared_data / "networks/ssd300_vgg_voc_deploy.prototxt").read_text()
    text = text.replace("confidence_threshold: 0.01", "confidence_threshold: 0.2")
    model = seeded(tmp_path, text, Config(options={"mean": (104, 117, 123)}))
    image = network_image(model.preprocessing, read_photo(shared_data / "photos/dog.jpg").pixels)
    names = ["conv4_3_norm", "pool5", "mbox_loc", "mbox_conf_softmax", "mbox_priorbox", "detection_out"]
    ours, theirs = stages(model, {IMAGE: image}, names), opencv({"data": image}, names)
    found, expected = detection_rows(ours, theirs.pop("detection_out"))
    assert_stages_agree(ours, theirs)
    assert len(expected) > 10
    assert_same_rows(found, expected, 1e-3)


def assert_same_rows(ours, theirs, tolerance):
    """In any order. A near tie in NMS may go either way, so one row in fifty may differ."""
    close = (np.abs(ours[:, None] - theirs) <= tolerance).all(-1)
    assert min(close.any(0).mean(), close.any(1).mean()) >= 0.98


@pytest.mark.parametrize("name", ["ZF_alt_opt", "ZF_end2end", "VGG16_alt_opt", "VGG16_end2end"])
def test_faster_rcnn(opencv, opencv4, shared_data, tmp_path, name):
    # At its full width, the fully connected head alone is 480 MB.
    text = (shared_data / f"networks/frcnn_{name}.prototxt").read_text().replace("4096", "192")
    model = seeded(
        tmp_path, text, Config(options={"imgsz": (224, 400), "mean": (102.9801, 115.9465, 122.7717)})
    )
    photo = read_photo(shared_data / "photos/dog.jpg").pixels
    image = network_image(model.preprocessing, photo)
    info = np.float32([model.preprocessing.place(*photo.shape[:2]).info(photo.shape[:2])])
    first = ["rpn_cls_prob_reshape", "rpn_bbox_pred"]
    second = [re.search(r'name: "(roi_pool\w+)', text)[1], "bbox_pred", "cls_prob"]
    ours = stages(model, {IMAGE: image, IMAGE_INFO: info}, [*first, "proposal", *second])
    used = ours["proposal"][:, 0] >= 0
    rois = ours["proposal"][used]
    assert len(rois) > 30

    # OpenCV's proposals differ from the original's, so it is given ours.
    text = re.sub(r"layer \{\s*name: 'proposal'.*?\}\s*\}", "", text, flags=re.DOTALL)
    (tmp_path / "net.prototxt").write_text(text.replace('"im_info"', '"rois"'))
    theirs = opencv({"data": image, "rois": rois}, first + second)
    assert_stages_agree(ours | {stage: ours[stage][used] for stage in second}, theirs)

    np.savez(tmp_path / "rpn.npz", *(ours[stage] for stage in first), info[0, :3])
    opencv4(HERE / "run_openvino.py", tmp_path / "rpn.npz", tmp_path / "rois.npy")
    if not (tmp_path / "rois.npy").exists():
        pytest.skip("the proposals are compared only where OpenVINO is installed beside OpenCV 4")
    proposals = np.load(tmp_path / "rois.npy")
    assert_same_rows(rois, proposals[proposals[:, 3] > 0], 0.01)
