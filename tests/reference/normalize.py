import numpy as np

from detect.graph.normalize import Lrn, Normalize
from tests.reference.dispatch import compute


@compute.register
def _(op: Normalize, x):
    squares = (x**2).sum((1, 2, 3) if op.across_spatial else 1, keepdims=True)
    return op.scale[:, None, None] * x / np.sqrt(squares + op.eps)


@compute.register
def _(op: Lrn, x):
    mean = x**2
    for axis in (2, 3) if op.within_channel else (1,):
        padded = np.pad(mean, [(op.size // 2 * (i == axis),) * 2 for i in range(4)])
        mean = np.lib.stride_tricks.sliding_window_view(padded, op.size, axis).mean(-1)
    return x * (op.bias + op.alpha * mean) ** -op.beta
