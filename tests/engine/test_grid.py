import pytest

from detect.graph.graph import Graph
from detect.graph.grid import ClassScores, DecodeGrid, DecodeKeypoints, KeypointCoding, Levels
from detect.graph.nms import Nms
from tests.engine import check_graph, check_op, noise

MAPS = {"fine": noise(2, 1, 2, 3), "coarse": noise(2, 1, 1, 2)}
LEVELS = Levels((8.0, 16.0), (((10, 13), (16, 30)), ((33, 23), (30, 61))))
ROWS = 16


@pytest.mark.parametrize("bins", [1, 3, 16, 17])
def test_distances(device, bins):
    op = DecodeGrid(LEVELS, "distances", 0.5)
    check_op(device, op, 5 * noise(2, ROWS, 4 * bins), *MAPS.values(), tolerance=1e-5)


@pytest.mark.parametrize("coding", ["log_sizes", "anchor_ratios", "sigmoid_sizes"])
def test_centres(device, coding):
    check_op(device, DecodeGrid(LEVELS, coding, 0.5), noise(2, ROWS, 4), *MAPS.values(), tolerance=1e-5)


@pytest.mark.parametrize("coding", [KeypointCoding(unit="anchor"), KeypointCoding(3, gain=2.0, offset=-0.5)])
def test_keypoints(device, coding):
    arrays = {"boxes": noise(2, ROWS, 4), "scores": noise(2, ROWS, 1), "points": noise(2, ROWS, 6), **MAPS}
    graph = Graph({name: array.shape for name, array in arrays.items()}, ("y",))
    kept = graph.add("kept", Nms(1.0, 0.0), "boxes", "scores")
    graph.add("y", DecodeKeypoints(LEVELS, coding), kept, "points", *MAPS)
    check_graph(device, graph, arrays)


@pytest.mark.parametrize("classes", [1, 19])
@pytest.mark.parametrize(
    "op", [ClassScores(), ClassScores("softmax", (0.6, 0.4)), ClassScores(powers=(0.5, 0.5))]
)
def test_class_scores(device, op, classes):
    check_op(device, op, noise(2, 5, classes), noise(2, 5, 1, seed=1))
