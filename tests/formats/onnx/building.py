"""Builds ONNX files, among them small detectors spelled the way that exporters spell the real ones."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from detect.graph.preprocessing import IMAGE
from detect.runtime.executor import Executor

NAMES = {0: "cat", 1: "dog", 2: "café"}
STRIDES = (8, 16)


class Net:
    """`net.Relu(x)` adds a node and gives its output's name. Inputs that are not names become constants."""

    def __init__(self, shape=(1, 3, 32, 48), opset=17):
        self.shape, self.opset = shape, opset
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(0)

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, name=None, **attributes):
            names = [name or f"{kind}{len(self.nodes)}.{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self.named, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, depth, filters, size=1, stride=1, *, group=1, gain=1.5, shift=0.0, **more):
        weights = self.random.normal(
            0, gain / size / (depth / group) ** 0.5, (filters, depth // group, size, size)
        )
        bias = self.random.normal(shift, 0.1, filters)
        padding = {} if "auto_pad" in more else {"pads": [size // 2] * 4}
        return self.Conv(x, weights, bias, strides=[stride] * 2, group=group, **padding, **more)

    def silu_conv(self, *arguments, **options):
        x = self.conv(*arguments, **options)
        return self.Mul(x, self.Sigmoid(x))

    def split(self, x, sizes, axis):
        if self.opset < 13:
            return self.Split(x, axis=axis, split=sizes, outputs=len(sizes))
        return self.Split(x, sizes, axis=axis, outputs=len(sizes))

    def model(self, *outputs, **metadata):
        def declared(name, shape=None):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs = [declared("images", self.shape)]
        graph = helper.make_graph(self.nodes, "net", inputs, list(map(declared, outputs)), self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        return model


def saved(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def in_onnxruntime(path, images):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {session.get_inputs()[0].name: images})


def before_nms(model, device, images, half=False):
    """The boxes and scores that a Model computes on the device."""
    graph = model.graph.rebuilt(outputs=model.nms.inputs)
    return list(Executor(graph, device, half=half).run({IMAGE: images}).values())


def photo(height=32, width=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def _sizes(net, x, *wanted):
    """A shape computed as in an export of dynamic size; a string picks an axis of x."""
    shape = net.Shape(x)
    return net.Concat(
        *(net.Gather(shape, [int(size)]) if isinstance(size, str) else [size] for size in wanted), axis=0
    )


def _attention(net, x, spelling):
    """Two heads over 16 channels."""
    whole = _sizes(net, x, "0", "1", "2", "3")
    qkv = net.Reshape(net.conv(x, 16, 32), _sizes(net, x, "0", 2, 16, -1))
    q, k, v = net.split(qkv, [4, 4, 8], 2)
    q = net.Transpose(net.Mul(q, 0.5) if spelling == "new" else q, perm=[0, 1, 3, 2])
    likeness = net.MatMul(q, k) if spelling == "new" else net.Mul(net.MatMul(q, k), 0.5)
    weights = net.Softmax(likeness, axis=2 if spelling == "odd" else 3)
    attended = net.Reshape(net.MatMul(v, net.Transpose(weights, perm=[0, 1, 3, 2])), whole)
    return net.Add(x, net.Add(attended, net.conv(net.Reshape(v, whole), 16, 16, 3, group=16)))


def features(net, spelling="new"):
    """Maps of 16 channels at STRIDES."""
    x = net.silu_conv(net.silu_conv("images", 3, 8, 3, 4), 8, 16, 3, 2)
    first, second = net.split(x, [8, 8], 1)
    fine = net.silu_conv(
        net.Concat(first, second, net.Add(second, net.silu_conv(second, 8, 8, 3)), axis=1), 24, 16
    )
    coarse = net.MaxPool(net.silu_conv(fine, 16, 16, 3, 2), kernel_shape=[3, 3], pads=[1] * 4)
    coarse = _attention(net, coarse, spelling)
    larger = net.Resize(
        coarse,
        np.float32([]),
        [1.0, 1, 2, 2],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    return net.silu_conv(net.Concat(larger, fine, axis=1), 32, 16), coarse


def _grid(net, level, stride):
    """Cell centres of (1, 2, cells) and strides of (1, cells), by shape arithmetic."""
    size = _sizes(net, level, "2", "3")
    down, across = (net.Add(net.Cast(net.Range(0, net.Gather(size, axis), 1), to=1), 0.5) for axis in (0, 1))
    planes = net.Expand(across, size), net.Expand(net.Reshape(down, [-1, 1]), size)
    centres = net.Concat(*(net.Reshape(plane, [1, 1, -1]) for plane in planes), axis=1)
    strides = net.ConstantOfShape(size, value=numpy_helper.from_array(np.float32([stride])))
    return centres, net.Reshape(strides, [1, -1])


def _mean_bins(net, x, bins):
    x = net.Reshape(x, _sizes(net, x, "0", 4, bins, -1))
    if net.opset < 13:
        x = net.Transpose(net.Softmax(net.Transpose(x, perm=[0, 3, 1, 2]), axis=3), perm=[0, 3, 2, 1])
    else:
        x = net.Softmax(net.Transpose(x, perm=[0, 2, 1, 3]), axis=1)
    return net.Reshape(
        net.Conv(x, np.arange(bins, dtype=np.float32).reshape(1, -1, 1, 1)), _sizes(net, x, "0", 4, -1)
    )


def anchor_free(net, spelling="new", *, bins=16, corners=False):
    """Predictions of (batch, 7, cells). "old" is the spelling up to Ultralytics 8.3; "odd" must not be fused."""
    levels = features(net, spelling)

    def joined(maps, channels):
        return net.Concat(*(net.Reshape(x, _sizes(net, x, "0", channels, -1)) for x in maps), axis=2)

    sides = [net.conv(x, 16, 4 * bins, gain=1.5 if bins > 1 else 0.1, shift=1.5) for x in levels]
    logits = [net.conv(x, 16, 3, shift=-1.0) for x in levels]
    if spelling == "old":
        both = joined([net.Concat(*pair, axis=1) for pair in zip(sides, logits, strict=True)], 4 * bins + 3)
        sides, logits = net.split(both, [4 * bins, 3], 1)
    else:
        sides, logits = joined(sides, 4 * bins), joined(logits, 3)
    near, far = net.split(_mean_bins(net, sides, bins) if bins > 1 else sides, [2, 2], 1)
    grids = [_grid(net, level, stride) for level, stride in zip(levels, STRIDES, strict=True)]
    centres, strides = (net.Concat(*parts, axis=-1) for parts in zip(*grids, strict=True))
    low, high = net.Sub(centres, near), net.Add(net.Add(centres, 0.25) if spelling == "odd" else centres, far)
    halves = (low, high) if corners else (net.Div(net.Add(low, high), 2.0), net.Sub(high, low))
    return net.Concat(net.Mul(net.Concat(*halves, axis=1), strides), net.Sigmoid(logits), axis=1)


def top_k(net, predictions, count=20):
    """Rows of (corners, score, class) for the best pairs of a box and a class."""
    boxes, scores = net.split(net.Transpose(predictions, perm=[0, 2, 1]), [4, 3], 2)

    def rows(x, indices, length):
        return net.GatherElements(x, net.Expand(net.Unsqueeze(indices, [2]), [1, 1, length]), axis=1)

    _, best = net.TopK(net.ReduceMax(scores, axes=[2], keepdims=0), [count], axis=1, outputs=2)
    values, pairs = net.TopK(net.Flatten(rows(scores, best, 3)), [count], axis=1, outputs=2)
    chosen = rows(boxes, net.GatherElements(best, net.Div(pairs, 3), axis=1), 4)
    columns = values, net.Cast(net.Mod(pairs, 3), to=1)
    return net.Concat(chosen, *(net.Unsqueeze(column, [2]) for column in columns), axis=2)


def built_in_nms(net, predictions, iou, *, agnostic=False):
    """The same rows, for one photo, after suppression among each box's best class."""
    boxes, scores = net.split(net.Transpose(predictions, perm=[0, 2, 1]), [4, 3], 2)
    best, classes = net.ReduceMax(scores, axes=[2]), net.Cast(net.ArgMax(scores, axis=2), to=1)
    apart = boxes if agnostic else net.Add(boxes, net.Mul(classes, 1000.0))
    kept = net.NonMaxSuppression(apart, net.Transpose(best, perm=[0, 2, 1]), [300], [iou], [0.25])
    return net.Gather(net.Concat(boxes, best, classes, axis=2), net.Gather(kept, 2, axis=1), axis=1)


def with_objectness(net, offset=0.5):
    """The original yolov5's (batch, boxes, 5 + 3), with two anchors. Another offset must not be fused."""
    rows = []
    for level, stride in zip(features(net), STRIDES, strict=True):
        size = net.shape[2] // stride, net.shape[3] // stride
        x = net.Reshape(net.conv(level, 16, 16), [1, 2, 8, *size])
        shift, growth, rest = net.split(net.Sigmoid(net.Transpose(x, perm=[0, 1, 3, 4, 2])), [2, 2, 4], 4)
        cells = np.broadcast_to(np.indices(size)[::-1].transpose(1, 2, 0) - offset, (1, 2, *size, 2))
        centres = net.Mul(net.Add(net.Mul(shift, 2.0), cells), float(stride))
        sizes = net.Mul(
            net.Pow(net.Mul(growth, 2.0), 2.0), stride * np.reshape([1.0, 2, 3, 1], (1, 2, 1, 1, 2))
        )
        rows.append(net.Reshape(net.Concat(centres, sizes, rest, axis=4), [1, -1, 8]))
    return net.Concat(*rows, axis=1)


def described(net, *outputs, **metadata):
    """The model, with the metadata that Ultralytics writes."""
    return net.model(
        *outputs, **{"task": "detect", "stride": 16, "imgsz": [32, 48], "names": NAMES, **metadata}
    )
