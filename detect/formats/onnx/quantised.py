"""Rewrites a quantised ONNX file (QDQ, QOperator or dynamic) as the float network that it stands for.

Weights are widened. Activations are not rounded: a tensor of integers keeps its name, but holds the real
values that they encode.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx.file import DTYPES, OnnxFile, OnnxNode
from detect.graph.op import ceil_div, require, with_axis

MAX_GROWTH = 16
"""Values that are made at load, for each one that the file stores. Layers may share their weights."""

_MOVEMENT_KINDS = """
    Concat DepthToSpace Expand Flatten Gather GlobalMaxPool Identity MaxPool Pad ReduceMax Reshape Resize Slice
    SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Upsample
"""
_MOVEMENT = frozenset(_MOVEMENT_KINDS.split())
"""These only pick among values, so quantisers let them work on the integers."""
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_NEVER_NEGATIVE = frozenset({"Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax"})
_KEEP_SIGN = _MOVEMENT | _PRODUCTS | {"Add", "AveragePool", "Div", "GlobalAveragePool", "Mul", "ReduceMean"}
_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
"""ONNX Runtime has a QLinear op for each."""


class Encoding(NamedTuple):
    """real = (integer - zero) × scale."""

    scale: Array
    zero: Array

    def equals(self, other: "Encoding") -> bool:
        return all(map(np.array_equal, map(np.squeeze, self), map(np.squeeze, other)))


_PLAIN = Encoding(np.ones((), np.float32), np.zeros((), np.uint8))


def dequantised(file: OnnxFile) -> OnnxFile:
    if not any(node.kind.removeprefix("com.microsoft.") in _REWRITES for node in file.nodes):
        return file
    file = _with_constants_stored(file)
    rewriter = _Rewriter(file)
    for node in file.nodes:
        try:
            with np.errstate(all="ignore"):
                rewriter.rewrite(node)
        except ModelError as error:
            raise ModelError(f"The {node.kind} node that makes '{node.outputs[0]}' {error}.") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"The {node.kind} node that makes '{node.outputs[0]}' is malformed: {error}."
            ) from None
    inputs = {
        name: declared._replace(is_float=True) if name in rewriter.encodings else declared
        for name, declared in file.inputs.items()
    }
    return file._replace(nodes=tuple(rewriter.nodes), constants=rewriter.constants, inputs=inputs)


def _with_constants_stored(file: OnnxFile) -> OnnxFile:
    """Constant nodes become stored tensors."""
    nodes, constants = [], dict(file.constants)
    for node in file.nodes:
        if node.kind == "Constant" and isinstance(given := node.attributes.get("given"), np.ndarray | float):
            constants[node.outputs[0]] = np.asarray(given, np.float32 if isinstance(given, float) else None)
        else:
            nodes.append(node)
    return file._replace(nodes=tuple(nodes), constants=constants)


class _Rewriter:
    def __init__(self, file: OnnxFile) -> None:
        self.file, self.constants = file, dict(file.constants)
        self.nodes: list[OnnxNode] = []
        self.encodings: dict[str, Encoding] = {}
        """Of the tensors that are integers in the file, and real values here."""
        self.origins: dict[str, str] = {}
        """The kind of op that computed each tensor."""
        self.non_negative = {name for name, array in file.constants.items() if array.min(initial=0) >= 0}
        self.sources = {name: name for name, declared in file.inputs.items() if not declared.is_float}
        """The integer input from which a tensor was only moved."""
        self.room = MAX_GROWTH * sum(array.size for array in file.constants.values()) + (1 << 20)
        self.makers = {node.outputs[0]: node for node in file.nodes}
        self.readers: dict[str, list[OnnxNode]] = defaultdict(list)
        self.feeds_a_layer: set[str] = set()
        for node in reversed(file.nodes):
            for name in node.inputs:
                self.readers[name].append(node)
            is_layer = any(word in node.kind for word in ("Conv", "Gemm", "MatMul"))
            if is_layer or not self.feeds_a_layer.isdisjoint(node.outputs):
                self.feeds_a_layer.update(node.inputs)
        self.absorbed: set[str] = set()
        """The results of Mul nodes whose factor went into a layer's weights."""

    def rewrite(self, node: OnnxNode) -> None:
        kind, output = node.kind.removeprefix("com.microsoft."), node.outputs[0]
        if kind in _REWRITES:
            _REWRITES[kind](self, node._replace(kind=kind))
        elif output in self.absorbed:
            self.emit("Identity", [name for name in node.inputs if name not in self.constants], output)
        elif (value := self._folded(node)) is not None:
            self.store(value, output)
        elif encoding := self._moved_encoding(node):
            self._move(node, encoding)
        else:
            # Any other op expects the integers themselves.
            inputs = [self.real(name, _PLAIN) if name in self.encodings else name for name in node.inputs]
            self.append(node._replace(inputs=tuple(inputs)) if kind not in ("Shape", "Size") else node)
            if kind in _MOVEMENT - {"Concat"} and node.inputs[0] in self.sources:
                self.sources |= dict.fromkeys(node.outputs, self.sources[node.inputs[0]])

    def _folded(self, node: OnnxNode) -> Array | None:
        """Exporters reach scales and zero points by way of these ops."""
        if not all(name in self.constants for name in node.inputs):
            return None
        match node.kind, [self.constants[name] for name in node.inputs]:
            case "Identity", [value]:
                return value
            case "Cast", [value] if node.attributes.get("to") in DTYPES:
                dtype = np.dtype(DTYPES[node.attributes["to"]])
                return value.astype(np.float32 if dtype.kind == "f" else dtype)
            case "Mul", [left, right] if 1 in (left.size, right.size):
                return np.asarray(left * right)
            case "ConstantOfShape", [shape] if isinstance(fill := node.attributes.get("value"), np.ndarray):
                filled = np.broadcast_to(fill.reshape(()), shape.tolist())
                return filled if filled.size <= 1 << 16 else None
        return None

    def _moved_encoding(self, node: OnnxNode) -> Encoding | None:
        is_to_integers = node.kind == "Cast" and node.attributes.get("to") in (2, 3)
        if node.kind not in _MOVEMENT and not is_to_integers:
            return None
        data = node.inputs if node.kind == "Concat" else node.inputs[:1]
        return next((self.encodings[name] for name in data if name in self.encodings), None)

    def _move(self, node: OnnxNode, encoding: Encoding) -> None:
        inputs = list(node.inputs)
        if node.kind == "Cast":  # PyTorch casts what is quantised to the type that it has
            node = node._replace(kind="Identity", attributes={})
        elif node.kind == "Concat":
            inputs = [self.real(name, encoding) for name in inputs]
        elif node.kind == "Pad":
            fill = "".join(inputs[2:3]) or self.store(np.zeros((), np.uint8))
            inputs[2:3] = [self.real(fill, encoding)]
        self.append(node._replace(inputs=tuple(inputs)))
        self.encodings |= dict.fromkeys(node.outputs, encoding)

    def append(self, node: OnnxNode) -> None:
        self.nodes.append(node)
        data = node.inputs[:1] if node.kind in _MOVEMENT - {"Concat"} else node.inputs
        keeps_sign = node.kind in _KEEP_SIGN and self.non_negative.issuperset(filter(None, data))
        if keeps_sign or node.kind in _NEVER_NEGATIVE:
            self.non_negative.update(node.outputs)
        origin = self.origins.get(node.inputs[0], "") if node.kind == "Identity" else node.kind
        self.origins |= dict.fromkeys(node.outputs, origin)

    def emit(self, kind: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        output = output or f"dequantised/{kind}{len(self.nodes)}"
        self.append(OnnxNode(kind, tuple(inputs), (output,), attributes))
        return output

    def store(self, value: Array, name: str = "") -> str:
        self.room -= value.size
        require(self.room >= 0, f"takes the weights past {MAX_GROWTH} times those that are stored")
        name = name or f"dequantised/constant{len(self.constants)}"
        self.constants[name] = value
        if value.min(initial=0) >= 0:
            self.non_negative.add(name)
        return name

    def encoding(self, scale: str, zero: str = "") -> Encoding:
        """Either name may be empty."""
        for name in filter(None, (scale, zero)):
            require(
                name in self.constants, f"computes its scale or zero point '{name}', which is not supported"
            )
        encoding = Encoding(self.constants.get(scale, _PLAIN.scale), self.constants.get(zero, _PLAIN.zero))
        require(np.isfinite(encoding.scale).all(), "has a scale that is not a finite number")
        return encoding

    def real(self, name: str, encoding: Encoding, axis: int = 0, block_size: int = 0) -> str:
        """The name of the real values that a tensor's integers encode."""
        if name in self.constants:
            integers = self.constants[name]
            scale, zero = (_spread(part, integers, axis, block_size) for part in encoding)
            values = np.subtract(integers, zero, dtype=np.float32) * scale
            return self.store(_on_their_grid(np.asarray(values, np.float32), scale))
        if name in self.sources:
            # The image is then given as real values, prepared as for the float model.
            self.encodings.setdefault(self.sources[name], encoding)
        held = self.encodings.get(self.sources.get(name, name), _PLAIN)
        if held.equals(encoding):
            return name
        require(
            max(part.size for part in (*held, *encoding)) == 1,
            "rescales each channel, which is not supported",
        )
        factor = np.float32(encoding.scale.item() / held.scale.item())
        shift = np.float32((held.zero.item() - encoding.zero.item()) * encoding.scale.item())
        scaled = self.emit("Mul", [name, self.store(np.asarray(factor))])
        return self.emit("Add", [scaled, self.store(np.asarray(shift))])

    def operands(self, names: tuple[str, ...]) -> list[str]:
        """From runs of a tensor, its scale and its zero point."""
        return [
            self.real(names[at], self.encoding(*names[at + 1 : at + 3])) for at in range(0, len(names), 3)
        ]

    def saturate(self, source: str, encoding: Encoding, output: str) -> None:
        """Quantisers drop a Relu or Clip, and leave its work to the ends of the integers' range.

        Other ranges only reflect the photos that were used to calibrate. Nor is a head's decoding clipped,
        so that its family is still recognised.
        """
        self.encodings[output] = encoding
        if encoding.scale.size > 1 or encoding.zero.size > 1:
            self.emit("Identity", [source], output)
            return
        limits = np.iinfo(encoding.zero.dtype)
        low, high = ((end - encoding.zero.item()) * encoding.scale.item() for end in (limits.min, limits.max))
        is_relu = low == 0 and source not in self.non_negative
        # Calibration never gives a range of a whole width, unless a Clip set both its ends.
        is_clip = low < 0 and abs(high - low - round(high - low)) < 1e-5 and high - low <= 16
        origin = self.origins.get(source)
        is_in_backbone = origin in _PRODUCTS or (origin and output in self.feeds_a_layer)
        if (is_relu or is_clip) and is_in_backbone:
            self.emit("Clip", [source], output, min=low, max=high)
        else:
            self.emit("Identity", [source], output)
        if low == 0:
            self.non_negative.add(output)

    def quantize(self, node: OnnxNode) -> None:
        encoding, (source, *_), (output,) = self.encoding(*node.inputs[1:]), node.inputs, node.outputs
        if dtype := node.attributes.get("output_dtype"):
            encoding = encoding._replace(zero=encoding.zero.astype(DTYPES[dtype]))
        if source not in self.constants:
            self.saturate(source, encoding, output)
            return
        values, limits = self.constants[source], np.iinfo(encoding.zero.dtype)
        scale, zero = (_spread(part, values, *_layout(node)) for part in encoding)
        integers = np.clip(np.rint(values / scale) + zero, limits.min, limits.max)
        self.store(np.asarray(integers, limits.dtype), output)

    def dequantize(self, node: OnnxNode) -> None:
        source = self.real(node.inputs[0], self.encoding(*node.inputs[1:]), *_layout(node))
        if source in self.constants:
            self.store(self.constants[source], node.outputs[0])
        else:
            self.emit("Identity", [source], node.outputs[0])

    def quantize_dynamically(self, node: OnnxNode) -> None:
        """Unrounded values need no scale and no zero point."""
        output, scale, zero = node.outputs
        self.constants[scale], self.constants[zero] = _PLAIN
        self.encodings[self.emit("Identity", [node.inputs[0]], output)] = _PLAIN

    def integer_product(self, node: OnnxNode) -> None:
        """ConvInteger and MatMulInteger. The scale that follows goes into the weights: sums stay small."""
        left, right, left_zero, right_zero = (*node.inputs, "", "")[:4]
        kind, output = node.kind.removesuffix("Integer"), node.outputs[0]
        encoding = self.encoding("", right_zero)
        if right in self.constants and (factor := self._absorbed_factor(output, kind)) is not None:
            encoding = encoding._replace(scale=factor)
        weights = self.real(right, encoding, 0 if kind == "Conv" else -1)
        self.emit(kind, [self.real(left, self.encoding("", left_zero)), weights], output, **node.attributes)

    def _absorbed_factor(self, product: str, kind: str) -> Array | None:
        """The constant by which the product alone is multiplied after its cast, if it is one per filter."""
        match self.readers[product]:
            case [OnnxNode("Cast", outputs=[cast])] if {product, cast}.isdisjoint(self.file.outputs):
                readers = self.readers[cast]
            case _:
                return None
        match readers:
            case [OnnxNode("Mul", [first, second], [output])]:
                factor = self._scale_of(second if first == cast else first)
                if factor is not None and (factor.size == 1 or (kind == "MatMul" and factor.ndim == 1)):
                    self.absorbed.add(output)
                    return factor
        return None

    def _scale_of(self, name: str) -> Array | None:
        """The product of two scales may come later in the file than the layer that it is for."""
        if name not in self.constants and (maker := self.makers.get(name)):
            return self._folded(maker)
        return self.constants.get(name)

    def fused_matmul(self, node: OnnxNode) -> None:
        """ONNX Runtime's optimiser joins a dynamically quantised product with its scales and its bias."""
        if node.kind == "DynamicQuantizeMatMul":
            left, right, scale, zero, bias = (*node.inputs, "", "")[:5]
        else:
            left, right, left_scale, scale, left_zero, zero, bias = (*node.inputs, "", "", "")[:7]
            left = self.real(left, self.encoding(left_scale, left_zero))
        product = self.emit("MatMul", [left, self.real(right, self.encoding(scale, zero), -1)])
        self.emit("Add" if bias else "Identity", [product, *filter(None, [bias])], node.outputs[0])

    def linear_product(self, node: OnnxNode) -> None:
        """QLinearConv, QLinearMatMul and QGemm. A bias has the product of the operands' scales."""
        inputs, attributes = (*node.inputs, "", "", "")[:9], _without_layout(node)
        kind = node.kind.removeprefix("QLinear").removeprefix("Q")
        bias, *result = inputs[6:] if kind == "Gemm" else (inputs[8], *inputs[6:8])
        left, right = self.encoding(*inputs[1:3]), self.encoding(*inputs[4:6])
        filters_axis = 0 if kind == "Conv" or attributes.get("transB") else -1
        operands = [self.real(inputs[0], left), self.real(inputs[3], right, filters_axis)]
        if bias:
            scale = left.scale * right.scale * attributes.get("alpha", 1)
            operands.append(self.real(bias, _PLAIN._replace(scale=scale), -1))
        product = self.emit(kind, operands, **attributes)
        if result[0]:
            self.saturate(product, self.encoding(*result), node.outputs[0])
        else:
            self.emit("Identity", [product], node.outputs[0])

    def linear_op(self, node: OnnxNode) -> None:
        """ONNX Runtime's other QLinear ops."""
        kind, attributes = node.kind.removeprefix("QLinear"), _without_layout(node)
        if kind == "Concat":
            result, operands = node.inputs[:2], node.inputs[2:]
        else:
            count = 3 if kind in _UNARY else 6
            result, operands = node.inputs[count:], node.inputs[:count]
        opset = attributes.pop("opset", self.file.opset)
        require((opset < 13) == (self.file.opset < 13), "is of another opset than the model")
        self.saturate(
            self.emit(kind, self.operands(operands), **attributes), self.encoding(*result), node.outputs[0]
        )


_REWRITES = {
    "QuantizeLinear": _Rewriter.quantize,
    "DequantizeLinear": _Rewriter.dequantize,
    "DynamicQuantizeLinear": _Rewriter.quantize_dynamically,
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _Rewriter.integer_product),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _Rewriter.fused_matmul),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), _Rewriter.linear_product),
    **{f"QLinear{kind}": _Rewriter.linear_op for kind in (*_UNARY, "Add", "Concat", "Mul")},
}


