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
from detect.graph.op import Op
from detect.graph.preprocessing import IMAGE
from detect.graph.spatial import Conv, Pool
from detect.graph.yolo import Region
from detect.models.model import Model

SAMPLES = 4096
BIAS_SHARE = 0.15
"""Of a convolution's variance. Less lets errors of scale compound; more makes deep maps flat."""
CANDIDATES = 40
"""About how many scores should pass the usual threshold of 0.25."""


def with_seeded_weights(model: Model, seed: int = 0) -> Model:
    graph, rng = model.graph, np.random.default_rng(seed)
    pixels = rng.normal(115, 60, (3, SAMPLES // 3 + 1)).T  # a typical photo
    image = (pixels - model.preprocessing.mean) * model.preprocessing.scale
    samples = dict.fromkeys(graph.inputs, np.ones(SAMPLES)) | {IMAGE: image.ravel()[:SAMPLES]}
    offsets = _score_offsets(graph)
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        op, inputs = node.op, [samples[name] for name in node.reads]
        source = nodes.get(node.inputs[0]) if node.inputs else None
        if isinstance(op, Conv):
            op = _seeded_conv(op, inputs[0], offsets.get(node.name), rng, is_first=source is None)
        elif isinstance(op, Affine) and (not op.scale.any() or (source and _is_learned(source.op))):
            scale = np.ones_like(op.scale) if node.name in offsets else rng.uniform(0.9, 1.1, op.scale.size)
            op = Affine(scale.astype(np.float32), np.zeros(scale.size, np.float32))
        nodes[node.name] = replace(node, op=op)
        samples[node.name] = _sample(op, inputs, graph.shapes[node.name], rng)
    return replace(model, graph=graph.rebuilt(nodes.values()), has_weights=True)


def _is_learned(op: Op) -> bool:
    return isinstance(op, Conv | Affine)


def _seeded_conv(
    conv: Conv, source: Floats, offset: Floats | None, rng: np.random.Generator, *, is_first: bool
) -> Conv:
    shape = conv.weights.shape
    # Random bytes are many times quicker to draw than random floats.
    noise = rng.bit_generator.random_raw(prod(shape) // 8 + 1).view(np.int8)[: prod(shape)]
    weights = noise.reshape(shape[0], -1).astype(np.float32)
    # Filters that sum to zero ignore their input's mean, which would otherwise drown the photo in a deep
    # network. With few input channels they would ignore the photo as well.
    centred = shape[1] >= 8 and not is_first
    if centred:
        weights -= weights.mean(axis=1, keepdims=True)
    power = max(float(source.var() if centred else np.mean(source**2)), 1e-12)
    share = BIAS_SHARE if offset is None else 0.0
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", weights, weights)), 1)
    weights *= (sqrt((1 - share) / power) / lengths)[:, None]
    bias = rng.normal(0, sqrt(share), shape[0]) if offset is None else offset
    return replace(conv, weights=weights.reshape(shape), bias=bias.astype(np.float32))


def _sample(op: Op, inputs: list[Floats], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Values that the op's output should hold. Most ops only move their input's about."""
    match op:
        case Conv():
            return _activated(op.activation, rng.standard_normal(SAMPLES))
        case Activate():
            return _activated(op.activation, inputs[0])
        case Affine():
            return inputs[0] * rng.choice(op.scale, SAMPLES) + rng.choice(op.shift, SAMPLES)
        case Constant():
            return rng.choice(op.value.ravel(), SAMPLES)
        case Concat():
            return rng.choice(np.concatenate(inputs), SAMPLES)
        case Binary(function="add" | "sub" | "mul"):
            left, right = inputs[0], rng.permutation(inputs[1])
            combined = {"add": left + right, "sub": left - right, "mul": left * right}[op.function]
            return _activated(op.activation, combined)
        case Pool(mode="max"):
            # Neighbouring cells are alike, so a window holds fewer independent values than cells.
            rivals = np.where(rng.random(SAMPLES) < 0.7, rng.permutation(inputs[0]), inputs[0])
            return np.maximum(inputs[0], rivals)
    return inputs[0] if inputs else np.ones(SAMPLES)


def _activated(activation: Activation, x: Floats) -> Floats:
    """Near enough for statistics."""
    if activation.curve == "ramp":
        return np.clip(np.where(x < 0, x * activation.slope, x), activation.low, activation.high)
    if activation.curve == "tanh":
        return np.tanh(x)
    if activation.curve == "mish":
        return x * np.tanh(np.logaddexp(x, 0))
    gate = (1 + np.tanh(x / 2)) / 2
    return x * gate if activation.curve in ("silu", "hard_swish") else gate


def _score_offsets(graph: Graph) -> dict[str, Floats]:
    """Biases for the convolutions behind the scores, such that few boxes pass the threshold."""
    nms = graph.nodes[-1]
    _, boxes, classes = graph.shapes[nms.inputs[1]]
    squashed_by: dict[str, Node | None] = {nms.inputs[1]: None}
    offsets = {}
    for node in reversed(graph.nodes):
        if node.name not in squashed_by:
            continue
        op, squash = node.op, squashed_by[node.name]
        if not isinstance(op, Conv):
            is_sigmoid = isinstance(op, Activate) and op.activation.curve == "sigmoid"
            if squash is None and (is_sigmoid or isinstance(op, Region | Softmax)):
                squash = node
            squashed_by |= dict.fromkeys(node.reads, squash)
        elif squash:
            offsets[node.name] = np.resize(_offset_pattern(squash.op, boxes, classes), op.bias.size)
    return offsets


def _offset_pattern(squash: Op, boxes: int, classes: int) -> list[float]:
    """One box's share of the channels."""

    def rare(among: int) -> float:
        """What CANDIDATES out of so many standard normal values exceed."""
        return NormalDist().inv_cdf(1 - min(CANDIDATES / among, 0.5))

    quarter = log(0.25 / 0.75)  # the logit of the threshold
    if isinstance(squash, Softmax):
        # A class stands against the background, whose own noise widens the difference.
        return [max(sqrt(2) * rare(boxes * classes) - quarter, 0), *[0.0] * classes]
    if not isinstance(squash, Region):
        return [quarter - rare(boxes * classes)]
    if squash.squash == "softmax":
        return [0, 0, 0, 0, 0, *[0.0] * classes]
    return [0, 0, 0, 0, quarter - rare(boxes), 3.0, *[-3.0] * (classes - 1)]
