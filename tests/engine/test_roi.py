import numpy as np
import pytest

from detect.graph.elementwise import LINEAR, Activate
from detect.graph.graph import Graph
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Conv
from detect.runtime.executor import Executor
from tests.engine import check_graph, check_op, kernels_of, noise, one_op

OPS = [
    RoiPool((3, 6), 0.5),
    RoiPool((2, 2), 0.7, "acl"),
    RoiAlign((3, 6), 0.5, 2),
    RoiAlign((2, 3), 0.7, aligned=True),
    RoiAlign((2, 2), 0.5, convention="acl"),
    RoiAlign((2, 1), 0.5, 3, convention="acl"),
]
AWKWARD = np.float32(
    [
        [0, 0, 0, 0, 0],
        [1, 9, 8, 2, 1],  # inverted
        [0, -9, -7, 3, 4],
        [1, 0, 0, 14, 12],  # to the very edge
        [0, 40, 40, 50, 60],
        [0, -30, -30, -20, -20],
        [1, -900, -700, 800, 1000],
        [0, -1e6, -1e6, 1e6, 1e6],
        [0, 0, 0, 1e30, 5],
        [0, np.nan, 0, 5, 5],
        [0, 0, -np.inf, 5, np.inf],
        *[[batch, 1, 1, 5, 5] for batch in (-1, 2, 1e20, np.nan)],
    ]
)


def random_rois(count, batch=2, reach=14):
    rng = np.random.default_rng(count)
    corners = np.sort(rng.uniform(-2, reach, (count, 2, 2)), 1).reshape(count, 4)
    return np.column_stack([rng.integers(batch, size=count), corners]).astype(np.float32)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("channels", [5, 35])
def test_awkward_rois_on_a_packed_map(device, op, channels):
    check_op(device, op, noise(2, channels, 6, 7), np.vstack([random_rois(3), AWKWARD]))


@pytest.mark.parametrize("op", [OPS[0], OPS[2]])
def test_a_few_rois_are_read_in_place(device, op):
    network = check_op(device, op, noise(2, 37, 20, 23), random_rois(1, reach=50))
    assert kernels_of(network) == [op.kind]


@pytest.mark.parametrize("op", [RoiPool((8, 9)), RoiAlign((8, 9), 1, 1)])
def test_many_bins_and_channels(device, op):
    check_op(device, op, noise(1, 70, 5, 7), random_rois(2, batch=1, reach=7))


def test_a_map_with_fewer_cells_than_a_vector_has_lanes(device):
    check_op(device, OPS[0], noise(2, 70, 1, 3), random_rois(2))


@pytest.mark.parametrize("op", [OPS[0], OPS[2]])
@pytest.mark.parametrize("channels", [20, 21])
def test_between_convolutions(device, op, channels):
    graph = Graph({"x": (2, 3, 6, 7), "rois": (3, 5)}, ("y",))
    graph.add("map", Conv(noise(channels, 3, 1, 1), noise(channels)), "x")
    graph.add("patches", op, "map", "rois")
    graph.add("y", Conv(noise(4, channels, 3, 6), noise(4)), "patches")
    network = check_graph(device, graph, {"x": noise(2, 3, 6, 7), "rois": random_rois(3)})
    assert "transposed_copy" not in kernels_of(network)


def test_rois_stay_float32_when_maps_are_float16(devices):
    graph = Graph({"x": (1, 4, 3, 9), "corners": (2, 5)}, ("y",))
    graph.add("map", Conv(noise(8, 4, 1, 1), noise(8)), "x")
    graph.add("rois", Activate(LINEAR), "corners")
    graph.add("patches", RoiAlign((2, 2), 1e-4, 2), "map", "rois")
    graph.add("y", Conv(noise(4, 8, 2, 2), noise(4)), "patches")
    corners = np.float32([[0, 1e4, 0, 7e4, 2e4], [0, 0, 1e4, 8e4, 3e4]])  # too large for float16
    check_graph(devices["gpu"], graph, {"x": noise(1, 4, 3, 9), "corners": corners}, 3e-3, half=True)


def test_pooling_edges_are_float32s(device):
    """At these lengths, exact arithmetic would put an edge elsewhere."""
    rois = np.float32([[0, 0, 0, length - 1, 0] for length in (14, 49, 57, 114, 121)])
    rising = np.arange(130, dtype=np.float32).reshape(1, 1, 1, -1)
    for x in (rising, -rising):
        check_op(device, RoiPool((1, 7)), x, rois, tolerance=0)


def test_nothing_outside_a_roi_leaks_in(device):
    x = np.full((1, 1, 6, 6), np.nan, np.float32)
    x[..., 2:5, 2:5] = 1
    graph, arrays = one_op(RoiPool((2, 2)), x, np.float32([[0, 2, 2, 4, 4]]))
    assert (Executor(graph, device).run(arrays)["y"] == 1).all()