def _layout(node: OnnxNode) -> tuple[int, int]:
    return node.attributes.get("axis", 1), node.attributes.get("block_size", 0)


def _without_layout(node: OnnxNode) -> dict[str, Any]:
    attributes = dict(node.attributes)
    require(
        not attributes.pop("channels_last", 0),
        "was optimised for one processor. Give the file from before that",
    )
    return attributes


def _spread(parameter: Array, values: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point for a whole tensor, for each index along an axis, or for each block along it."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        blocks = with_axis(values.shape, axis % values.ndim, ceil_div(values.shape[axis], block_size))
        require(parameter.shape == blocks, "has scales that do not fit its blocks")
        return parameter.take(np.arange(values.shape[axis]) // block_size, axis)
    require(parameter.size == values.shape[axis], "has scales that do not fit its channels")
    return parameter.reshape(-1, *[1] * (values.ndim - 1 - axis % values.ndim))


def _on_their_grid(values: Array, scale: Array) -> Array:
    """Restores a head's bins, strides and cell centres, which are whole numbers or lie midway between them.

    That sharpens its boxes, and lets it be recognised. No value leaves the step that it was rounded to.
    """

    def fits(some: Array, offset: float) -> bool:
        return bool(np.all(np.abs(np.rint(some - offset) + offset - some) <= 0.501 * scale))

    if values.size > 1 and scale.size == 1 and scale < 0.9:
        for offset in (0, 0.5):
            if fits(values.flat[:64], offset) and fits(values, offset):  # a few settle it for most weights
                return np.asarray(np.rint(values - offset) + offset)
    return values
