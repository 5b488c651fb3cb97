import numpy as np

from detect.graph.grid import ClassScores, DecodeGrid, DecodeKeypoints
from detect.heads.grid import corners
from detect.heads.maps import sigmoid
from tests.reference.dispatch import compute
from tests.reference.layers import softmax
from tests.reference.nms import gathered


def places(levels, maps):
    """Each row's cell, stride and anchor."""
    rows = [
        (column, row, stride, *anchor)
        for level, stride, anchors in zip(maps, levels.strides, levels.anchors, strict=True)
        for row, column in np.ndindex(level.shape[2:])
        for anchor in anchors
    ]
    return np.split(np.array(rows), [2, 3], axis=1)


@compute.register
def _(op: DecodeGrid, x, *maps):
    cells, strides, anchors = places(op.levels, maps)
    return np.array([corners(op.coding, t, (cells + op.offset) * strides, strides, anchors) for t in x])


@compute.register
def _(op: DecodeKeypoints, kept, x, *maps):
    cells, strides, anchors = (array[:, None] for array in places(op.levels, maps))
    coding = op.coding
    t = x.reshape(*x.shape[:2], -1, coding.values)
    unit = anchors if coding.unit == "anchor" else strides
    points = (cells + coding.offset) * strides + coding.gain * t[..., :2] * unit
    confidence = sigmoid(t[..., 2:]) if coding.values == 3 else np.ones_like(t[..., :1])
    return gathered(kept, np.concatenate([points, confidence], -1).reshape(*x.shape[:2], -1))


@compute.register
def _(op: ClassScores, x, objectness=None):
    scores = {"linear": x, "sigmoid": sigmoid(x), "softmax": softmax(x, -1)}[op.activation] ** op.powers[1]
    if objectness is None:
        return scores
    return scores * (objectness if op.activation == "linear" else sigmoid(objectness)) ** op.powers[0]
