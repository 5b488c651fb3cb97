import numpy as np

from detect.graph.algebra import Attention, MatMul, Reduce
from detect.graph.elementwise import Unary
from detect.graph.normalize import LayerNorm
from detect.graph.resample import GridSample, Resample
from tests.reference.dispatch import compute
from tests.reference.layers import softmax


@compute.register
def _(op: Reduce, x):
    return getattr(np, op.mode)(x, op.axis, keepdims=True)


@compute.register
def _(op: MatMul, left, right):
    return left @ right


@compute.register
def _(op: Attention, *maps):
    q, k, v = (x.reshape(len(x), op.heads, x.shape[1] // op.heads, op.areas, -1).swapaxes(2, 3) for x in maps)
    weights = softmax(op.scale * q.swapaxes(3, 4) @ k, -1)
    return (v @ weights.swapaxes(3, 4)).swapaxes(2, 3).reshape(op.shape(*(x.shape for x in maps)))


@compute.register
def _(op: Resample, x):
    taken = np.moveaxis(x, op.axis, -1)[..., op.taps]
    return np.moveaxis((taken * op.weights).sum(-1) + op.fill * (1 - op.weights.sum(1)), -1, op.axis)


@compute.register
def _(op: Unary, x):
    return getattr(np, op.function)(x)


@compute.register
def _(op: LayerNorm, x):
    x = np.moveaxis(x, op.axis, -1)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + op.eps)
    return np.moveaxis(standard * op.scale + op.shift, -1, op.axis)


@compute.register
def _(op: GridSample, x, grid):
    def weights(at, size):
        at = (at + 1) / 2 * (size - 1) if op.align_corners else ((at + 1) * size - 1) / 2
        return np.maximum(1 - np.abs(at[..., None] - np.arange(size)), 0)

    return np.einsum(
        "nchw,nijh,nijw->ncij", x, weights(grid[..., 1], x.shape[2]), weights(grid[..., 0], x.shape[3])
    )
