"""Converters for the layers of a backbone."""

from functools import reduce
from itertools import pairwise
from math import prod

import numpy as np

from detect.arrays import Floats
from detect.formats.caffe.prototxt import Block
from detect.formats.caffe.step import MAX_CHANNELS, Converter, Step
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


def _filters(step: Step, block: Block, shape: tuple[int, ...]) -> list[Floats]:
    """Weights and biases."""
    if block.flag("bias_term", True):
        return step.weights(shape, shape[:1])
    return [*step.weights(shape), np.zeros(shape[0], np.float32)]


def _channels(step: Step) -> int:
    channels = feature_map(step.shape)[1]
    require(channels <= MAX_CHANNELS, f"has {channels} channels; the limit is {MAX_CHANNELS}")
    return channels


def _uniform(step: Step, scale: float, shift: float = 0.0) -> Affine:
    return Affine(np.full(_channels(step), scale, np.float32), np.full(_channels(step), shift, np.float32))


def convolution(step: Step) -> str:
    block, channels = step.parameters("convolution"), _channels(step)
    block.expect("axis", 1)
    groups = block.integer("group", 1 if step.layer.kind == "convolution" else channels)
    require(groups > 0 and channels % groups == 0, f"has {channels} input channels in {groups} groups")
    shape = block.integer("num_output"), channels // groups, *_pair(block, "kernel_size")
    weights, bias = _filters(step, block, shape)
    pad = _pair(block, "pad", 0)
    return step.add(
        Conv(weights, bias, _pair(block, "stride", 1), (*pad, *pad), _pair(block, "dilation", 1), groups)
    )


def inner_product(step: Step) -> str:
    block, source = step.parameters("inner_product"), step.source
    block.expect("axis", 1)
    block.expect("transpose", False)
    if len(step.shape) != 4:
        source = step.add(Reshape((0, -1, 1, 1)), part="input")
    window = step.graph.shapes[source][1:]
    weights, bias = _filters(step, block, (block.integer("num_output"), prod(window)))
    return step.add(Conv(weights.reshape(-1, *window), bias), source)


def pooling(step: Step) -> str:
    block = step.parameters("pooling")
    is_max = block.choice("pool", {"MAX": True, "AVE": False})
    stride, pad = _pair(block, "stride", 1), _pair(block, "pad", 0)
    rounds_up = block.choice("round_mode", {"CEIL": True, "FLOOR": False}) & block.flag("ceil_mode", True)
    if block.flag("global_pooling", False):
        require(pad == (0, 0), "cannot pad a global pooling")
        return step.add(GlobalPool("max" if is_max else "average"))
    kernel = _pair(block, "kernel_size")
    require(pad[0] < kernel[0] and pad[1] < kernel[1], "needs padding smaller than its kernel")
    pool = Pool(
        "max" if is_max else "average", kernel, stride, (*pad, *pad), "caffe" if rounds_up else "floor", True
    )
    return step.add(pool)


def batch_norm(step: Step) -> str:
    block, shape = step.parameters("batch_norm"), (_channels(step),)
    block.expect("use_global_stats", True)
    mean, variance, (count,) = step.weights(shape, shape, (1,), stand_ins=(0, 1, 1))
    share = 1 / count if count else 0
    scale = 1 / np.sqrt(variance * share + block.number("eps", 1e-5))
    require(np.isfinite(scale).all(), "has a variance that is negative, zero or not a number")
    return step.add(Affine(scale, -mean * share * scale))


def scale(step: Step) -> str:
    block, shape = step.parameters("scale"), (_channels(step),)
    if len(step.inputs) == 2:
        return _scale_by_input(step, block)
    block.expect("axis", 1)
    block.expect("num_axes", 1)
    if block.flag("bias_term", False):
        return step.add(Affine(*step.weights(shape, shape, stand_ins=(1, 0))))
    return step.add(Affine(step.weights(shape, stand_ins=(1,))[0], np.zeros(shape, np.float32)))


def _scale_by_input(step: Step, block: Block) -> str:
    block.expect("bias_term", False)
    block.expect("axis", 0)
    require("axis" in block, "needs 'axis: 0' to scale by a second bottom")
    source, factors = step.inputs
    rank = len(step.graph.shapes[factors])
    if rank < 4:
        factors = step.add(Reshape((0,) * rank + (1,) * (4 - rank)), factors, part="factors")
    return step.add(Binary("mul"), source, factors)


def power(step: Step) -> str:
    block = step.parameters("power")
    block.expect("power", 1)
    return step.add(_uniform(step, block.number("scale", 1), block.number("shift", 0)))


def dropout(step: Step) -> str:
    block = step.parameters("dropout")
    ratio = block.number("dropout_ratio", 0.5)
    return step.source if block.flag("scale_train", True) else step.add(_uniform(step, 1 - ratio))


def relu(step: Step) -> str:
    slope = step.parameters("relu").number("negative_slope", 0)
    return step.add(Activate(Activation("leaky", slope) if slope else RELU))


