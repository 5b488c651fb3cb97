"""Random weights that behave like trained ones, for timing and testing a network that has none.

Nothing is run. Each tensor is represented by a sample of the values that it should hold, from which the
next convolution is scaled to give a deviation of 1.
"""

from dataclasses import replace
from math import log, prod, sqrt
from statistics import NormalDist

import numpy as np

from detect.arrays import Floats
from detect.graph.elementwise import Activate, Activation, Affine, Binary, Softmax
from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Constant
from detect.graph.normalize import Normalize
from detect.graph.op import Op
from detect.graph.preprocessing import IMAGE
from detect.graph.rcnn import Rois
from detect.graph.roi import RoiPool
from detect.graph.spatial import Conv, Pool
from detect.graph.yolo import Region
from detect.model import Model

SAMPLES = 4096
BIAS_SHARE = 0.05
"""Of a convolution's variance. Less lets errors of scale compound; more makes deep maps flat."""
DEPTHWISE_CENTRING = 0.1
"""How much of a depthwise filter's mean is removed. With none, deep maps grow; with all, they fade."""
SPREAD = 0.75
"""The deviation within one channel of a deep map, as measured on photos."""
CANDIDATES = 40
"""About how many scores should pass the usual threshold of 0.25."""


def with_seeded_weights(model: Model, seed: int = 0) -> Model:
    graph, rng = model.graph, np.random.default_rng(seed)
    pixels = rng.normal(115, 60, (3, SAMPLES // 3 + 1)).T  # a typical photo
    image = (pixels - model.preprocessing.mean) * model.preprocessing.scale
    samples: dict[str, Floats] = dict.fromkeys(graph.inputs, np.ones(SAMPLES))
    samples[IMAGE] = image.ravel()[:SAMPLES]
    offsets = _score_offsets(graph, model.nms) if model.has_head else {}
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        op, inputs = node.op, [samples[name] for name in node.reads]
        source = nodes.get(node.inputs[0]) if node.inputs else None
        if isinstance(op, Conv):
            op = _seeded_conv(op, inputs[0], offsets.get(node.name), rng)
        elif isinstance(op, Affine) and _is_learned(op, source):
            scale = np.ones_like(op.scale) if node.name in offsets else rng.uniform(0.9, 1.1, op.scale.size)
            op = Affine(scale.astype(np.float32), np.zeros(scale.size, np.float32))
        elif isinstance(op, Normalize):
            shape = graph.shapes[node.name]
            count = prod(shape[1:]) if op.across_spatial else shape[1]
            op = replace(op, scale=np.full_like(op.scale, sqrt(count), np.float32))  # for a mean square of 1
        nodes[node.name] = replace(node, op=op)
        samples |= dict.fromkeys(node.outputs, _sample(op, inputs, rng))
    return replace(model, graph=graph.rebuilt(nodes.values()), has_weights=True)


def _is_learned(op: Affine, source: Node | None) -> bool:
    """Whether it is a batch norm, not a fixed scaling."""
    return not op.scale.any() or (source is not None and isinstance(source.op, Conv | Affine))


def _seeded_conv(conv: Conv, source: Floats, offset: Floats | None, rng: np.random.Generator) -> Conv:
    shape = conv.weights.shape
    # Random bytes are many times quicker to draw than random floats.
    noise = rng.bit_generator.random_raw(prod(shape) // 8 + 1).view(np.int8)[: prod(shape)]
    weights = noise.reshape(shape[0], -1).astype(np.float32)
    # Filters that sum to zero ignore their input's mean, which would otherwise drown the photo in a deep
    # network. With few input channels they would ignore the photo as well, so the bias cancels the mean.
    if shape[1] >= 8:
        weights -= weights.mean(axis=1, keepdims=True)
    elif conv.is_depthwise:
        weights -= DEPTHWISE_CENTRING * weights.mean(axis=1, keepdims=True)
    share = BIAS_SHARE if offset is None else 0.0
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", weights, weights)), 1)
    weights *= (sqrt((1 - share) / max(float(source.var()), 1e-12)) / lengths)[:, None]
    bias = rng.normal(0, sqrt(share), shape[0]) if offset is None else offset
    bias = bias - weights.sum(axis=1) * source.mean()
    return replace(conv, weights=weights.reshape(shape), bias=bias.astype(np.float32))


def _sample(op: Op, inputs: list[Floats], rng: np.random.Generator) -> Floats:
    """Values that the op's output should hold. Most ops only move their input's about."""
    match op:
        case Conv():
            return _activated(op.activation, rng.standard_normal(SAMPLES))
        case Activate():
            return _activated(op.activation, inputs[0])
        case Affine():
            channels = rng.integers(op.scale.size, size=SAMPLES)
            return inputs[0] * op.scale[channels] + op.shift[channels]
        case Normalize():
            return inputs[0] / sqrt(float(np.mean(inputs[0] ** 2)) + 1e-12)
        case Constant():
            return rng.choice(op.value.ravel(), SAMPLES)
        case Concat():
            return rng.choice(np.concatenate(inputs), SAMPLES)
        case Binary(function="add" | "sub" | "mul"):
            left, right = inputs[0], rng.permutation(inputs[1])
            combined = {"add": left + right, "sub": left - right, "mul": left * right}[op.function]
            return _activated(op.activation, combined)
        case Pool(mode="max") | RoiPool():
            # Neighbouring cells are alike, so a window holds fewer independent values than cells.
            independent = (prod(op.kernel) if isinstance(op, Pool) else 4) ** 0.75 - 1
            return np.quantile(inputs[0], rng.random(SAMPLES) ** (1 / max(independent, 1)))
    return inputs[0] if inputs else np.ones(SAMPLES)


def _activated(activation: Activation, x: Floats) -> Floats:
    """Near enough for statistics."""
    if activation.is_piecewise_linear:
        clipped: Floats = np.clip(np.where(x < 0, x * activation.slope, x), activation.low, activation.high)
        return clipped
    if activation.name == "tanh":
        return np.tanh(x)
    if activation.name == "mish":
        return x * np.tanh(np.logaddexp(x, 0))
    gate: Floats = (1 + np.tanh(x / 2)) / 2
    # These grow faster than their input, so a map that is too large gets larger still. Err on the high side.
    return 1.04 * x * gate if activation.name in ("silu", "hard_swish") else gate


def _score_offsets(graph: Graph, nms: Node) -> dict[str, Floats]:
    """Biases for the convolutions behind the scores, such that few boxes pass the threshold."""
    _, boxes, classes = graph.shapes[nms.inputs[1]]
    activation_after: dict[str, Op | None] = {nms.inputs[1]: None}
    offsets = {}
    for node in reversed(graph.nodes):
        if node.name not in activation_after:
            continue
        op, activation = node.op, activation_after[node.name]
        if not isinstance(op, Conv):
            is_sigmoid = isinstance(op, Activate) and op.activation.name == "sigmoid"
            if activation is None and (is_sigmoid or isinstance(op, Region | Softmax)):
                activation = op
            # Rois decide where scores are taken, not what they are.
            activation_after |= dict.fromkeys(() if isinstance(op, Rois) else node.reads, activation)
        elif activation:
            offsets[node.name] = np.resize(_offset_pattern(activation, op, boxes, classes), op.bias.size)
    return offsets


def _offset_pattern(activation: Op, conv: Conv, boxes: int, classes: int) -> list[float]:
    """One box's share of the channels."""

    def tail_quantile(among: int) -> float:
        """What CANDIDATES out of so many of a map's values exceed."""
        return NormalDist(0, SPREAD).inv_cdf(1 - min(CANDIDATES / among, 0.5))

    threshold_logit = log(0.25 / 0.75)
    if isinstance(activation, Softmax):
        # A class stands against the background, whose own noise widens the difference.
        return [max(1.6 * tail_quantile(boxes * classes) - threshold_logit, 0), *[0.0] * classes]
    if not isinstance(activation, Region):
        return [threshold_logit - tail_quantile(boxes * classes)]
    pattern = np.full(conv.bias.size, -5.0).reshape(len(activation.anchors), -1)
    objectness = pattern.shape[1] - classes - 1  # 8 where an uncertainty follows each coordinate, else 4
    pattern[:, : objectness : objectness // 4] = 0
    pattern[:, objectness] = threshold_logit - tail_quantile(boxes)
    for anchor, entries in enumerate(pattern):
        entries[anchor % classes - classes] = 3  # each anchor is sure of one class, so objectness decides
    return list(pattern.ravel())
