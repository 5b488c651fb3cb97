"""Small SSD and Faster R-CNN models, from a photo or from feature maps to boxes."""

import numpy as np
import pytest

from detect import Detector
from detect.errors import InputError, ModelError
from detect.formats.config import Config, Input
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.thresholds import Thresholds, with_thresholds
from detect.runtime.device import open_device
from detect.runtime.discovery import choose_device
from tests import reference
from tests.agreement import assert_close
from tests.formats.caffe.writing import INPUT, conv, filters, head_weights, layer, load, ssd_head
from tests.reference.resize import network_image

SETTINGS = Config(options={"imgsz": (64, 100), "mean": (128, 128, 128), "scale": (0.02, 0.02, 0.02)})
BACKBONE = conv("c", "data", 8, "kernel_size: 8 stride: 8") + layer("relu", "ReLU", "c", top="c")
PYTHON = (
    'python_param { module: "rpn.proposal_layer" layer: "ProposalLayer" '
    "param_str: \"'feat_stride': 8 \\n'scales': !!python/tuple [1, 2]\" }"
)
RCNN = (
    INPUT
    + 'input: "im_info" input_shape { dim: 1 dim: 3 }\n'
    + BACKBONE
    + conv("rpn_scores", "c", 12)
    + conv("rpn_offsets", "c", 24)
    + layer("pairs", "Reshape", "rpn_scores", "reshape_param { shape { dim: [0, 2, -1, 0] } }")
    + layer("odds", "Softmax", "pairs")
    + layer("rpn_odds", "Reshape", "odds", "reshape_param { shape { dim: [0, 12, -1, 0] } }")
    + layer("proposal", "Python", "rpn_odds rpn_offsets im_info", PYTHON, "rois")
    + layer(
        "patches",
        "ROIPooling",
        "c rois",
        "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.125 }",
    )
    + layer("cls_score", "InnerProduct", "patches", "inner_product_param { num_output: 3 }")
    + layer("bbox_pred", "InnerProduct", "patches", "inner_product_param { num_output: 12 }")
    + layer("cls_prob", "Softmax", "cls_score", "softmax_param { axis: -1 }")
)
ALIGNED_RCNN = (
    RCNN.replace('"Python"', '"Proposal"')
    .replace(PYTHON, "proposal_param { feat_stride: 8 scale: [1, 2] min_size: 4 post_nms_topn: 40 }")
    .replace("ROIPooling", "ROIAlign")
    .replace("roi_pooling_param {", "roi_align_param { aligned: true sampling_ratio: 2")
) + layer("out", "RCNNOutput", "rois bbox_pred cls_prob im_info", "rcnn_output_param { nms_threshold: 0.4 }")
WEIGHTS = head_weights(8) | {
    "c": filters(8, 3, 8, 8),
    "rpn_scores": filters(12, 8, 1, 1),
    "rpn_offsets": [array / 4 for array in filters(24, 8, 1, 1)],
    "cls_score": filters(3, 48),
    "bbox_pred": [array / 8 for array in filters(12, 48)],
}
NETWORKS = {"ssd": INPUT + BACKBONE + ssd_head("c", "min_size: 20"), "pool": RCNN, "align": ALIGNED_RCNN}


def photo(height, width):
    return np.random.default_rng(height).integers(256, size=(height, width, 3), dtype=np.uint8)


def in_numpy(model, pixels):
    size = pixels.shape[:2]
    inputs = {IMAGE: network_image(model.preprocessing, pixels)}
    if IMAGE_INFO in model.graph.inputs:
        inputs[IMAGE_INFO] = np.float32([model.preprocessing.place(*size).info(size)])
    graph = with_thresholds(model.graph, Thresholds(0.25, max_det=300))
    return reference.run(graph.rebuilt(inputs={name: array.shape for name, array in inputs.items()}), inputs)


def assert_same(found, expected):
    assert len(expected) > 3
    np.testing.assert_array_equal(found.class_id, expected.class_id)
    assert_close(found.xyxy, expected.xyxy)
    assert_close(found.confidence, expected.confidence)


@pytest.mark.parametrize("network", ["pool", "align"])
def test_faster_rcnn_takes_any_photo_without_compiling_again(tmp_path, network):
    model = load(tmp_path, NETWORKS[network], WEIGHTS, SETTINGS)
    detector, device = Detector(model), open_device(choose_device().handle)
    compiled = None
    for size in ((90, 120), (70, 50), (67, 100)):
        found = detector(photo(*size))
        rows = reference.kept_rows(in_numpy(model, photo(*size)))
        assert len(rows) > 3
        assert_close(found.xyxy, rows[:, :4])
        assert_close(found.confidence, rows[:, 4])
        compiled = compiled or set(device.launched)
        assert device.launched == compiled


@pytest.mark.parametrize("network", NETWORKS)
def test_a_batch_gives_each_photo_its_own_boxes(tmp_path, network):
    model = load(
        tmp_path, NETWORKS[network], WEIGHTS, Config(options=SETTINGS.options, input=Input(fit="stretch"))
    )
    photos = [photo(60 + index, 90) for index in range(3)]
    detector = Detector(model, batch=3)
    assert detector.batch_size == 3
    for found, pixels in zip(list(detector.map(photos)), photos, strict=True):
        assert_same(found, detector(pixels))


@pytest.mark.parametrize(
    ("network", "blobs"),
    [
        ("ssd", ["loc", "conf"]),
        ("ssd", ["offsets", "scores"]),
        ("ssd", ["c"]),
        ("pool", ["c"]),
        ("align", ["c", "rpn_odds", "rpn_offsets"]),
        ("pool", ["rois", "bbox_pred", "cls_prob"]),
    ],
)
def test_decoding_maps_made_elsewhere(tmp_path, network, blobs):
    model, pixels = load(tmp_path, NETWORKS[network], WEIGHTS, SETTINGS), photo(90, 120)
    values, detector = in_numpy(model, pixels), Detector(model)
    maps = {blob: values[model.aliases[blob]] for blob in blobs}
    if "bbox_pred" in maps:
        assert maps["bbox_pred"].shape == (300, 12)
    assert_same(detector.decode(maps, (90, 120)), detector(pixels))
    with pytest.raises(InputError, match=f"'{blobs[0]}' must be"):
        detector.decode(maps | {blobs[0]: np.zeros((1, 2, 3, 4))}, (90, 120))


def test_unknown_proposal_settings_are_refused(tmp_path):
    with pytest.raises(ModelError, match="Layer 'proposal' has 'rotate'"):
        load(tmp_path, RCNN.replace("feat_stride", "rotate"))
