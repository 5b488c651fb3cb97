"""What the node cases leave out, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest

from detect.formats.onnx import read_backbone
from detect.formats.onnx.file import read_file
from detect.graph.dynamic_shapes import takes_any_batch
from detect.graph.preprocessing import IMAGE
from detect.runtime.executor import Executor
from tests.agreement import assert_close
from tests.engine import noise
from tests.formats.onnx.building import Net, anchor_free, described, in_onnxruntime, saved


def check(device, folder, build, *, shape=(1, 3, 6, 10), opset=17):
    """Returns the graph, and whether it claims to take a batch, having checked that claim."""
    net = Net(shape, opset)
    path = saved(net.model(build(net, "images")), folder)
    backbone = read_backbone(read_file(path))
    outputs = list(backbone.outputs.values())
    graph, batches = backbone.image.editor.extract(outputs), takes_any_batch(backbone.image, outputs)
    pixels = 3 * noise(2 if batches else 1, *shape[1:])
    (actual,) = (
        Executor(graph, device)
        .run({IMAGE: pixels if shape[1] == 3 else pixels.transpose(0, 3, 1, 2)})
        .values()
    )
    assert_close(actual, np.concatenate([in_onnxruntime(path, image[None])[0] for image in pixels]))
    return graph, batches


def gate(net, x):
    return net.Clip(net.Add(x, 3.0), 0.0, 6.0)


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        ("silu", lambda net, x: net.Mul(net.Sigmoid(x), x)),
        ("mish", lambda net, x: net.Mul(x, net.Tanh(net.Softplus(x)))),
        ("hard_swish", lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6))),
        ("hard_swish", lambda net, x: net.Mul(x, net.Div(gate(net, x), 6.0))),
        ("hard_swish", lambda net, x: net.Div(net.Mul(gate(net, x), x), 6.0)),
        ("hard_swish", lambda net, x: net.Mul(net.Mul(x, gate(net, x)), 1 / 6)),
        ("upsample", lambda net, x: net.Resize(x, "", "", [1, 3, 12, 30])),
    ],
)
def test_spelled_out_ops_become_one(device, tmp_path, kind, build):
    graph, _ = check(device, tmp_path, build)
    assert [node.op.kind for node in graph.nodes] == [kind]


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        (17, lambda net, x: net.Mul(net.Relu(x), net.Sigmoid(x))),
        (17, lambda net, x: net.Mul(x, net.HardSigmoid(x))),
        (17, lambda net, x: net.Mul(x, net.Sigmoid(net.ReduceMean(x, axes=[2, 3])))),
        (17, lambda net, x: net.Mul(x, net.ReduceMax(net.conv(x, 3, 20), axes=[1]))),
        (17, lambda net, x: net.Div(net.Sub(net.conv(x, 3, 4), noise(4, 1, 1)), 4.0)),
        (17, lambda net, x: net.PRelu(net.conv(x, 3, 4), noise(4, 1, 1))),
        (17, lambda net, x: net.MatMul(x, noise(10, 7))),
        (17, lambda net, x: net.Slice(x, [-2, 1], [-99, 99], [3, 2], [-2, 2])),
        (17, lambda net, x: net.Pad(net.conv(x, 3, 4), [0, 0, 1, -1, 0, 2, 0, 2], 1.5)),
        (17, lambda net, x: net.Resize(net.conv(x, 3, 20), "", [1, 1, 1.5, 0.7], mode="linear")),
        (17, lambda net, x: net.conv(x, 3, 4, 3, 2, auto_pad="SAME_LOWER")),
        (17, lambda net, x: net.Reshape(net.Transpose(net.Reshape(x, [3, 6, 10]), perm=[0, 2, 1]), [1, -1])),
        (9, lambda net, x: net.Slice(net.Clip(x, min=-1.0), starts=[1], ends=[3], axes=[1])),
        (9, lambda net, x: net.Pad(x, pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect")),
        (9, lambda net, x: net.Upsample(x, [1.0, 1, 2, 2], mode="linear")),
        (10, lambda net, x: net.Resize(x, [1, 1, 0.6, 1.7])),
        (11, lambda net, x: net.Softmax(x, axis=2)),
    ],
)
def test_ops_that_keep_photos_apart(device, tmp_path, opset, build):
    assert check(device, tmp_path, build, opset=opset)[1]


ROIS = np.float32([[0, 1, 1, 8, 5], [0, 0, 2, 3, 4]])


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Transpose(x, perm=[1, 0, 2, 3]),
        lambda net, x: net.Softmax(x, axis=0),
        lambda net, x: net.Concat(x, noise(1, 2, 6, 10), axis=1),
        lambda net, x: net.Reshape(net.Add(net.Reshape(x, [3, 60]), noise(3, 1)), [1, -1]),
        lambda net, x: net.Add(x, net.Reshape(net.ReduceMax(x, axes=[1, 2]), [10])),
        lambda net, x: net.MaxRoiPool(x, ROIS, pooled_shape=[2, 3], spatial_scale=0.9),
        lambda net, x: net.RoiAlign(x, ROIS[:, 1:], [0, 0], output_height=2, output_width=2),
    ],
)
def test_ops_that_would_mix_photos_run_one_at_a_time(device, tmp_path, build):
    assert not check(device, tmp_path, build)[1]


def test_a_channels_last_input(device, tmp_path):
    check(
        device,
        tmp_path,
        lambda net, x: net.conv(net.Transpose(x, perm=[0, 3, 1, 2]), 3, 4),
        shape=(1, 6, 10, 3),
    )


def test_reading_does_not_import_the_onnx_package(tmp_path):
    net = Net()
    script = (
        "import sys, detect.zoo.load as load; load.load_model(sys.argv[1]); assert 'onnx' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, saved(described(net, anchor_free(net)), tmp_path)], check=True
    )
