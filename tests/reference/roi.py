import numpy as np

from detect.graph.roi import RoiAlign, RoiPool, RoisOnMap
from tests.reference.dispatch import compute

f32 = np.float32

MAX_COORDINATE = 1 << 20


def usable(op, x, rois):
    """(row, its map, (y1, y2), (x1, x2)) for each roi that gives more than zeros."""
    for row, (batch, *corners) in enumerate(rois.astype(f32)):
        with np.errstate(over="ignore"):
            within = (np.abs(f32(corners) * f32(op.spatial_scale)) <= MAX_COORDINATE).all()
        if 0 <= batch < len(x) and within:
            yield row, x[int(batch)], corners[1::2], corners[0::2]


def nearest(value):
    return int(np.copysign(np.floor(abs(float(value)) + 0.5), value))


def bin_slices(op, low, high, bins, size):
    scale = f32(op.spatial_scale)
    start = nearest(low * scale)
    length = nearest((high - low) * scale) if op.convention == "acl" else nearest(high * scale) - start + 1
    edges = np.arange(bins + 1, dtype=f32) * (f32(max(length, 1)) / f32(bins))
    firsts, ends = (np.clip(e + start, 0, size).astype(int) for e in (np.floor(edges), np.ceil(edges)))
    return list(map(slice, firsts[:-1], ends[1:]))


@compute.register
def _(op: RoiPool, x, rois):
    y = np.zeros(op.shape(x.shape, rois.shape), f32)
    for row, image, down, across in usable(op, x, rois):
        for i, rows in enumerate(bin_slices(op, *down, op.output_size[0], x.shape[2])):
            for j, columns in enumerate(bin_slices(op, *across, op.output_size[1], x.shape[3])):
                window = image[:, rows, columns]
                y[row, :, i, j] = window.max((1, 2)) if window.size else 0
    return y


def bin_weights(op, low, high, bins, size):
    """(bins, size): the share of each cell of one axis in each bin."""
    scale, shift, acl = f32(op.spatial_scale), f32(0.5 * op.aligned), op.convention == "acl"
    start = low * scale - shift
    length = high * scale - shift - start
    width = (length if op.aligned else max(length, f32(1))) / f32(bins)
    count = op.sampling_ratio if op.sampling_ratio > 0 else int(np.ceil(width - f32(1e-5 * acl)))
    weights = np.zeros((bins, size))
    for index in range(bins if count > 0 else 0):
        first = start + f32(index) * width
        at = (np.clip(first, 0, size) if acl else first) + (np.arange(count, dtype=f32) + 0.5) * width / count
        at = np.clip(at if acl else at[(at >= -1) & (at <= size)], 0, size - 1)
        cell = at.astype(int)
        np.add.at(weights[index], cell, (1 - (at - cell)) / count)
        np.add.at(weights[index], np.minimum(cell + 1, size - 1), (at - cell) / count)
    return weights


@compute.register
def _(op: RoiAlign, x, rois):
    y = np.zeros(op.shape(x.shape, rois.shape), f32)
    for row, image, down, across in usable(op, x, rois):
        rows = bin_weights(op, *down, op.output_size[0], x.shape[2])
        y[row] = rows @ image @ bin_weights(op, *across, op.output_size[1], x.shape[3]).T
    return y


@compute.register
def _(op: RoisOnMap, boxes, count, info, map, image):
    images = np.where(np.arange(boxes.shape[1]) < count[:, None], np.arange(len(boxes))[:, None], -1)
    scaled = boxes * info[:, None, 2:3] * np.tile(op.scales(map.shape, image.shape), 2)
    return np.concatenate([images[..., None], scaled], 2).reshape(-1, 5)
