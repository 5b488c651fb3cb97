"""The head of the older yolov5 repository, by Region, whose `new_coords` arithmetic it shares."""

import numpy as np

from detect.graph.distances import MAX_LEVELS
from detect.graph.editor import Symbol
from detect.graph.elementwise import Activate, Binary
from detect.graph.movement import Concat, Constant, Slice
from detect.graph.nms import Nms
from detect.graph.ssd import MAX_BOXES_PER_CELL
from detect.graph.tracing import MOVEMENT, Mismatch, evaluate, expect, origins, sample, trace
from detect.graph.yolo import Region
from detect.heads.head import Head

NMS = Nms(0.45, box_format="cxcywh", best_class_only=True)


def fused_head(predictions: Symbol, image: Symbol) -> Head:
    """For predictions of (batch, boxes, 5 + classes). Raises Mismatch."""
    expect(isinstance(predictions.op, Concat) and predictions.op.axis == 1 and predictions.ndim == 3)
    expect(len(predictions.inputs) <= MAX_LEVELS)
    rows = image.editor.add(Concat(1), *(_region(level, image) for level in predictions.inputs))
    return Head(rows.then(Slice(2, 0, 4)), rows.then(Slice(2, 5)), NMS, "fraction")


def _region(rows: Symbol, image: Symbol) -> Symbol:
    found = [tensor for tensor in origins(rows, (*MOVEMENT, Binary)) if not isinstance(tensor.op, Constant)]
    expect(len(found) == 1 and found[0].ndim == 5)
    (sigmoid,) = found
    if not isinstance(sigmoid.op, Activate) or sigmoid.op.activation.name != "sigmoid":
        raise Mismatch
    batch, count, height, width, entries = sigmoid.shape
    numbers, landed = trace(sigmoid.inputs[0])
    source, own = next(iter(numbers.items()))
    expect(source.shape == (batch, count * entries, height, width) and count <= MAX_BOXES_PER_CELL)
    expect(rows.shape == (batch, count * height * width, entries) and entries > 5)
    expect(np.array_equal(landed, own.reshape(batch, count, entries, height, width).transpose(0, 1, 3, 4, 2)))

    given = sample(sigmoid)
    exported = evaluate(rows, {sigmoid: given}).reshape(sigmoid.shape)
    growth = 4 * given[..., 2:4] ** 2
    anchors = (exported[..., 2:4] / growth)[0, :, 0, 0]
    cells = np.indices((height, width))[::-1].transpose(1, 2, 0)
    centres = (cells + 2 * given[..., :2] - 0.5) * (image.shape[3] / width, image.shape[2] / height)
    expect(np.allclose(exported[..., :2], centres, atol=1e-3))
    expect(np.allclose(exported[..., 2:4], growth * anchors[:, None, None]))
    expect(np.array_equal(exported[..., 4:], given[..., 4:]))
    region = Region(tuple((across, down) for across, down in anchors.tolist()), "linear", scale_xy=2.0)
    return source.then(sigmoid.op).then(region, image)
