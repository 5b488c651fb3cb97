"""Writes a lowered graph as ncnn's param and bin files. Its tensors have no batch axis."""

from collections import Counter
from itertools import permutations
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bench.peers.lowering import floor_pads
from detect.arrays import Floats
from detect.graph.algebra import Attention
from detect.graph.elementwise import LINEAR, RELU, Activate, Activation, Binary, Softmax
from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.normalize import Normalize
from detect.graph.op import Shape
from detect.graph.spatial import Conv, GlobalPool, Pool, Reorg, Upsample

Settings = dict[int, Any]
"""ncnn numbers each layer's settings; its docs/developer-guide/operators.md lists them."""

_MAGIC = 7767517
_FUNCTIONS = ("add", "sub", "mul", "div", "max", "min", "pow")
_CURVES = {"sigmoid": "Sigmoid", "silu": "Swish", "mish": "Mish", "tanh": "TanH"}


def write_ncnn(graph: Graph, path: Path) -> None:
    """Writes `path`, and the weights beside it. The tensors at either end are in0, in1, ... and out0, ..."""
    with path.with_suffix(".bin").open("wb") as weights:
        writer = _Writer(weights)
        blobs = {name: writer.add("Input", name=f"in{i}") for i, name in enumerate(graph.read_inputs())}
        for node in graph.nodes:
            sources = [graph.shapes[name] for name in node.inputs]
            blobs[node.name] = writer.convert(node, [blobs[n] for n in node.reads], sources)
        for index, name in enumerate(graph.outputs):
            writer.add("Noop", blobs[name], name=f"out{index}")
    path.write_text(writer.text())


def _setting(key: int, value: Any) -> str:
    if isinstance(value, list):
        return f"{-23300 - key}={len(value)},{','.join(map(_number, value))}"
    return f"{key}={_number(value)}"


def _number(value: float) -> str:
    return f"{value:e}" if isinstance(value, float) else f"{value:d}"


def _fused(activation: Activation) -> Settings | None:
    """The settings with which a convolution applies the activation itself, if it can."""
    if activation in (LINEAR, RELU):
        return {9: int(activation == RELU)}
    match activation:
        case Activation("linear" | "relu" | "clip", _, low, high):
            return {9: 3, 10: [float(low), float(high)]}
        case Activation("leaky", slope):
            return {9: 2, 10: [float(slope)]}
        case Activation("sigmoid" | "mish" as curve):
            return {9: 4 if curve == "sigmoid" else 5}
    return None


