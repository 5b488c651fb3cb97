import numpy as np
import pytest

from detect.graph.graph import Graph
from detect.graph.movement import Concat
from detect.graph.nms import Nms
from detect.graph.normalize import Lrn, Normalize
from detect.graph.rcnn import NO_SCORE, DecodeAnchors, add_proposals, add_rcnn_head, anchor_sides
from detect.graph.ssd import DecodeBoxes, PriorBox, add_ssd_head, prior_sides
from tests import reference
from tests.engine import check_graph, check_op, kernels_of, noise

INFO = np.float32([[50, 70, 2, 25, 35], [48, 60, 1.5, 32, 40]])


def chances(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


@pytest.mark.parametrize(
    "op",
    [
        PriorBox(prior_sides([10, 20.5, 30], [15, 40, 60], [2, 3], flip=True)),
        PriorBox(((9.4, 15), (70, 40)), (0.1, 0.2, 0.3, 0.4), True, (8, 9), 0.25, (30, 40)),
    ],
)
def test_prior_box(device, op):
    check_op(device, op, noise(1, 2, 3, 5), noise(1, 3, 37, 50), tolerance=1e-6)


@pytest.mark.parametrize("coding", ["center_size", "corner", "corner_size"])
@pytest.mark.parametrize(("shape", "use_variances"), [((2, 7, 4), True), ((2, 7, 3, 4), False)])
def test_decode_boxes(device, coding, shape, use_variances):
    check_op(device, DecodeBoxes(coding, use_variances), noise(*shape), chances(1, 2, 28))


@pytest.mark.parametrize(("background", "share_location"), [(0, True), (1, False), (None, True), (2, False)])
def test_ssd_head_makes_its_priors_once(device, background, share_location):
    arrays = {"offsets": noise(2, 12 * (4 if share_location else 12)), "scores": chances(2, 36)}
    graph = Graph({"map": (2, 1, 2, 3), "image": (2, 3, 20, 30)} | {k: v.shape for k, v in arrays.items()})
    parts = [graph.add(f"priors{side}", PriorBox(((side, side),)), "map", "image") for side in (10, 15)]
    graph.add("priors", Concat(2), *parts)
    options = {"classes": 3, "nms": Nms(0.3, 0.2), "background": background, "share_location": share_location}
    graph.outputs = (add_ssd_head(graph, "y", "offsets", "scores", "priors", **options),)
    assert "prior_box" not in kernels_of(check_graph(device, graph, arrays))


def test_proposals(device):
    arrays = {"scores": chances(2, 12, 3, 4), "offsets": noise(2, 24, 3, 4) / 2, "info": INFO}
    graph = Graph({name: array.shape for name, array in arrays.items()}, ("rois",))
    anchors = DecodeAnchors(anchor_sides(16, (0.5, 1, 2), (1, 2)), min_size=8)
    add_proposals(graph, "rois", list(arrays), anchors, 0.5, 30, 25)
    check_graph(device, graph, arrays)
    expected = reference.run(graph, arrays)
    assert (expected["rois/anchors"][..., 4] == np.float32(NO_SCORE)).any()
    assert set(expected["rois"][:, 0]) == {-1, 0, 1}


def test_rcnn_head(device):
    rois = np.column_stack([[0, 0, -1, 1, 1, 1], np.sort(chances(6, 4) * 50)]).astype(np.float32)
    arrays = {"rois": rois, "offsets": noise(6, 16) / 2, "scores": chances(6, 4), "info": INFO}
    graph = Graph({name: array.shape for name, array in arrays.items()}, ("y",))
    add_rcnn_head(graph, "y", list(arrays), 0.3)
    check_graph(device, graph, arrays)


@pytest.mark.parametrize("channels", [3, 37])
@pytest.mark.parametrize("across_spatial", [False, True])
def test_normalize(device, channels, across_spatial):
    check_op(device, Normalize(noise(channels), 1e-3, across_spatial), noise(2, channels, 3, 4))


@pytest.mark.parametrize("channels", [2, 21])
@pytest.mark.parametrize("op", [Lrn(5, 0.5, 0.75, 2), Lrn(41, 2, 0.5), Lrn(3, 0.5, 0.6, within_channel=True)])
def test_lrn(device, channels, op):
    check_op(device, op, noise(2, channels, 3, 4))
