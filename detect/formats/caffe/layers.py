"""Converters for the layers of a backbone."""

from itertools import pairwise
from math import prod
from typing import Literal

import numpy as np

from detect.arrays import Floats
from detect.formats.caffe.builder import MAX_CHANNELS, Converter, LayerBuilder
from detect.formats.caffe.prototxt import Block
from detect.graph.elementwise import RELU, Activate, Activation, Affine, Binary, Function, Softmax
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.normalize import Lrn, Normalize
from detect.graph.op import Pair, axis_of, feature_map, require
from detect.graph.spatial import Conv, GlobalPool, Pool, Reorg, Upsample


def _pair(block: Block, key: str, default: int | None = None) -> Pair:
    """A size given once, once per axis, or as `_h` and `_w`."""
    stem = key.removesuffix("_size")
    if f"{stem}_h" in block or f"{stem}_w" in block:
        return block.integer(f"{stem}_h", default), block.integer(f"{stem}_w", default)
    sizes = block.integers(key)
    return (sizes[0], sizes[1]) if len(sizes) == 2 else (block.integer(key, default),) * 2


def _filters(builder: LayerBuilder, block: Block, shape: tuple[int, ...]) -> list[Floats]:
    """Weights and biases."""
    if block.flag("bias_term", True):
        return builder.weights(shape, shape[:1])
    return [*builder.weights(shape), np.zeros(shape[0], np.float32)]


def _channels(builder: LayerBuilder) -> int:
    channels = feature_map(builder.shape)[1]
    require(channels <= MAX_CHANNELS, f"has {channels} channels; the limit is {MAX_CHANNELS}")
    return channels


def _uniform(builder: LayerBuilder, scale: float, shift: float = 0.0) -> Affine:
    ones = np.ones(_channels(builder), np.float32)
    return Affine(ones * scale, ones * shift)


def convolution(builder: LayerBuilder) -> str:
    block, channels = builder.parameters("convolution"), _channels(builder)
    block.expect("axis", 1)
    groups = block.integer("group", 1 if builder.layer.kind == "convolution" else channels)
    require(groups > 0 and channels % groups == 0, f"has {channels} input channels in {groups} groups")
    shape = block.integer("num_output"), channels // groups, *_pair(block, "kernel_size")
    weights, bias = _filters(builder, block, shape)
    stride, pad, dilation = _pair(block, "stride", 1), _pair(block, "pad", 0), _pair(block, "dilation", 1)
    return builder.add(Conv(weights, bias, stride, (*pad, *pad), dilation, groups))


def inner_product(builder: LayerBuilder) -> str:
    block, source = builder.parameters("inner_product"), builder.source
    block.expect("axis", 1)
    block.expect("transpose", False)
    if len(builder.shape) != 4:
        source = builder.add(Reshape((0, -1, 1, 1)), part="input")
    window = builder.graph.shapes[source][1:]
    weights, bias = _filters(builder, block, (block.integer("num_output"), prod(window)))
    return builder.add(Conv(weights.reshape(-1, *window), bias), source)


def pooling(builder: LayerBuilder) -> str:
    block = builder.parameters("pooling")
    modes: dict[str, Literal["max", "average"]] = {"MAX": "max", "AVE": "average"}
    mode = block.choice("pool", modes)
    stride, pad = _pair(block, "stride", 1), _pair(block, "pad", 0)
    # Forks spell this in two ways.
    rounds_up = block.choice("round_mode", {"CEIL": True, "FLOOR": False}) & block.flag("ceil_mode", True)
    if block.flag("global_pooling", False):
        require(pad == (0, 0), "cannot pad a global pooling")
        return builder.add(GlobalPool(mode))
    kernel = _pair(block, "kernel_size")
    require(pad[0] < kernel[0] and pad[1] < kernel[1], "needs padding smaller than its kernel")
    return builder.add(Pool(mode, kernel, stride, (*pad, *pad), "caffe" if rounds_up else "floor", True))


