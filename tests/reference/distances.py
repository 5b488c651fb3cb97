import numpy as np

from detect.graph.distances import DecodeDistances
from tests.reference.dispatch import compute
from tests.reference.layers import softmax


@compute.register
def _(op: DecodeDistances, x, *maps):
    bins = x.reshape(*x.shape[:2], 4, -1)
    distances = x if bins.shape[3] == 1 else softmax(bins, -1) @ np.arange(bins.shape[3])
    cells = np.array(
        [
            (column + 0.5, row + 0.5, stride)
            for level, stride in zip(maps, op.strides, strict=True)
            for row, column in np.ndindex(level.shape[2:])
        ]
    )
    return (cells[:, [0, 1, 0, 1]] + distances * [-1, -1, 1, 1]) * cells[:, 2:]
