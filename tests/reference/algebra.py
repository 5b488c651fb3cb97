import numpy as np

from detect.graph.algebra import Attention, MatMul, Reduce
from detect.graph.resample import Resample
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
    return (v @ weights.swapaxes(3, 4)).swapaxes(2, 3).reshape(maps[2].shape)


@compute.register
def _(op: Resample, x):
    taken = np.moveaxis(x, op.axis, -1)[..., op.taps]
    return np.moveaxis((taken * op.weights).sum(-1) + op.fill * (1 - op.weights.sum(1)), -1, op.axis)
