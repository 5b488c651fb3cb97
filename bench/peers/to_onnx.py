"""Writes a lowered graph as ONNX, for ONNX Runtime, OpenVINO and OpenCV."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.peers.lowering import floor_pads, is_dense
from detect.graph.algebra import Attention
from detect.graph.elementwise import LINEAR, RELU, Activate, Activation, Binary, Softmax
from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.nms import Nms
from detect.graph.normalize import Lrn, Normalize
from detect.graph.op import Shape
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Conv, GlobalPool, Pool, Reorg, Upsample
from detect.graph.yolo import Region

OPSET = 18


def write_onnx(graph: Graph, path: Path) -> None:
    writer = _Writer()
    for node in graph.nodes:
        writer.convert(node, [graph.shapes[name] for name in node.inputs], graph.shapes[node.name])
        writer.nodes[-1].output[0] = node.name

    # An Nms gives the kept indices alone, however many they are.
    shapes = graph.shapes | {node.name: (None, 1) for node in graph.nodes if isinstance(node.op, Nms)}

    def described(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shapes[name]) for name in names]

    body = helper.make_graph(
        writer.nodes, path.stem, described(graph.read_inputs()), described(graph.outputs)
    )
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)
    model.graph.initializer.extend(writer.constants)
    onnx.save(model, path)


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a tensor's name, a tuple of integers, or floats."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, tuple) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def cut(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.add("Slice", x, (start,), (stop,), (axis,))

    def activate(self, x: str, activation: Activation) -> str:
        if activation == LINEAR:
            return x
        if activation == RELU:
            return self.add("Relu", x)
        match activation:
            case Activation("linear" | "relu" | "clip", _, low, high):
                return self.add("Clip", x, low, high)
            case Activation("leaky", slope):
                return self.add("LeakyRelu", x, alpha=slope)
            case Activation("sigmoid" | "mish" | "tanh" | "exp" as curve):
                return self.add(curve.title(), x)
            case Activation("silu"):
                return self.add("Mul", x, self.add("Sigmoid", x))
        raise NotImplementedError(f"no ONNX form for {activation.name}")

    def convert(self, node: Node, sources: list[Shape], shape: Shape) -> str:
        add, x = self.add, node.inputs[0] if node.inputs else ""
        match op := node.op:
            case Conv() if is_dense(op, sources[0]):
                y = add("Gemm", add("Flatten", x), op.weights.reshape(shape[1], -1), op.bias, transB=1)
                return add("Reshape", self.activate(y, op.activation), shape)
            case Conv():
                window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": op.pads}
                y = add("Conv", x, op.weights, op.bias, dilations=op.dilation, group=op.groups, **window)
                return self.activate(y, op.activation)
            case Pool("max"):
                pads = floor_pads(op, sources[0])
                return add("MaxPool", x, kernel_shape=op.kernel, strides=op.stride, pads=pads)
            case GlobalPool():
                return add(f"Global{op.mode.title()}Pool", x)
            case Activate():
                return self.activate(x, op.activation)
            case Binary():
                return self.activate(add(op.function.title(), *node.inputs), op.activation)
            case Softmax():
                return add("Softmax", x, axis=op.axis)
            case Constant():
                return add("Identity", op.value)
            case Concat():
                return add("Concat", *node.inputs, axis=op.axis)
            case Slice(step=1):
                taken = op.indices(sources[0])
                return self.cut(x, op.axis, taken.start, taken.stop)
            case Transpose():
                return add("Transpose", x, perm=op.order)
            case Reshape():
                return add("Reshape", x, shape)
            case Upsample():
                rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return add("Resize", x, "", [1, 1, *op.factor], mode="nearest", **rule)
            case Reorg(stride, space_to_depth=False):
                batch, channels, height, width = sources[0]
                spread = add("Reshape", x, (batch, channels // stride**2, height * stride, width * stride))
                return add("Reshape", add("SpaceToDepth", spread, blocksize=stride), shape)
            case Normalize(across_spatial=False):
                length = add("Sqrt", add("Add", add("ReduceSum", add("Mul", x, x), (1,)), op.eps))
                return add("Mul", add("Div", x, length), op.scale.reshape(1, -1, 1, 1))
            case Lrn(size, within_channel=True):
                window = {"kernel_shape": (size, size), "pads": (size // 2,) * 4}
                mean = add("AveragePool", add("Mul", x, x), count_include_pad=1, **window)
                return add("Mul", x, add("Pow", add("Add", add("Mul", mean, op.alpha), op.bias), -op.beta))
            case RoiPool(convention="caffe"):
                return add(
                    "MaxRoiPool", *node.inputs, pooled_shape=op.output_size, spatial_scale=op.spatial_scale
                )
            case RoiAlign(convention="torchvision"):
                rois = node.inputs[1]
                batches = add("Reshape", self.cut(rois, 1, 0, 1), (-1,))
                return add(
                    "RoiAlign",
                    *(x, self.cut(rois, 1, 1, 5), add("Cast", batches, to=onnx.TensorProto.INT64)),
                    output_height=op.output_size[0],
                    output_width=op.output_size[1],
                    spatial_scale=op.spatial_scale,
                    sampling_ratio=max(op.sampling_ratio, 0),
                    coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
                )
            case Attention(areas=1):
                heads = shape[0], op.heads, -1, shape[2] * shape[3]
                queries, keys, values = (add("Reshape", name, heads) for name in node.inputs)
                products = add(
                    "MatMul", add("Transpose", add("Mul", queries, op.scale), perm=(0, 1, 3, 2)), keys
                )
                weights = add("Transpose", add("Softmax", products, axis=3), perm=(0, 1, 3, 2))
                return add("Reshape", add("MatMul", values, weights), shape)
            case Nms():
                scores = add("Transpose", node.inputs[1], perm=(0, 2, 1))
                kept = add("NonMaxSuppression", x, scores, (op.max_kept,), [op.iou])
                return add("Cast", self.cut(kept, 1, 2, 3), to=onnx.TensorProto.FLOAT)
            case Region(class_activation="softmax", scale_xy=1):
                return self.region(op, x, sources[0], shape)
        raise NotImplementedError(f"no ONNX form for this {op.kind}")

    def region(self, op: Region, x: str, source: Shape, shape: Shape) -> str:
        add, (rows, columns) = self.add, source[2:]
        raw = add("Reshape", add("Transpose", x, perm=(0, 2, 3, 1)), shape)
        cells = np.indices((rows, columns))[::-1].reshape(2, -1).T.repeat(len(op.anchors), 0)
        anchors = np.tile(op.anchors, (rows * columns, 1)) / (columns, rows)
        centres = add("Div", add("Add", add("Sigmoid", self.cut(raw, 2, 0, 2)), cells[None]), [columns, rows])
        sizes = add("Mul", add("Exp", self.cut(raw, 2, 2, 4)), anchors[None])
        objectness = add("Sigmoid", self.cut(raw, 2, 4, 5))
        scores = add("Mul", objectness, add("Softmax", self.cut(raw, 2, 5, shape[2]), axis=2))
        return add("Concat", centres, sizes, objectness, scores, axis=2)
