import numpy as np

from detect.graph.rcnn import NO_SCORE, DecodeAnchors, DecodeRois, Rois
from tests.reference.dispatch import compute
from tests.reference.nms import gathered


def moved(low, sizes, offsets, limit):
    centres = low + sizes / 2 + offsets[..., :2] * sizes
    reach = sizes * np.exp(offsets[..., 2:]) / 2
    return np.concatenate([np.clip(centres - reach, 0, limit), np.clip(centres + reach, 0, limit)], -1)


@compute.register
def _(op: DecodeAnchors, scores, offsets, info):
    batch, _, rows, columns = scores.shape
    sides, info = np.array(op.sides), info[:, None, None, None]
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None]
    offsets = offsets.transpose(0, 2, 3, 1).reshape(batch, rows, columns, -1, 4)
    boxes = moved(cells * op.stride + op.centre - (sides - 1) / 2, sides, offsets, info[..., [1, 0]] - 1)
    large = (boxes[..., 2:] - boxes[..., :2] + 1 >= op.min_size * info[..., 2:3]).all(-1)
    scores = np.where(large, scores[:, len(sides) :].transpose(0, 2, 3, 1), NO_SCORE)
    return np.concatenate([boxes, scores[..., None]], -1).reshape(batch, -1, 5)


@compute.register
def _(op: Rois, kept, boxes):
    batch = np.where(kept[..., 0] < 0, -1, np.arange(len(kept))[:, None])
    return np.concatenate([batch[..., None], gathered(kept, boxes)], -1).reshape(-1, 5)


@compute.register
def _(op: DecodeRois, rois, offsets, scores, info):
    batch, classes = len(info), scores.shape[1]
    rois, info = rois.reshape(batch, -1, 1, 5), info[:, None, None]
    low, high = rois[..., 1:3] / info[..., 2:3], rois[..., 3:5] / info[..., 2:3]
    boxes = moved(low, high - low + 1, offsets.reshape(batch, -1, classes, 4), info[..., [4, 3]] - 1)
    scores = np.where(rois[..., :1] < 0, NO_SCORE, scores.reshape(batch, -1, classes, 1))
    return np.concatenate([boxes, scores], -1)[:, :, 1:]