def batch_norm(builder: LayerBuilder) -> str:
    block, shape = builder.parameters("batch_norm"), (_channels(builder),)
    block.expect("use_global_stats", True)
    mean, variance, (count,) = builder.weights(shape, shape, (1,), placeholders=(0, 1, 1))
    factor = 1 / count if count else 0  # Caffe stores running sums
    scale = 1 / np.sqrt(variance * factor + block.number("eps", 1e-5))
    require(np.isfinite(scale).all(), "has a variance that is negative, zero or not a number")
    return builder.add(Affine(scale, -mean * factor * scale))


def scale(builder: LayerBuilder) -> str:
    block, shape = builder.parameters("scale"), (_channels(builder),)
    if len(builder.inputs) == 2:
        return _scale_by_input(builder, block)
    block.expect("axis", 1)
    block.expect("num_axes", 1)
    if block.flag("bias_term", False):
        return builder.add(Affine(*builder.weights(shape, shape, placeholders=(1, 0))))
    return builder.add(Affine(builder.weights(shape, placeholders=(1,))[0], np.zeros(shape, np.float32)))


def _scale_by_input(builder: LayerBuilder, block: Block) -> str:
    block.expect("bias_term", False)
    block.expect("axis", 0)
    require("axis" in block, "needs 'axis: 0' to scale by a second bottom")
    source, factors = builder.inputs
    rank = len(builder.graph.shapes[factors])
    if rank < 4:
        factors = builder.add(Reshape((0,) * rank + (1,) * (4 - rank)), factors, part="factors")
    return builder.add(Binary("mul"), source, factors)


def power(builder: LayerBuilder) -> str:
    block = builder.parameters("power")
    block.expect("power", 1)
    return builder.add(_uniform(builder, block.number("scale", 1), block.number("shift", 0)))


def dropout(builder: LayerBuilder) -> str:
    block = builder.parameters("dropout")
    ratio = block.number("dropout_ratio", 0.5)
    return builder.source if block.flag("scale_train", True) else builder.add(_uniform(builder, 1 - ratio))


def relu(builder: LayerBuilder) -> str:
    slope = builder.parameters("relu").number("negative_slope", 0)
    return builder.add(Activate(Activation("leaky", slope) if slope else RELU))


def prelu(builder: LayerBuilder) -> str:
    block, channels = builder.parameters("prelu"), _channels(builder)
    (slopes,) = builder.weights((1 if block.flag("channel_shared", False) else channels,))
    negative = builder.add(Activate(Activation("clip", high=0.0)), part="negative")
    scaling = Affine(np.resize(slopes, channels), np.zeros(channels, np.float32))
    sloped = builder.add(scaling, negative, part="sloped")
    return builder.add(Binary("add"), builder.add(Activate(RELU), part="positive"), sloped)


def lrn(builder: LayerBuilder) -> str:
    block = builder.parameters("lrn")
    within_channel = block.choice("norm_region", {"ACROSS_CHANNELS": False, "WITHIN_CHANNEL": True})
    size, alpha, beta = block.integer("local_size", 5), block.number("alpha", 1), block.number("beta", 0.75)
    bias = block.number("k", 1)
    return builder.add(Lrn(size, alpha, beta, 1 if within_channel else bias, within_channel))


def normalize(builder: LayerBuilder) -> str:
    block, channels = builder.parameters("norm"), _channels(builder)
    (scales,) = builder.weights((1 if block.flag("channel_shared", True) else channels,), placeholders=(1,))
    eps, across_spatial = block.number("eps", 1e-10), block.flag("across_spatial", True)
    return builder.add(Normalize(np.resize(scales, channels), eps, across_spatial))


