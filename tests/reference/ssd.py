import numpy as np

from detect.graph.ssd import DecodeBoxes, PriorBox
from tests.reference.dispatch import compute


@compute.register
def _(op: PriorBox, x, image):
    rows, columns = x.shape[2:]
    size = np.array(op.image_size or image.shape[2:])[::-1]
    step = size / (columns, rows) if op.step is None else op.step[::-1]
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None]
    centres, reach = (cells + op.offset) * step, np.array(op.sides) / 2
    corners = np.concatenate([(centres - reach) / size, (centres + reach) / size], -1)
    corners = corners.clip(0, 1) if op.clip else corners
    return np.stack([corners, np.broadcast_to(op.variances, corners.shape)]).reshape(1, 2, -1)


@compute.register
def _(op: DecodeBoxes, offsets, priors):
    corners, variances = priors.reshape(2, -1, *[1] * (offsets.ndim - 3), 4)
    moves = offsets * variances if op.use_variances else offsets
    sizes = corners[..., 2:] - corners[..., :2]
    if op.coding == "corner":
        return corners + moves
    if op.coding == "corner_size":
        return corners + moves * np.concatenate([sizes, sizes], -1)
    centres = (corners[..., :2] + corners[..., 2:]) / 2 + moves[..., :2] * sizes
    reach = sizes * np.exp(moves[..., 2:]) / 2
    return np.concatenate([centres - reach, centres + reach], -1)
