"""ONNX's ops on feature maps."""

from functools import partial
from typing import Literal

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.movement import pick, positions
from detect.formats.onnx.operators import Ints, operator
from detect.formats.onnx.values import Value, apply, computed, reshaped
from detect.graph.elementwise import Affine
from detect.graph.movement import Concat
from detect.graph.normalize import Lrn
from detect.graph.op import Pair, ceil_div, feature_map, require
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Conv, GlobalPool, Pads, Pool

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
PoolMode = Literal["max", "average"]


def _pair(values: Ints) -> Pair:
    require(len(values) == 2, "is not two-dimensional")
    return values[0], values[1]


def _padding(x: Value, auto_pad: AutoPad, pads: Ints, reach: Pair, stride: Pair) -> Pads:
    if auto_pad == "NOTSET":
        return *_pair(pads[:2]), *_pair(pads[2:])
    if auto_pad == "VALID":
        return 0, 0, 0, 0
    down, across = (
        max((ceil_div(size, step) - 1) * step + length - size, 0)
        for size, step, length in zip(feature_map(x.shape)[2:], stride, reach, strict=True)
    )
    less, more = (down // 2, across // 2), (down - down // 2, across - across // 2)
    return (*less, *more) if auto_pad == "SAME_UPPER" else (*more, *less)


@operator("Conv")
def conv(
    x: Value,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Value:
    kernel, stride, dilation = _pair(weights.shape[2:]), _pair(strides), _pair(dilations)
    reach = dilation[0] * (kernel[0] - 1) + 1, dilation[1] * (kernel[1] - 1) + 1
    bias = np.zeros(len(weights), np.float32) if bias is None else np.asarray(bias, np.float32)
    padding = _padding(x, auto_pad, pads, reach, stride)
    return computed(Conv(np.asarray(weights, np.float32), bias, stride, padding, dilation, group), x)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: Literal["NOTSET"] = "NOTSET",
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (0, 0),
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Value:
    """A convolution with the kernel turned round, over the map spread out with zeros."""
    kernel, stride, dilation, extra = map(_pair, (weights.shape[2:], strides, dilations, output_padding))
    cut = _padding(x, auto_pad, pads, kernel, stride)
    require(min(stride) > 0, "needs positive strides")
    for axis, size in enumerate(feature_map(x.shape)[2:]):
        margin, span = dilation[axis] * (kernel[axis] - 1), (size - 1) * stride[axis] + 1
        before, after = margin - cut[axis], margin - cut[axis + 2] + extra[axis]
        at = positions(before + span + after) - before
        x = pick(
            x, 2 + axis, np.where((at >= 0) & (at < span) & (at % stride[axis] == 0), at // stride[axis], -1)
        )
    turned = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
    return conv(x, turned.reshape(-1, *turned.shape[2:]), bias, dilations=dilation, group=group)


def pool(
    mode: PoolMode,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (0, 0, 0, 0),
    storage_order: int = 0,
    strides: Ints = (1, 1),
) -> Value:
    kernel, stride = _pair(kernel_shape), _pair(strides)
    require(set(dilations) <= {1}, "is dilated, which is not supported")
    padding = _padding(x, auto_pad, pads, kernel, stride)
    rounds_up = ceil_mode and auto_pad == "NOTSET"
    return computed(
        Pool(mode, kernel, stride, padding, "ceil" if rounds_up else "floor", bool(count_include_pad)), x
    )


def global_pool(mode: PoolMode, x: Value) -> Value:
    return computed(GlobalPool(mode), x)


operator("MaxPool")(partial(pool, "max"))
operator("AveragePool")(partial(pool, "average"))
operator("GlobalMaxPool")(partial(global_pool, "max"))
operator("GlobalAveragePool")(partial(global_pool, "average"))


@operator("BatchNormalization")
def batch_normalization(
    x: Value,
    gain: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    require(gain.shape == bias.shape == mean.shape == variance.shape, "has weights of unequal sizes")
    scale = gain / np.sqrt(variance.astype(np.float64) + epsilon)
    affine = Affine(scale.astype(np.float32), (bias - mean * scale).astype(np.float32))
    return reshaped(computed(affine, reshaped(x, (*x.shape, 1, 1)[: max(x.ndim, 4)])), x.shape)


@operator("LRN")
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return computed(Lrn(size, alpha, beta, bias), x)


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    return computed(RoiPool(_pair(pooled_shape), spatial_scale), x, rois)


@operator("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    rows = apply(Concat(1), batch_indices.astype(np.float32).reshape(-1, 1), rois)
    return computed(RoiAlign((output_height, output_width), spatial_scale, sampling_ratio, aligned), x, rows)