class _Writer:
    def __init__(self, weights: BinaryIO) -> None:
        self._weights = weights
        self._layers: list[tuple[str, str, tuple[str, ...], Settings]] = []

    def add(self, kind: str, *inputs: str, name: str = "", settings: Settings | None = None) -> str:
        name = name or f"{kind}{len(self._layers)}"
        self._layers.append((kind, name, inputs, settings or {}))
        return name

    def text(self) -> str:
        """A blob has one reader, so a Split hands out the others."""
        readers = Counter(blob for _, _, inputs, _ in self._layers for blob in inputs)
        copies: dict[str, list[str]] = {}
        lines, blob_count = [], len(self._layers)
        for kind, name, inputs, settings in self._layers:
            taken = [copies[blob].pop() for blob in inputs]
            words = [kind, name, str(len(inputs)), "1", *taken, name]
            lines.append(" ".join(words + [_setting(*item) for item in settings.items()]))
            copies[name] = [name]
            if readers[name] > 1:
                copies[name] = [f"{name}_{index}" for index in range(readers[name])]
                lines.append(f"Split {name}_split 1 {readers[name]} {name} {' '.join(copies[name])}")
                blob_count += readers[name]
        return "\n".join([str(_MAGIC), f"{len(lines)} {blob_count}", *lines, ""])

    def store(self, *arrays: Floats) -> None:
        for array in arrays:
            self._weights.write(np.ascontiguousarray(array, np.float32).data)

    def activate(self, x: str, activation: Activation) -> str:
        if activation == LINEAR:
            return x
        if activation.name in _CURVES:
            return self.add(_CURVES[activation.name], x)
        if activation == RELU or activation.name in ("linear", "leaky"):
            return self.add("ReLU", x, settings={0: 0.0 if activation == RELU else float(activation.slope)})
        raise NotImplementedError(f"no ncnn form for {activation.name}")

    def reshape(self, x: str, sizes: Shape) -> str:
        keys = (0, 1, 11, 2) if len(sizes) == 4 else (0, 1, 2)
        return self.add("Reshape", x, settings=dict(zip(keys, reversed(sizes), strict=False)))

    def conv(self, op: Conv, x: str) -> str:
        self.store(np.zeros(1), op.weights, op.bias)  # the zero marks float32
        keys = (11, 1, 12, 2, 13, 3, 14, 4, 16, 15)
        settings = dict(zip(keys, (*op.kernel, *op.dilation, *op.stride, *op.pads), strict=True))
        fused = _fused(op.activation)
        settings |= {0: op.bias.size, 5: 1, 6: op.weights.size, **(fused or {})}
        if op.groups > 1:
            y = self.add("ConvolutionDepthWise", x, settings=settings | {7: op.groups})
        else:
            y = self.add("Convolution", x, settings=settings)
        return y if fused else self.activate(y, op.activation)

    def convert(self, node: Node, inputs: list[str], sources: list[Shape]) -> str:
        def layer(kind: str, settings: Settings) -> str:
            return self.add(kind, *inputs, settings=settings)

        shape = node.op.shape(*sources)
        match op := node.op:
            case Conv():
                return self.conv(op, *inputs)
            case Pool("max"):
                window = (*op.kernel, *op.stride, *floor_pads(op, sources[0]), 1)
                return layer("Pooling", dict(zip((11, 1, 12, 2, 13, 3, 15, 14, 5), window, strict=True)))
            case GlobalPool():
                return self.reshape(layer("Pooling", {0: int(op.mode == "average"), 4: 1}), shape[1:])
            case Activate():
                return self.activate(inputs[0], op.activation)
            case Binary():
                return self.activate(layer("BinaryOp", {0: _FUNCTIONS.index(op.function)}), op.activation)
            case Softmax():
                return layer("Softmax", {0: op.axis % len(shape) - 1, 1: 1})
            case Concat():
                return layer("Concat", {0: op.axis % len(shape) - 1})
            case Slice(step=1):
                taken = op.indices(sources[0])
                return layer("Crop", {9: [taken.start], 10: [taken.stop], 11: [op.axis % len(shape) - 1]})
            case Transpose((0, *order)):
                return layer("Permute", {0: list(permutations(sorted(order))).index(tuple(order))})
            case Reshape():
                return self.reshape(inputs[0], shape[1:])
            case Upsample((down, across)):
                return layer("Interp", {0: 1, 1: float(down), 2: float(across)})
            case Reorg(stride, space_to_depth=False):
                _, channels, height, width = sources[0]
                spread = self.reshape(inputs[0], (channels // stride**2, height * stride, width * stride))
                return self.reshape(self.add("Reorg", spread, settings={0: stride, 1: 1}), shape[1:])
            case Attention(areas=1):
                queries, keys, values = (self.reshape(x, (op.heads, -1, shape[2] * shape[3])) for x in inputs)
                queries = self.add("BinaryOp", queries, settings={0: 2, 1: 1, 2: float(op.scale)})
                products = self.add("MatMul", self.add("Permute", queries, settings={0: 1}), keys)
                weights = self.add("Softmax", products, settings={0: 2, 1: 1})
                return self.reshape(self.add("MatMul", values, weights, settings={0: 1}), shape[1:])
            case Normalize(across_spatial=False):
                self.store(op.scale)
                return layer("Normalize", {0: 0, 4: 1, 1: 0, 2: float(op.eps), 3: op.scale.size})
        raise NotImplementedError(f"no ncnn form for this {op.kind}")
