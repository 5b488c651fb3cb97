"""The anchor-free head of YOLOv8 and its successors, by ops that suit channels-last maps.

Exported, it lays each class and each side of a box in a row of its own, and takes a dozen passes over them.
Here the sigmoid joins the last convolutions, which write straight into rows of scores, and one op makes
the boxes. The exported arithmetic is checked on sample values, so that only an equal head is replaced.
"""

from collections.abc import Sequence

import numpy as np

from detect.arrays import Array
from detect.graph.distances import MAX_LEVELS, DecodeDistances
from detect.graph.editor import Symbol
from detect.graph.elementwise import Activate, Binary, Softmax
from detect.graph.movement import Concat, Constant, Transpose
from detect.graph.nms import Nms
from detect.graph.spatial import Conv
from detect.graph.tracing import MOVEMENT, Mismatch, evaluate, expect, origins, sample, trace
from detect.heads.head import Head, as_rows

NMS = Nms(0.7, best_class_only=True)


def fused_head(predictions: Symbol, image: Symbol) -> Head:
    """For predictions of (batch, 4 + classes, cells). Raises Mismatch."""
    expect(isinstance(predictions.op, Concat) and predictions.op.axis == 1 and predictions.ndim == 3)
    expect(len(predictions.inputs) == 2)
    boxes, scores = predictions.inputs
    if boxes.shape[1] != 4 or not isinstance(scores.op, Activate) or scores.op.activation.name != "sigmoid":
        raise Mismatch
    class_maps = _maps(*trace(scores.inputs[0]))

    found = [t for t in origins(boxes, (*MOVEMENT, Binary)) if not isinstance(t.op, Constant)]
    if len(found) == 1 and found[0].shape[1] == 1:
        box_maps = _maps(*_bins(found[0]))
        given = {found[0]: sample(found[0])}
        distances = given[found[0]].reshape(boxes.shape)
    else:
        expect(all(tensor.ndim == 4 and tensor.shape[:2] == boxes.shape[:2] for tensor in found))
        sizes = [tensor.shape[2:] for tensor in class_maps]
        expect(sorted(tensor.shape[2:] for tensor in found) == sorted(sizes))
        box_maps = sorted(found, key=lambda tensor: sizes.index(tensor.shape[2:]))
        given = {tensor: sample(tensor) for tensor in box_maps}
        distances = _joined([given[tensor] for tensor in box_maps])

    strides = tuple(image.shape[2] / tensor.shape[2] for tensor in box_maps)
    low, high = _corners(distances, box_maps, strides)
    exported = evaluate(boxes, given)
    forms = (low, high), ((low + high) / 2, high - low)
    expect(any(np.allclose(exported, np.concatenate(form, 1), rtol=1e-5, atol=1e-3) for form in forms))
    corners = as_rows(box_maps, box_maps[0].shape[1]).then(DecodeDistances(strides), *box_maps)
    probabilities = as_rows([tensor.then(scores.op) for tensor in class_maps], scores.shape[1])
    return Head(corners, probabilities, NMS, maps=box_maps + class_maps)


def _joined(maps: Sequence[Array]) -> Array:
    return np.concatenate([values.reshape(*values.shape[:2], -1) for values in maps], 2)


def _maps(numbers: dict[Symbol, Array], landed: Array) -> list[Symbol]:
    """The feature maps whose cells, one map after another, make a traced (batch, channels, cells)."""
    maps: list[Symbol] = []
    start = 0
    while start < landed.shape[2]:
        source = next(
            tensor for tensor, own in numbers.items() if own.flat[0] <= landed[0, 0, start] <= own.flat[-1]
        )
        expect(source.ndim == 4 and len(maps) < MAX_LEVELS)
        own = numbers[source].reshape(*source.shape[:2], -1)
        expect(np.array_equal(own, landed[..., start : start + own.shape[2]]))
        maps.append(source)
        start += own.shape[2]
    return maps


def _bins(mean: Symbol) -> tuple[dict[Symbol, Array], Array]:
    """Traces (batch, 4·bins, cells) from the convolution that takes the mean bin under a softmax."""
    if not isinstance(conv := mean.op, Conv):
        raise Mismatch
    batch, bins, sides, cells = mean.inputs[0].shape
    expect(sides == 4 and mean.shape == (batch, 1, 4, cells) and not conv.bias.any() and not any(conv.pads))
    expect(np.array_equal(conv.weights.ravel(), np.arange(bins)) and bins > 1)
    moved, order = mean.inputs[0], tuple(range(4))
    if isinstance(moved.op, Transpose):  # before opset 13, a softmax must be along the last axis
        order = moved.op.order
        moved = moved.inputs[0]
    expect(isinstance(moved.op, Softmax) and moved.op.axis == order[1])
    numbers, landed = trace(moved.inputs[0])
    return numbers, landed.transpose(order).swapaxes(1, 2).reshape(batch, 4 * bins, cells)


def _corners(distances: Array, maps: Sequence[Symbol], strides: Sequence[float]) -> tuple[Array, Array]:
    centres = _joined([np.indices(tensor.shape[2:], np.float32)[None, ::-1] + 0.5 for tensor in maps])
    expect(centres.shape[2] == distances.shape[2])
    pixels = np.repeat(np.array(strides, np.float32), [tensor.shape[2] * tensor.shape[3] for tensor in maps])
    return (centres - distances[:, :2]) * pixels, (centres + distances[:, 2:]) * pixels
