import numpy as np
import pytest

from detect.graph.graph import Graph
from detect.graph.movement import Slice, Transpose
from detect.graph.spatial import Reorg, Upsample
from detect.runtime.executor import Executor
from tests.engine import check_graph, check_op, kernels_of, noise, one_op


@pytest.mark.parametrize(
    ("shape", "order"),
    [((2, 37, 3, 7), (0, 2, 3, 1)), ((2, 5, 7, 16), (0, 3, 1, 2)), ((17, 2, 3, 18), (3, 2, 1, 0))],
)
def test_a_change_of_layout_goes_by_squares(device, shape, order):
    network = check_op(device, Transpose(order), noise(*shape), tolerance=0)
    assert kernels_of(network) == ["transposed_copy"]


def test_squares_of_float16(device):
    x = noise(17, 19).astype(np.float16)
    graph, arrays = one_op(Transpose((1, 0)), x)
    np.testing.assert_array_equal(Executor(graph, device).run(arrays, output_type="float16")["y"], x.T)


@pytest.mark.parametrize("length", [31, 32, 67])
def test_every_other_value(device, length):
    check_op(device, Slice(0, step=2), noise(length), tolerance=0)


@pytest.mark.parametrize("space_to_depth", [False, True])
def test_reorg_in_both_layouts(device, space_to_depth):
    op, x = Reorg(2, space_to_depth), noise(2, 8, 4, 36)
    assert "reorg" not in kernels_of(check_op(device, op, x, tolerance=0))
    graph = Graph({"x": x.shape}, ("y",))
    graph.add("y", op, graph.add("channels_last", Upsample((1, 1)), "x"))
    assert "reorg" in kernels_of(check_graph(device, graph, {"x": x}, tolerance=0))
