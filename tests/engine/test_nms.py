import numpy as np
import pytest

from detect.graph.nms import Nms
from detect.runtime.executor import Executor
from tests import reference
from tests.engine import check_op, one_op


def scene(batch, count, classes, own_boxes=False):
    random = np.random.default_rng(count)
    shape = (batch, count, classes, 2) if own_boxes else (batch, count, 2)
    corner, size = random.uniform(0, 100, shape), random.uniform(10, 50, shape)
    boxes = np.concatenate([corner, corner + size], -1)
    return boxes.astype(np.float32), random.random((batch, count, classes), np.float32)


@pytest.mark.parametrize(
    "op",
    [
        Nms(0.45, 0.3),
        Nms(0.3, 0.3, max_kept=7, classes=(0, 2)),
        Nms(0.5, 0.1, box_format="cxcywh", diou_beta=0.6),
        Nms(0.3, top_k=20, inclusive=True),
        Nms(0.9, 0.5, eta=0.9),
        Nms(0.7, 0.5, best_class_only=True, classes=(1,)),
        Nms(0.4, 0.3, agnostic=True),
        Nms(1.0, 0.8),
        Nms(0.0, 0.2),
        Nms(0.5, 2.0),
    ],
    ids=repr,
)
def test_rules(device, op):
    check_op(device, op, *scene(2, 75, 3), tolerance=1e-6)


def test_each_class_with_its_own_boxes(device):
    check_op(device, Nms(0.3, 0.4), *scene(2, 40, 3, own_boxes=True), tolerance=0)


@pytest.mark.parametrize("levels", [None, 3, 1])
@pytest.mark.parametrize("max_kept", [900, 5000])
def test_more_candidates_than_one_chunk_with_ties(device, levels, max_kept):
    boxes, scores = scene(1, 1150, 2)
    scores = scores - 0.5 if levels is None else np.floor(scores * levels)
    check_op(device, Nms(0.3, max_kept=max_kept), boxes, scores, tolerance=0)


def test_an_overlap_equal_to_the_threshold_is_kept(device):
    graph, arrays = one_op(Nms(0.5), np.float32([[[0, 0, 2, 1], [0, 0, 1, 1]]]), np.float32([[[0.9], [0.8]]]))
    assert Executor(graph, device).run(arrays)["y"][0, :, 0].tolist() == [0, 1]


def test_a_run_leaves_nothing_behind_for_the_next(device):
    graph, arrays = one_op(Nms(0.5, 0.2), *scene(2, 30, 2))
    executor = Executor(graph, device)
    executor.run(arrays)
    arrays["x1"] = arrays["x1"] * 0.3
    np.testing.assert_array_equal(executor.run(arrays)["y"], reference.run(graph, arrays)["y"])
