import math

import numpy as np

from detect.graph.elementwise import Activate, Affine, Binary, Softmax
from detect.graph.movement import Concat, Constant, Identity, Reshape, Slice, Transpose
from detect.graph.spatial import Conv, GlobalPool, Interleave, Pool, Reorg, Upsample
from tests.reference.dispatch import compute


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def activate(activation, x):
    slope = np.float32(activation.slope)
    if activation.is_piecewise_linear:
        return np.clip(np.where(x < 0, x * slope, x), activation.low, activation.high)
    return {
        "sigmoid": lambda: sigmoid(x),
        "silu": lambda: x * sigmoid(x),
        "mish": lambda: x * np.tanh(np.logaddexp(0, x)),
        "gelu": lambda: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
        "gelu_tanh": lambda: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        "tanh": lambda: np.tanh(x),
        "exp": lambda: np.exp(x),
        "hard_sigmoid": lambda: np.clip(x * slope + 0.5, 0, 1),
        "hard_swish": lambda: x * np.clip(x * slope + 0.5, 0, 1),
    }[activation.name]()


@compute.register
def _(op: Activate, x):
    return activate(op.activation, x)


@compute.register
def _(op: Affine, x):
    return x * op.scale[:, None, None] + op.shift[:, None, None]


@compute.register
def _(op: Binary, left, right):
    names = {"sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum", "min": "minimum"}
    return activate(op.activation, getattr(np, names.get(op.function, op.function))(left, right))


@compute.register
def _(op: Softmax, x):
    return softmax(x, op.axis)


@compute.register
def _(op: Conv, x, residual=0):
    top, left, bottom, right = op.pads
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    reach = [d * (k - 1) + 1 for d, k in zip(op.dilation, op.kernel, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(2, 3))
    windows = windows[:, :, :: op.stride[0], :: op.stride[1], :: op.dilation[0], :: op.dilation[1]]
    groups = zip(np.split(windows, op.groups, 1), np.split(op.weights, op.groups), strict=True)
    y = np.concatenate([np.tensordot(w, k, ((1, 4, 5), (1, 2, 3))) for w, k in groups], -1)
    y = (y * (1 if op.scale is None else op.scale) + op.bias).transpose(0, 3, 1, 2)
    y = activate(op.final_activation, activate(op.activation, y) + residual)
    return compute(op.pool, y) if op.pool else y


@compute.register
def _(op: Pool, x):
    y = np.zeros(op.shape(x.shape), np.float32)
    for row, column in np.ndindex(y.shape[2:]):
        top, left = row * op.stride[0] - op.pads[0], column * op.stride[1] - op.pads[1]
        bottom = min(top + op.kernel[0], x.shape[2] + op.pads[2])
        right = min(left + op.kernel[1], x.shape[3] + op.pads[3])
        window = x[:, :, max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
        if op.mode == "max":
            y[:, :, row, column] = window.max((2, 3), initial=np.finfo(np.float32).min)
        else:
            cells = (bottom - top) * (right - left) if op.count_pads else window[0, 0].size
            y[:, :, row, column] = window.sum((2, 3)) / max(cells, 1)
    return y


@compute.register
def _(op: GlobalPool, x):
    return (np.max if op.mode == "max" else np.mean)(x, (2, 3), keepdims=True)


@compute.register
def _(op: Upsample, x):
    return x.repeat(op.factor[0], 2).repeat(op.factor[1], 3)


@compute.register
def _(op: Interleave, first, second):
    return np.stack([first, second], 2).reshape(op.shape(first.shape, second.shape))


@compute.register
def _(op: Reorg, x):
    (n, c, h, w), s = x.shape, op.stride
    view = (n, c, h // s, s, w // s, s) if op.space_to_depth else (n, c // s**2, h, s, w, s)
    return x.reshape(view).transpose(0, 3, 5, 1, 2, 4).reshape(n, c * s * s, h // s, w // s)


@compute.register
def _(op: Constant):
    return op.value


@compute.register
def _(op: Concat, *parts):
    return np.concatenate(parts, op.axis)


@compute.register
def _(op: Slice, x):
    return x.take(np.arange(x.shape[op.axis])[op.start : op.stop : op.step], op.axis)


@compute.register
def _(op: Transpose, x):
    return x.transpose(op.order)


@compute.register
def _(op: Reshape, x):
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(op.sizes)])


@compute.register
def _(op: Identity, x):
    return x
