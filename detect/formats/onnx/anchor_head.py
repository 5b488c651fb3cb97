"""Replaces the head of the older yolov5 repository with Region, whose `new_coords` arithmetic it shares."""

import numpy as np

from detect.formats.onnx.tensors import MOVEMENT, Tensor, computed
from detect.formats.onnx.tracing import Mismatch, evaluate, expect, origins, sample, trace
from detect.graph.distances import MAX_LEVELS
from detect.graph.elementwise import Activate, Binary
from detect.graph.movement import Concat, Constant
from detect.graph.ssd import MAX_BOXES_PER_CELL
from detect.graph.yolo import Region


def fused_rows(predictions: Tensor, image: Tensor) -> Tensor:
    """Region's rows for predictions of (batch, boxes, 5 + classes). Raises Mismatch."""
    expect(isinstance(predictions.op, Concat) and predictions.op.axis == 1 and predictions.ndim == 3)
    expect(len(predictions.inputs) <= MAX_LEVELS)
    return computed(Concat(1), *(_region(rows, image) for rows in predictions.inputs))


def _region(rows: Tensor, image: Tensor) -> Tensor:
    found = [tensor for tensor in origins(rows, (*MOVEMENT, Binary)) if not isinstance(tensor.op, Constant)]
    expect(len(found) == 1 and found[0].ndim == 5)
    (squashed,) = found
    if not isinstance(squashed.op, Activate) or squashed.op.activation.name != "sigmoid":
        raise Mismatch
    batch, count, height, width, entries = squashed.shape
    numbers, landed = trace(squashed.inputs[0])
    source, own = next(iter(numbers.items()))
    expect(source.shape == (batch, count * entries, height, width) and count <= MAX_BOXES_PER_CELL)
    expect(rows.shape == (batch, count * height * width, entries) and entries > 5)
    expect(np.array_equal(landed, own.reshape(batch, count, entries, height, width).transpose(0, 1, 3, 4, 2)))

    given = sample(squashed)
    exported = evaluate(rows, {squashed: given}).reshape(squashed.shape)
    growth = 4 * given[..., 2:4] ** 2
    anchors = (exported[..., 2:4] / growth)[0, :, 0, 0]
    cells = np.indices((height, width))[::-1].transpose(1, 2, 0)
    centres = (cells + 2 * given[..., :2] - 0.5) * (image.shape[3] / width, image.shape[2] / height)
    expect(np.allclose(exported[..., :2], centres, atol=1e-3))
    expect(np.allclose(exported[..., 2:4], growth * anchors[:, None, None]))
    expect(np.array_equal(exported[..., 4:], given[..., 4:]))
    region = Region(tuple((across, down) for across, down in anchors.tolist()), "linear", scale_xy=2.0)
    return computed(region, computed(squashed.op, source), image)
