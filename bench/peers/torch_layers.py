"""Each op of a lowered graph as a PyTorch function. Networks run in float16, and boxes in float32."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from numpy.typing import ArrayLike
from torch import Tensor

from bench.peers.lowering import floor_pads, is_dense
from detect.graph.algebra import Attention, Reduce
from detect.graph.elementwise import LINEAR, RELU, Activate, Activation, Binary, Softmax, Unary
from detect.graph.grid import DecodeGrid
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.nms import GatherKept, TopK
from detect.graph.normalize import LayerNorm
from detect.graph.op import Op, Shape
from detect.graph.rcnn import NO_SCORE, DecodeAnchors, DecodeRois, Rois
from detect.graph.resample import GridSample, Resample
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Conv, Pool, Reorg, Upsample
from detect.graph.ssd import DecodeBoxes
from detect.graph.yolo import Region
from tests.reference.grid import places

Layer = Callable[..., Tensor]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def constant(values: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32)).to(DEVICE, dtype)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def layer(op: Op, sources: Sequence[Shape]) -> Layer:
    """A function of the inputs whose values the op reads."""
    shape = op.shape(*sources)
    match op:
        case Conv():
            return _conv(op, sources[0])
        case Pool("max"):
            return _max_pool(op, sources[0])
        case Pool("average", kernel, stride, (0, 0, 0, 0), rounding):
            return lambda x: F.avg_pool2d(x, kernel, stride, ceil_mode=rounding != "floor")
        case Activate():
            return lambda x: _activated(x, op.activation, inplace=False)
        case Binary("add" | "mul" | "sub" | "div"):
            return lambda x, y: _activated(getattr(torch, op.function)(x, y), op.activation)
        case Unary():
            return getattr(torch, op.function)
        case Reduce("sum" | "mean" | "max" as mode, axis):
            return lambda x: getattr(torch, mode.replace("max", "amax"))(x, axis, keepdim=True)
        case Softmax():
            return lambda x: x.softmax(op.axis)
        case LayerNorm():
            terms = (
                op.scale.shape,
                *(constant(array, torch.float16) for array in (op.scale, op.shift)),
                op.eps,
            )
            return lambda x: F.layer_norm(x.half().movedim(op.axis, -1), *terms).movedim(-1, op.axis)
        case Attention(areas=1):
            return partial(_attention, op, shape)
        case GridSample():
            return lambda x, grid: F.grid_sample(x, grid.to(x.dtype), align_corners=op.align_corners)
        case Resample(fill=0):
            return _resample(op, len(shape))
        case TopK():
            return lambda scores: scores.topk(op.k, 1).indices
        case GatherKept():
            return lambda kept, rows: rows.gather(1, kept.expand(shape))
        case DecodeGrid(coding="distances"):
            return _decode_distances(op, sources)
        case Concat():
            return lambda *parts: torch.cat(parts, op.axis)
        case Slice():
            taken = op.indices(sources[0])
            index = *[slice(None)] * (op.axis % len(shape)), slice(taken.start, taken.stop, taken.step)
            return lambda x: x[index]
        case Transpose():
            return lambda x: x.permute(op.order)
        case Reshape():
            return lambda x: x.reshape(shape)
        case Upsample():
            return lambda x: F.interpolate(x, shape[2:])
        case Reorg(stride, space_to_depth=False):
            batch, _, height, width = sources[0]
            spread = batch, -1, height, stride, width, stride
            return lambda x: channels_last(x.reshape(spread).permute(0, 3, 5, 1, 2, 4).reshape(shape))
        case Region(class_activation="softmax" | "sigmoid", min_objectness=0):
            return _region(op, sources)
        case DecodeBoxes("center_size", use_variances=True):
            return _decode_boxes
        case DecodeAnchors():
            return _decode_anchors(op, sources[0])
        case Rois():
            return lambda kept, _: F.pad(kept[0], (1, 0))
        case DecodeRois():
            return _decode_rois
        case RoiAlign(size, scale, ratio, aligned, "torchvision"):
            return lambda x, rois: torchvision.ops.roi_align(x.float(), rois, size, scale, ratio, aligned)
        case RoiPool(size, scale, "caffe"):
            return lambda x, rois: torchvision.ops.roi_pool(x.float(), rois, size, scale)
    raise NotImplementedError(f"no PyTorch form for this {op.kind}")


def _activated(x: Tensor, activation: Activation, inplace: bool = True) -> Tensor:
    if activation in (LINEAR, RELU):
        return F.relu(x, inplace) if activation == RELU else x
    match activation.name:
        case "linear" | "leaky":
            return F.leaky_relu(x, activation.slope, inplace)
        case "clip":
            return x.clamp(max(activation.low, -65504), min(activation.high, 65504))
        case "silu":
            return F.silu(x, inplace)
        case "gelu":
            return F.gelu(x)
        case "sigmoid" | "exp":
            return getattr(torch, activation.name)(x)
    raise NotImplementedError(f"no PyTorch form for {activation.name}")


def _conv(op: Conv, source: Shape) -> Layer:
    weights, bias = constant(op.weights, torch.float16), constant(op.bias, torch.float16)
    if is_dense(op, source):
        matrix = weights.flatten(1)
        return lambda x: _activated(F.linear(x.half().flatten(1), matrix, bias), op.activation)[
            ..., None, None
        ]
    if (op.kernel, op.stride, op.groups) == ((1, 1), (1, 1), 1) and not any(
        op.pads
    ):  # cuBLAS adds the bias too
        matrix = weights.flatten(1)
        return lambda x: _activated(F.linear(x.half().movedim(1, -1), matrix, bias), op.activation).movedim(
            -1, 1
        )
    if op.pads[:2] != op.pads[2:]:
        raise NotImplementedError("no PyTorch form for uneven padding")
    window = channels_last(weights), bias, op.stride, op.pads[:2], op.dilation, op.groups
    return lambda x: _activated(F.conv2d(x.half(), *window), op.activation)


def _max_pool(op: Pool, source: Shape) -> Layer:
    probe, size = torch.empty(source, device="meta"), op.shape(source)
    for ceil_mode in (False, True):
        window = op.kernel, op.stride, op.pads[:2], 1, ceil_mode
        if F.max_pool2d(probe, *window).shape == size:
            return lambda x, window=window: F.max_pool2d(x, *window)
    top, left, bottom, right = floor_pads(op, source)
    return lambda x: F.max_pool2d(F.pad(x, (left, right, top, bottom), value=-inf), op.kernel, op.stride)


def _attention(op: Attention, shape: Shape, *maps: Tensor) -> Tensor:
    heads = (x.half().flatten(2).mT.unflatten(2, (op.heads, -1)).transpose(1, 2) for x in maps)
    return F.scaled_dot_product_attention(*heads, scale=op.scale).transpose(1, 2).flatten(2).mT.reshape(shape)


def _resample(op: Resample, rank: int) -> Layer:
    if op.taps.shape[1] != 1:
        raise NotImplementedError("no PyTorch form for interpolation")
    taps = constant(op.taps[:, 0], torch.int64)
    weights = constant(op.weights.reshape(-1, *[1] * (rank - 1 - op.axis % rank)), torch.float16)
    return lambda x: x.index_select(op.axis, taps) * weights


def _decode_distances(op: DecodeGrid, sources: Sequence[Shape]) -> Layer:
    cells, strides, _ = places(op.levels, [np.broadcast_to(0, shape) for shape in sources[1:]])
    origins, reach = constant(np.tile((cells + op.offset) * strides, 2)), constant(strides * (-1, -1, 1, 1))
    bins = constant(np.arange(sources[0][2] // 4), torch.float16)
    return lambda x: origins.addcmul(x.unflatten(2, (4, -1)).softmax(3) @ bins, reach)


def _cells(source: Shape, repeats: int) -> np.ndarray:
    """Rows of (column, row)."""
    return np.indices(source[2:])[::-1].reshape(2, -1).T.repeat(repeats, 0)


def _region(op: Region, sources: Sequence[Shape]) -> Layer:
    shape, (rows, columns) = op.shape(*sources), sources[0][2:]
    origins = constant((_cells(sources[0], len(op.anchors)) - (op.scale_xy - 1) / 2) / (columns, rows))
    reach = constant([op.scale_xy / columns, op.scale_xy / rows])
    anchors = constant(np.tile(op.anchors, (rows * columns, 1)) / op.anchor_space(*sources)[::-1])

    def decode(x: Tensor) -> Tensor:
        raw = x.permute(0, 2, 3, 1).reshape(shape).float()
        squashed = raw.sigmoid()
        classes = raw[..., 5:].softmax(-1) if op.class_activation == "softmax" else squashed[..., 5:]
        centres, objectness = origins.addcmul(squashed[..., :2], reach), squashed[..., 4:5]
        return torch.cat([centres, raw[..., 2:4].exp() * anchors, objectness, objectness * classes], -1)

    return decode


def _moved(low: Tensor, sizes: Tensor, offsets: Tensor) -> Tensor:
    centres, reach = low.addcmul(offsets[..., :2] + 0.5, sizes), offsets[..., 2:].exp() * sizes / 2
    return torch.cat([centres - reach, centres + reach], -1)


def _decode_boxes(offsets: Tensor, priors: Tensor) -> Tensor:
    corners, variances = priors.reshape(2, -1, 4)
    return _moved(corners[:, :2], corners[:, 2:] - corners[:, :2], offsets * variances)


def _clipped(boxes: Tensor, size: Tensor) -> Tensor:
    return boxes.clamp(min=0).minimum(size.flip(0).repeat(2) - 1)


def _decode_anchors(op: DecodeAnchors, source: Shape) -> Layer:
    count = len(op.sides)
    sides = np.tile(op.sides, (source[2] * source[3], 1))
    low, sizes = constant(_cells(source, count) * op.stride + op.centre - (sides - 1) / 2), constant(sides)

    def decode(scores: Tensor, offsets: Tensor, info: Tensor) -> Tensor:
        boxes = _clipped(_moved(low, sizes, offsets.permute(0, 2, 3, 1).reshape(-1, 4).float()), info[0, :2])
        small = (boxes[:, 2:] - boxes[:, :2] + 1 < op.min_size * info[0, 2]).any(1, keepdim=True)
        scores = scores[:, count:].permute(0, 2, 3, 1).reshape(-1, 1).float()
        return torch.cat([boxes, scores.masked_fill(small, NO_SCORE)], 1)[None]

    return decode


def _decode_rois(rois: Tensor, offsets: Tensor, scores: Tensor, info: Tensor) -> Tensor:
    low, high = (rois[:, None, 1:] / info[0, 2]).chunk(2, -1)
    boxes = _moved(low, high - low + 1, offsets.reshape(len(rois), -1, 4).float())
    return torch.cat([_clipped(boxes, info[0, 3:]), scores[..., None]], -1)[None, :, 1:]
