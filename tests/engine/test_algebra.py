"""The kernels that only ONNX models need, against their references, on awkward shapes."""

from typing import get_args

import numpy as np
import pytest

from detect.graph.algebra import Attention, MatMul, Reduce, Reduction
from detect.graph.elementwise import Unary, UnaryFunction
from detect.graph.graph import Graph
from detect.graph.movement import Slice, Transpose
from detect.graph.nms import GatherKept, TopK
from detect.graph.normalize import LayerNorm
from detect.graph.resample import GridSample, Resample
from detect.runtime.executor import Executor
from tests.engine import check_graph, check_op, noise, one_op


@pytest.mark.parametrize("mode", get_args(Reduction))
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_reduce(device, mode, axis):
    check_op(device, Reduce(mode, axis), noise(3, 5, 19) + (9 if mode == "min" else -9))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_resample(device, axis):
    taps = np.array([[0, 2], [1, 1], [2, 0], [0, 0]])
    weights = np.float32([[0.25, 0.75], [1, 0], [0.5, 0], [0, 0]])
    check_op(device, Resample(axis, taps, weights, fill=7.0), noise(3, 5, 19))


def test_padding_with_infinity_leaves_the_rest_alone(device):
    graph, arrays = one_op(
        Resample(0, np.array([[0], [1]]), np.float32([[0], [1]]), -np.inf), np.float32([1, 2])
    )
    assert Executor(graph, device).run(arrays)["y"].tolist() == [-np.inf, 2]


@pytest.mark.parametrize(
    ("left", "right"), [((1, 1), (1, 1)), ((9, 5), (5, 19)), ((2, 1, 3, 4), (3, 4, 1)), ((17, 3), (2, 3, 16))]
)
def test_matmul(device, left, right):
    check_op(device, MatMul(), noise(*left), noise(*right, seed=1))


def test_matmul_of_transposed_matrices(device):
    graph = Graph({"a": (2, 5, 9), "b": (2, 7, 5)}, ("y",))
    graph.add("y", MatMul(), *(graph.add(f"{name}T", Transpose((0, 2, 1)), name) for name in "ab"))
    check_graph(device, graph, {name: noise(*shape) for name, shape in graph.inputs.items()})


@pytest.mark.parametrize(
    ("heads", "areas", "key_depth", "depth", "size"),
    [
        (2, 1, 4, 8, (3, 3)),
        (1, 1, 1, 1, (1, 1)),
        (3, 2, 5, 9, (2, 9)),
        (1, 1, 2, 3, (23, 23)),
        (1, 1, 3, 256, (1, 3)),
    ],
)
def test_attention(device, heads, areas, key_depth, depth, size):
    if size == (23, 23) and device.name.startswith("Oclgrind") and device.traits.is_cpu:
        size = (9, 10)
    batch = 1 if size[0] > 8 else 2
    depths = key_depth, key_depth, depth
    maps = [3 * noise(batch, heads * channels, *size, seed=seed) for seed, channels in enumerate(depths)]
    check_op(device, Attention(heads, 0.7, areas), *maps)


def test_attention_on_part_of_a_map(device):
    graph = Graph({"x": (1, 1, 3, 5)}, ("y",))
    graph.add("y", Attention(1, 1.0), *[graph.add("part", Slice(3, 1, 4), "x")] * 3)
    check_graph(device, graph, {"x": noise(1, 1, 3, 5)})


def test_attention_of_a_few_queries_over_a_map(device):
    check_op(device, Attention(2, 0.5), noise(2, 8, 1, 3), noise(2, 8, 4, 5), noise(2, 6, 4, 5, seed=1))


@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 37), 2), ((2, 19, 3, 2), 1), ((3, 1), 1)])
def test_layer_norm(device, shape, axis):
    op = LayerNorm(axis, noise(shape[axis]), noise(shape[axis], seed=1), 1e-5)
    check_op(device, op, 30 + noise(*shape))


@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample_within_and_beyond_the_map(device, align_corners):
    check_op(device, GridSample(align_corners), noise(2, 19, 3, 5), noise(2, 4, 3, 2))


@pytest.mark.parametrize("function", get_args(UnaryFunction))
def test_unary(device, function):
    check_op(device, Unary(function), np.abs(3 * noise(2, 19)) + 0.01)


@pytest.mark.parametrize("k", [1, 7, 70])
def test_top_k_of_scores_of_either_sign(device, k):
    arrays = {"scores": noise(2, 70, 1), "rows": noise(2, 70, 5)}
    graph = Graph({name: array.shape for name, array in arrays.items()}, ("y",))
    graph.add("y", GatherKept(), graph.add("best", TopK(k), "scores"), "rows")
    check_graph(device, graph, arrays)