def prelu(step: Step) -> str:
    channels = _channels(step)
    (slopes,) = step.weights((1 if step.parameters("prelu").flag("channel_shared", False) else channels,))
    negative = step.add(Activate(Activation("clip", high=0.0)), part="negative")
    sloped = step.add(
        Affine(np.resize(slopes, channels), np.zeros(channels, np.float32)), negative, part="sloped"
    )
    return step.add(Binary("add"), step.add(Activate(RELU), part="positive"), sloped)


def lrn(step: Step) -> str:
    block = step.parameters("lrn")
    within_channel = block.choice("norm_region", {"ACROSS_CHANNELS": False, "WITHIN_CHANNEL": True})
    size, alpha, beta = block.integer("local_size", 5), block.number("alpha", 1), block.number("beta", 0.75)
    bias = block.number("k", 1)
    return step.add(Lrn(size, alpha, beta, 1 if within_channel else bias, within_channel))


def normalize(step: Step) -> str:
    block, channels = step.parameters("norm"), _channels(step)
    (scales,) = step.weights((1 if block.flag("channel_shared", True) else channels,), stand_ins=(1,))
    eps, across_spatial = block.number("eps", 1e-10), block.flag("across_spatial", True)
    return step.add(Normalize(np.resize(scales, channels), eps, across_spatial))


def eltwise(step: Step) -> str:
    block = step.parameters("eltwise")
    functions: dict[str, Function] = {"PROD": "mul", "SUM": "add", "MAX": "max"}
    op = Binary(block.choice("operation", functions) if "operation" in block else "add")
    factors = block.numbers("coeff") or [1.0] * len(step.inputs)
    require(len(factors) == len(step.inputs) > 1, "needs two or more bottoms, and no coeff or one for each")
    require(op.function == "add" or set(factors) == {1}, "has a coeff, which only SUM takes")
    require(len({step.graph.shapes[name] for name in step.inputs}) == 1, "needs bottoms of one shape")
    *terms, last = (
        name if factor == 1 else step.add(_uniform(step, factor), name, part="term")
        for name, factor in zip(step.inputs, factors, strict=True)
    )
    return step.add(op, reduce(lambda a, b: step.add(op, a, b, part="partial"), terms), last)


def concat(step: Step) -> str:
    block = step.parameters("concat")
    return step.add(Concat(block.integer("axis", block.integer("concat_dim", 1))), *step.inputs)


def slice_(step: Step) -> list[str]:
    block, count = step.parameters("slice"), len(step.layer.tops)
    axis = axis_of(step.shape, block.integer("axis", block.integer("slice_dim", 1)))
    size, points = step.shape[axis], block.integers("slice_point")
    require(
        len(points) == count - 1 and all(point > 0 for point in points) if points else size % count == 0,
        f"cannot cut {size} into {count} tops",
    )
    edges = [0, *(points or range(size // count, size, size // count)), size]
    return [step.add(Slice(axis, *span), part=str(index)) for index, span in enumerate(pairwise(edges))]


def permute(step: Step) -> str:
    order = step.parameters("permute").integers("order")
    return step.add(Transpose((*order, *(axis for axis in range(len(step.shape)) if axis not in order))))


def flatten(step: Step) -> str:
    block = step.parameters("flatten")
    first = axis_of(step.shape, block.integer("axis", 1))
    last = axis_of(step.shape, block.integer("end_axis", -1))
    return step.add(Reshape((*[0] * first, -1, *step.shape[last + 1 :])))


def reshape(step: Step) -> str:
    block, rank = step.parameters("reshape"), len(step.shape)
    axis, count = block.integer("axis", 0), block.integer("num_axes", -1)
    first = axis if axis >= 0 else rank + axis + 1
    end = rank if count == -1 else first + count
    require(0 <= first <= end <= rank, f"reshapes axes that its input of {rank} lacks")
    return step.add(Reshape((*[0] * first, *block.block("shape").integers("dim"), *step.shape[end:])))


def upsample(step: Step) -> str:
    factor = step.parameters("upsample").integer("scale", 2)
    return step.add(Upsample((factor, factor)))


PER_CHANNEL: dict[str, Converter] = {
    "batchnorm": batch_norm,
    "dropout": dropout,
    "innerproduct": inner_product,
    "power": power,
    "prelu": prelu,
    "relu": relu,
    "relu6": lambda step: step.add(Activate(Activation("clip", low=0.0, high=6.0))),
    "scale": scale,
    "sigmoid": lambda step: step.add(Activate(Activation("sigmoid"))),
    "tanh": lambda step: step.add(Activate(Activation("tanh"))),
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
    "reorg": lambda step: step.add(Reorg(step.parameters("reorg").integer("stride"))),
    "reshape": reshape,
    "slice": slice_,
    "softmax": lambda step: step.add(Softmax(step.parameters("softmax").integer("axis", 1))),
    "split": lambda step: [step.source] * len(step.layer.tops),
    "upsample": upsample,
}
