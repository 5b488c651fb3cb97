"""Replaces the anchor-free head of Ultralytics' models with ops that suit channels-last maps.

Exported, it lays each class and each side of a box in a row of its own, and takes a dozen passes over them.
Here the sigmoid joins the last convolutions, which write straight into rows of scores, and one op makes
the boxes. The exported arithmetic is checked on sample values, so that only an equal head is replaced.
"""

from collections.abc import Sequence

import numpy as np

from detect.arrays import Array
from detect.formats.onnx.tensors import MOVEMENT, Tensor, computed
from detect.formats.onnx.tracing import Mismatch, evaluate, expect, origins, sample, trace
from detect.graph.distances import MAX_LEVELS, DecodeDistances
from detect.graph.elementwise import Activate, Binary, Softmax
from detect.graph.movement import Concat, Constant, Reshape, Transpose
from detect.graph.op import Pair
from detect.graph.spatial import Conv


def fused_distances(predictions: Tensor, image_size: Pair) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Corners, scores, and the maps behind them, for (batch, 4 + classes, cells). Raises Mismatch."""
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

    strides = tuple(image_size[0] / tensor.shape[2] for tensor in box_maps)
    low, high = _corners(distances, box_maps, strides)
    exported = evaluate(boxes, given)
    forms = (low, high), ((low + high) / 2, high - low)
    expect(any(np.allclose(exported, np.concatenate(form, 1), rtol=1e-5, atol=1e-3) for form in forms))
    return (
        computed(DecodeDistances(strides), _rows(box_maps), *box_maps),
        _rows([computed(scores.op, tensor) for tensor in class_maps]),
        box_maps + class_maps,
    )


def _joined(maps: Sequence[Array]) -> Array:
    return np.concatenate([values.reshape(*values.shape[:2], -1) for values in maps], 2)


def _maps(numbers: dict[Tensor, Array], landed: Array) -> list[Tensor]:
    """The feature maps whose cells, one map after another, make a traced (batch, channels, cells)."""
    maps: list[Tensor] = []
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


def _bins(mean: Tensor) -> tuple[dict[Tensor, Array], Array]:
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


def _corners(distances: Array, maps: Sequence[Tensor], strides: Sequence[float]) -> tuple[Array, Array]:
    centres = _joined([np.indices(tensor.shape[2:], np.float32)[None, ::-1] + 0.5 for tensor in maps])
    expect(centres.shape[2] == distances.shape[2])
    pixels = np.repeat(np.array(strides, np.float32), [tensor.shape[2] * tensor.shape[3] for tensor in maps])
    return (centres - distances[:, :2]) * pixels, (centres + distances[:, 2:]) * pixels


def _rows(maps: Sequence[Tensor]) -> Tensor:
    last = [computed(Transpose((0, 2, 3, 1)), tensor) for tensor in maps]
    return computed(Concat(1), *(computed(Reshape((0, -1, cells.shape[3])), cells) for cells in last))
