import numpy as np

from detect.graph.yolo import Region
from tests.reference.dispatch import compute
from tests.reference.layers import sigmoid, softmax


@compute.register
def _(op: Region, x, image=None):
    batch, _, rows, columns = x.shape
    t = x.transpose(0, 2, 3, 1).reshape(batch, rows, columns, len(op.anchors), -1)
    squashed = t if op.class_activation == "linear" else sigmoid(t)
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None]
    centres = (cells + op.scale_xy * squashed[..., :2] - (op.scale_xy - 1) / 2) / (columns, rows)
    growth = 4 * t[..., 2:4] ** 2 if op.class_activation == "linear" else np.exp(t[..., 2:4])
    sizes = growth * op.anchors / (x if image is None else image).shape[:1:-1]
    objectness = squashed[..., 4:5]
    scores = objectness * (softmax(t[..., 5:], -1) if op.class_activation == "softmax" else squashed[..., 5:])
    scores = np.where((scores > op.threshold) & (objectness >= op.min_objectness), scores, 0)
    return np.concatenate([centres, sizes, objectness, scores], -1).reshape(batch, -1, t.shape[-1])