def eltwise(builder: LayerBuilder) -> str:
    block = builder.parameters("eltwise")
    functions: dict[str, Function] = {"PROD": "mul", "SUM": "add", "MAX": "max"}
    op = Binary(block.choice("operation", functions) if "operation" in block else "add")
    factors = block.numbers("coeff") or [1.0] * len(builder.inputs)
    require(len(factors) == len(builder.inputs) > 1, "needs several bottoms, and no coeff or one for each")
    require(op.function == "add" or set(factors) == {1}, "has a coeff, which only SUM takes")
    require(len({builder.graph.shapes[name] for name in builder.inputs}) == 1, "needs bottoms of one shape")
    *terms, last = (
        name if factor == 1 else builder.add(_uniform(builder, factor), name, part="term")
        for name, factor in zip(builder.inputs, factors, strict=True)
    )
    total = terms[0]
    for term in terms[1:]:
        total = builder.add(op, total, term, part="partial")
    return builder.add(op, total, last)


def concat(builder: LayerBuilder) -> str:
    block = builder.parameters("concat")
    return builder.add(Concat(block.integer("axis", block.integer("concat_dim", 1))), *builder.inputs)


def slice_(builder: LayerBuilder) -> list[str]:
    block, count = builder.parameters("slice"), len(builder.layer.tops)
    axis = axis_of(builder.shape, block.integer("axis", block.integer("slice_dim", 1)))
    size, points = builder.shape[axis], block.integers("slice_point")
    if not points and size % count == 0:
        points = list(range(size // count, size, size // count))
    require(len(points) == count - 1 and min(points, default=1) > 0, f"cannot cut {size} into {count} tops")
    edges = [0, *points, size]
    return [builder.add(Slice(axis, *span), part=str(index)) for index, span in enumerate(pairwise(edges))]


def permute(builder: LayerBuilder) -> str:
    order = builder.parameters("permute").integers("order")
    rest = [axis for axis in range(len(builder.shape)) if axis not in order]
    return builder.add(Transpose((*order, *rest)))


def flatten(builder: LayerBuilder) -> str:
    block = builder.parameters("flatten")
    first = axis_of(builder.shape, block.integer("axis", 1))
    last = axis_of(builder.shape, block.integer("end_axis", -1))
    return builder.add(Reshape((*[0] * first, -1, *builder.shape[last + 1 :])))


def reshape(builder: LayerBuilder) -> str:
    block, rank = builder.parameters("reshape"), len(builder.shape)
    axis, count = block.integer("axis", 0), block.integer("num_axes", -1)
    first = axis if axis >= 0 else rank + axis + 1
    end = rank if count == -1 else first + count
    require(0 <= first <= end <= rank, f"reshapes axes that its input of {rank} lacks")
    return builder.add(Reshape((*[0] * first, *block.block("shape").integers("dim"), *builder.shape[end:])))


def upsample(builder: LayerBuilder) -> str:
    factor = builder.parameters("upsample").integer("scale", 2)
    return builder.add(Upsample((factor, factor)))


PER_CHANNEL: dict[str, Converter] = {
    "batchnorm": batch_norm,
    "dropout": dropout,
    "innerproduct": inner_product,
    "power": power,
    "prelu": prelu,
    "relu": relu,
    "relu6": lambda builder: builder.add(Activate(Activation("clip", low=0.0, high=6.0))),
    "scale": scale,
    "sigmoid": lambda builder: builder.add(Activate(Activation("sigmoid"))),
    "tanh": lambda builder: builder.add(Activate(Activation("tanh"))),
}
"""These take an InnerProduct's result as the 1×1 map that its Conv gives, so that they can fuse with it."""

CONVERTERS: dict[str, Converter] = PER_CHANNEL | {
    "concat": concat,
    "convolution": convolution,
    "convolutiondepthwise": convolution,
    "depthwiseconvolution": convolution,
    "eltwise": eltwise,
    "flatten": flatten,
    "lrn": lrn,
    "normalize": normalize,
    "permute": permute,
    "pooling": pooling,
    "reorg": lambda builder: builder.add(Reorg(builder.parameters("reorg").integer("stride"))),
    "reshape": reshape,
    "slice": slice_,
    "softmax": lambda builder: builder.add(Softmax(builder.parameters("softmax").integer("axis", 1))),
    "split": lambda builder: [builder.source] * len(builder.layer.tops),
    "upsample": upsample,
}
