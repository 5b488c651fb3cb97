"""Whole graphs: free views, fused endings and shared buffers must not change any value."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.compiler.tensor import Tensor
from detect.graph.elementwise import RELU, Activate, Affine, Binary, Softmax
from detect.graph.graph import Graph
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.spatial import Pool, Upsample
from detect.runtime.executor import Executor
from tests import reference
from tests.agreement import assert_close
from tests.engine import check_graph, kernels_of, noise
from tests.engine.test_conv import DARKNET_POOL, HALF_TOLERANCE, conv


def random_graph(seed):
    random = np.random.default_rng(seed)
    graph = Graph({"x": (int(random.integers(1, 3)), 5, 4, 6)})
    for number in range(14):
        maps = [name for name, shape in graph.shapes.items() if len(shape) == 4 and np.prod(shape) < 4000]
        x = maps[max(len(maps) - int(random.geometric(0.6)), 0)]
        shape, name = graph.shapes[x], f"n{number}"
        channels, axis = shape[1], int(random.choice([1, 1, 2, 3]))
        match random.integers(12):
            case 0 | 1 | 2:
                graph.add(
                    name, conv(channels, int(random.choice([3, 8, 16, 20])), int(random.choice([1, 3]))), x
                )
            case 3:
                graph.add(
                    name,
                    random.choice([Activate(RELU), Softmax(1), Affine(noise(channels), noise(channels))]),
                    x,
                )
            case 4:
                graph.add(
                    name, Binary("add"), x, random.choice([m for m in maps if graph.shapes[m] == shape])
                )
            case 5 | 6:
                fits = [
                    m
                    for m in maps
                    if np.delete(graph.shapes[m], axis).tolist() == np.delete(shape, axis).tolist()
                ]
                graph.add(name, Concat(axis), *random.choice(fits, 2), x)
            case 7:
                graph.add(
                    name, Slice(axis, int(random.integers(shape[axis])), None, int(random.integers(1, 3))), x
                )
            case 8:
                graph.add(name, Transpose((0, *(random.permutation(3) + 1).tolist())), x)
            case 9:
                graph.add(name, Reshape((0, *random.permutation(shape[1:]).tolist())), x)
            case 10:
                graph.add(name, random.choice([DARKNET_POOL, Upsample((1, 2))]), x)
            case 11:
                graph.add(name, Constant(noise(*shape, seed=number)))
    unread = [name for name in graph.shapes if not graph.reader_counts()[name]]
    return graph.rebuilt(outputs=unread)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(device, seed):
    graph = random_graph(seed)
    arrays = {"x": noise(*graph.shapes["x"])}
    executor = check_graph(device, graph, arrays)
    again = executor.run({name: arrays[name] for name in graph.read_inputs()})
    for name, values in again.items():
        assert_close(values, reference.run(graph, arrays)[name])


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_in_float16(devices, seed):
    graph = random_graph(seed)
    layers = len(graph.nodes) ** 0.5  # independent roundings add up as a root
    check_graph(devices["gpu"], graph, {"x": noise(*graph.shapes["x"])}, layers * HALF_TOLERANCE, half=True)


def test_splitting_and_joining_channels_is_free(device):
    graph = Graph({"x": (2, 8, 3, 5)}, ("y",))
    graph.add("both", conv(8, 32, 1), "x")
    graph.add("first", Slice(1, 0, 16), "both")
    graph.add("second", Slice(1, 16), "both")
    graph.add("inner", conv(16, 16, 1), "second")
    graph.add("sum", Binary("add"), "inner", "second")
    graph.add("joined", Concat(1), "first", "second", "sum")
    graph.add("y", conv(48, 8, 1), "joined")
    kernels = kernels_of(check_graph(device, graph, {"x": noise(2, 8, 3, 5)}))
    assert [name.startswith("conv") for name in kernels] == [False, True, True, True, False]


def test_flattened_heads_are_written_in_place(device):
    graph = Graph({"x": (2, 8, 4, 6)}, ("y",))
    graph.add("large", conv(8, 8, 1), "x")
    graph.add("small", Pool("max", (2, 2), (2, 2)), "large")
    for name in ("large", "small"):
        graph.add(f"{name} head", conv(8, 6, 1), name)
        graph.add(f"{name} cells", Transpose((0, 2, 3, 1)), f"{name} head")
        graph.add(f"{name} flat", Reshape((0, -1)), f"{name} cells")
    graph.add("joined", Concat(1), "large flat", "small flat")
    graph.add("rows", Reshape((0, -1, 3)), "joined")
    graph.add("y", Softmax(2), "rows")
    assert len(kernels_of(check_graph(device, graph, {"x": noise(2, 8, 4, 6)}))) == 6


def test_a_chain_takes_turns_with_two_buffers(device):
    graph = Graph({"0": (1, 8, 4, 4)}, ("9",))
    for number in range(9):
        graph.add(str(number + 1), conv(8, 8, 1), str(number))
    (bound,) = check_graph(device, graph, {"0": noise(1, 8, 4, 4)}).plans.values()
    assert len(bound.plan.slots) == 2


def test_one_network_at_several_sizes(device):
    graph = Graph({"x": (1, 8, 4, 4)}, ("y",))
    graph.add("y", conv(8, 8, 3), "x")
    executor = Executor(graph, device)
    for shape in ((1, 8, 4, 4), (2, 8, 9, 7), (1, 8, 1, 2), (1, 8, 4, 4)):
        x = {"x": noise(*shape)}
        assert_close(executor.run(x)["y"], reference.run(graph, x)["y"])


@given(st.data(), st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_a_reshaped_view_is_the_one_that_numpy_finds(data, sizes):
    order = data.draw(st.permutations(range(len(sizes))))
    shape = tuple(data.draw(st.permutations([*sizes[:-2], int(np.prod(sizes[-2:]))])))
    values = np.arange(np.prod(sizes), dtype=np.int8).reshape(sizes)
    view = Tensor.new(tuple(sizes)).transposed(order).reshaped(shape)
    expected = values.transpose(order).reshape(shape)
    assert (view is not None) == np.shares_memory(values, expected)
    if view:
        np.testing.assert_array_equal(np.lib.stride_tricks.as_strided(values, shape, view.strides), expected)
