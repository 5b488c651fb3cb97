"""Every small kernel against its reference, on awkward shapes."""

from typing import get_args

import numpy as np
import pytest

from detect.graph.elementwise import (
    RELU,
    Activate,
    Activation,
    ActivationName,
    Affine,
    Binary,
    Function,
    Softmax,
)
from detect.graph.graph import Graph
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.passes import optimised
from detect.graph.spatial import Conv, GlobalPool, Pool, Reorg, Upsample
from detect.graph.yolo import Region
from tests.engine import check_graph, check_op, kernels_of, noise

ANCHORS = ((1.5, 2.0), (3.0, 1.0), (4.5, 5.5))


@pytest.mark.parametrize(
    "activation",
    [RELU, Activation("leaky", 0.1), Activation("clip", slope=-2.0, low=-1.0, high=2.5)]
    + [Activation(curve, slope=0.2) for curve in get_args(ActivationName)[4:]],
    ids=lambda activation: activation.name,
)
def test_activation(device, activation):
    check_op(device, Activate(activation), 3 * noise(2, 3, 5, 7), tolerance=2e-6)


@pytest.mark.parametrize("curve", ["sigmoid", "silu", "mish", "tanh"])
def test_activation_of_extreme_values(device, curve):
    for value in (-1e4, -100, -45, 45, 100, 1e4):
        check_op(device, Activate(Activation(curve)), np.float32([value, 1]), tolerance=2e-6)


@pytest.mark.parametrize("function", get_args(Function))
@pytest.mark.parametrize("other", [(2, 5, 3, 7), (2, 5, 1, 1), (7,), ()])
def test_binary(device, function, other):
    check_op(device, Binary(function), abs(noise(2, 5, 3, 7)) + 0.1, np.asarray(noise(*other, seed=1)))


def test_a_line_longer_than_one_span(device):
    check_op(device, Binary("add", RELU), noise(2, 2051), noise(2051))


def test_affine(device):
    check_op(device, Affine(noise(19), noise(19, seed=1)), noise(2, 19, 3, 5))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 7, 21), 2), ((2, 2, 5, 3), 1), ((37,), 0), ((2, 4, 16, 3), -2)]
)
def test_softmax(device, shape, axis):
    check_op(device, Softmax(axis), 20 * noise(*shape), tolerance=2e-6)


@pytest.mark.parametrize(
    "op",
    [
        Pool("max", (2, 2), (2, 2), (0, 0, 1, 1)),
        Pool("max", (2, 2), (1, 1), (0, 0, 1, 1)),
        Pool("max", (5, 5), (1, 1), (2, 2, 2, 2)),
        Pool("max", (3, 2), (2, 3), rounding="caffe"),
        Pool("average", (3, 3), (2, 2), (1, 1, 1, 1), "caffe", count_pads=True),
        Pool("average", (3, 2), (2, 2), (1, 0, 1, 1), "ceil"),
        GlobalPool("average"),
        GlobalPool("max"),
        Upsample((2, 3)),
    ],
    ids=repr,
)
def test_pooling_and_upsampling(device, op):
    check_op(device, op, noise(2, 19, 7, 10) - 2)


@pytest.mark.parametrize("space_to_depth", [False, True])
@pytest.mark.parametrize(("shape", "stride"), [((2, 12, 6, 10), 2), ((1, 18, 3, 9), 3), ((1, 3, 2, 5), 1)])
def test_reorg(device, shape, stride, space_to_depth):
    check_op(device, Reorg(stride, space_to_depth), noise(*shape), tolerance=0)


@pytest.mark.parametrize("classes", [1, 21])
@pytest.mark.parametrize(
    "op",
    [
        Region(ANCHORS),
        Region(ANCHORS, "sigmoid", scale_xy=1.1, threshold=0.3),
        Region(ANCHORS, "linear", scale_xy=2.0),
        Region(ANCHORS, min_objectness=0.5),
    ],
    ids=["region", "yolo", "new_coords", "classfix"],
)
def test_region(device, op, classes):
    image = [] if op.class_activation == "softmax" else [np.zeros((2, 3, 96, 160), np.float32)]
    check_op(device, op, noise(2, 3 * (5 + classes), 3, 5), *image, tolerance=2e-6)


@pytest.mark.parametrize("channels", [1, 6, 19])
def test_a_channel_shuffle_is_one_launch(device, channels):
    arrays = {name: noise(2, channels, 2, 3, seed=seed) for seed, name in enumerate("ab")}
    graph = Graph({name: array.shape for name, array in arrays.items()}, ("y",))
    groups = graph.add("groups", Reshape((0, 2, channels, 2, 3)), graph.add("both", Concat(1), "a", "b"))
    graph.add("y", Reshape((0, -1, 2, 3)), graph.add("turned", Transpose((0, 2, 1, 3, 4)), groups))
    assert "interleave" in kernels_of(check_graph(device, graph, arrays))


@pytest.mark.parametrize(
    ("phases", "is_fused"), [("00 10 01 11", True), ("11 00 01 10", True), ("00 00 01 11", False)]
)
def test_yolov5_s_focus_becomes_a_strided_convolution(device, phases, is_fused):
    graph = Graph({"x": (1, 3, 6, 8)}, ("y",))
    parts = [
        graph.add(
            f"part{at}",
            Slice(3, int(left), None, 2),
            graph.add(f"rows{at}", Slice(2, int(top), None, 2), "x"),
        )
        for at, (top, left) in enumerate(phases.split())
    ]
    graph.add("y", Conv(noise(5, 12, 3, 3), noise(5), pads=(1, 1, 1, 1)), graph.add("all", Concat(1), *parts))
    check_graph(device, graph, {"x": noise(1, 3, 6, 8)})
    assert (len(optimised(graph).nodes) == 1) == is_fused


@pytest.mark.parametrize(("gain", "shift"), [(2, 0), (-2, 0), (2, 1)])
def test_scaling_after_a_relu(device, gain, shift):
    graph = Graph({"x": (1, 3, 2, 2)}, ("y",))
    x = graph.add("relu", Activate(RELU), graph.add("conv", Conv(noise(5, 3, 1, 1), noise(5)), "x"))
    graph.add("y", Affine(np.full(5, gain, np.float32), np.full(5, shift, np.float32)), x)
    check_graph(device, graph, {"x": noise(1, 3, 2, 2)})
