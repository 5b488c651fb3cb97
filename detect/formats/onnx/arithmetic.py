"""ONNX's activations, elementwise arithmetic, reductions and matrix products."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf, prod
from typing import Literal, get_args

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx.operators import Ints, operator
from detect.formats.onnx.values import Value, apply, computed, foldable, reshaped, transposed
from detect.graph.algebra import MatMul, Reduce, Reduction
from detect.graph.editor import Symbol
from detect.graph.elementwise import (
    RELU,
    Activate,
    Activation,
    Binary,
    Function,
    Softmax,
    Unary,
    UnaryFunction,
)
from detect.graph.op import axis_of, require, show
from detect.graph.spatial import Conv, GlobalPool

MAX_OPERANDS = 64

PLAIN_ACTIVATIONS = {
    "Abs": Activation("leaky", -1.0),
    "Exp": Activation("exp"),
    "HardSwish": Activation("hard_swish", 1 / 6),
    "Mish": Activation("mish"),
    "Relu": RELU,
    "Sigmoid": Activation("sigmoid"),
    "Tanh": Activation("tanh"),
}
AT_LOAD: dict[str, np.ufunc] = {
    **{kind: getattr(np, kind.lower()) for kind in ("Ceil", "Floor")},
    **{kind: getattr(np, kind.lower()) for kind in ("Equal", "Greater", "Less")},
    **{kind: getattr(np, f"logical_{kind.lower()}") for kind in ("And", "Not", "Or", "Xor")},
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Round": np.rint,
}
"""Exporters use these for shapes and grids alone, so they have no kernels."""


def scalar(number: float) -> Array:
    return np.array(number, np.float32)


def activate(activation: Activation, x: Value) -> Value:
    if isinstance(x, Symbol) or not activation.is_piecewise_linear:
        return computed(Activate(activation), x)
    sloped = x if activation.slope == 1 else np.where(x < 0, x * activation.slope, x)
    return np.asarray(np.clip(sloped, activation.low, activation.high), x.dtype)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activate(Activation("leaky", alpha), x)


@operator("Clip")
def clip(x: Value, min: float | None = None, max: float | None = None) -> Value:
    low, high = -inf if min is None else min, inf if max is None else max
    if (low, high) == (0, inf):
        return activate(RELU, x)
    return activate(Activation("clip", low=low if low < high else high, high=high), x)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if beta == 0.5:
        return activate(Activation("hard_sigmoid", alpha), x)
    return clip(combine("add", combine("mul", x, scalar(alpha)), scalar(beta)), 0, 1)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return activate(Activation("silu"), x)
    return combine("mul", x, activate(Activation("sigmoid"), combine("mul", x, scalar(alpha))))


@operator("PRelu")
def prelu(x: Value, slope: Array) -> Value:
    if slope.size == 1:
        return leaky_relu(x, alpha=float(slope.item()))
    return combine("add", activate(RELU, x), combine("mul", clip(x, max=0), slope))


def combine(function: Function, *values: Value) -> Value:
    require(len(values) <= MAX_OPERANDS, f"has {len(values)} inputs; the limit is {MAX_OPERANDS}")
    return reduce(partial(_binary, function), values)


def _binary(function: Function, left: Value, right: Value) -> Value:
    if function in ("add", "mul") and not isinstance(left, Symbol):
        left, right = right, left  # passes look for a constant on the right
    is_zero = function == "add" and isinstance(right, np.ndarray) and not right.any()
    if is_zero and isinstance(left, Symbol) and Binary(function).shape(left.shape, right.shape) == left.shape:
        return left  # such as a mask that hides nothing
    return apply(Binary(function), left, right)


@operator("Mean")
def mean(*values: Value) -> Value:
    return combine("div", combine("add", *values), scalar(len(values)))


@operator("Neg")
def negative(x: Value) -> Value:
    return combine("mul", x, scalar(-1)) if isinstance(x, Symbol) else np.asarray(-x)


@operator("Reciprocal")
def reciprocal(x: Value) -> Value:
    return combine("div", scalar(1), x)


@operator("Sqrt")
def square_root(x: Value) -> Value:
    return combine("pow", x, scalar(0.5))


@operator("Softmax")
def softmax(x: Value, *, axis: int | None = None, opset: int) -> Value:
    axis = axis_of(x.shape, (1 if opset < 13 else -1) if axis is None else axis)
    if opset >= 13 or prod(x.shape[axis + 1 :]) == 1:
        return computed(Softmax(axis), x)
    # Older opsets normalise over every axis from `axis` on.
    rows = reshaped(x, (*x.shape[:axis], prod(x.shape[axis:])))
    return reshaped(computed(Softmax(axis), rows), x.shape)


def reduce_axes(
    mode: Reduction, x: Value, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    if not axes and noop_with_empty_axes:
        return x
    chosen = sorted({axis_of(x.shape, axis) for axis in axes or range(x.ndim)})
    kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
    if isinstance(x, Symbol) and (x.ndim, chosen) == (4, [2, 3]) and mode in ("max", "mean"):
        x = computed(GlobalPool("max" if mode == "max" else "average"), x)
    else:
        for axis in chosen:
            x = apply(Reduce(mode, axis), x)
    return x if keepdims else reshaped(x, kept)


@operator("MatMul")
def matmul(left: Value, right: Value) -> Value:
    require(left.ndim and right.ndim, "cannot multiply scalars")
    if right.ndim == 1:
        product = matmul(left, reshaped(right, (*right.shape, 1)))
        return reshaped(product, product.shape[:-1])
    if left.ndim == 1:
        product = matmul(reshaped(left, (1, *left.shape)), right)
        return reshaped(product, (*product.shape[:-2], product.shape[-1]))
    if isinstance(right, Symbol) or right.ndim > 2:
        return computed(MatMul(), left, right)
    # Constant weights make it a 1×1 convolution, whose kernels are the fastest that we have.
    depth, width = right.shape
    require(left.shape[-1] == depth, f"cannot multiply {show(left.shape)} by {show(right.shape)}")
    cells = reshaped(left, (left.shape[0], 1, prod(left.shape[1:-1]), depth))
    layer = Conv(np.ascontiguousarray(right.T, np.float32)[..., None, None], np.zeros(width, np.float32))
    cells = transposed(computed(layer, transposed(cells, 0, 3, 1, 2)), 0, 2, 3, 1)
    return reshaped(cells, (*left.shape[:-1], width))


@operator("Gemm")
def gemm(
    left: Value,
    right: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Literal[0, 1] = 0,
    transB: Literal[0, 1] = 0,
) -> Value:
    def times(factor: float, x: Value) -> Value:
        return x if factor == 1 else combine("mul", x, scalar(factor))

    def swapped(x: Value, wanted: int) -> Value:
        last = x.ndim - 1
        return transposed(x, *range(last - 1), last, last - 1) if wanted and last > 0 else x

    product = matmul(swapped(left, transA), times(alpha, swapped(right, transB)))
    return product if addend is None or beta == 0 else combine("add", product, times(beta, addend))


@operator("Where")
def where(condition: Array, chosen: Value, other: Value) -> Value:
    if not isinstance(chosen, Symbol) and not isinstance(other, Symbol):
        return _at_load(np.where, condition, chosen, other)
    x, constant, keeps = (
        (chosen, other, condition != 0) if isinstance(chosen, Symbol) else (other, chosen, condition == 0)
    )
    if isinstance(constant, Symbol):
        raise ModelError("chooses between two computed tensors, which is not supported")
    if keeps.all() and np.broadcast_shapes(keeps.shape, constant.shape, x.shape) == x.shape:
        return x
    # Clamping to the constant from both sides works for infinities too, as multiplying by a mask would not.
    low, high = (_at_load(np.where, keeps, scalar(limit), constant) for limit in (-inf, inf))
    return combine("min", combine("max", x, low), high)


@operator("IsNaN")
def is_nan(x: Value) -> Value:
    """Attention asks it of its softmax, in case a mask hid every key. Photos have no such mask."""
    if not isinstance(x, Symbol):
        return np.asarray(np.isnan(x))
    require(isinstance(x.op, Softmax), "is only supported after a softmax")
    return np.broadcast_to(False, x.shape)


@operator("CumSum", at_load_only=True)
def cumulative_sum(x: Array, axis: int, *, exclusive: Literal[0] = 0, reverse: Literal[0] = 0) -> Value:
    return np.cumsum(x, axis, x.dtype)


@operator("Einsum", at_load_only=True)
def outer_product(left: Array, right: Array, *, equation: Literal["n,m->nm", "i,j->ij", "m,d->md"]) -> Value:
    return combine("mul", left[:, None], right)


@operator("Mod", at_load_only=True)
def remainder(x: Array, divisor: Array, *, fmod: int = 0) -> Value:
    return _at_load(np.fmod if fmod else np.mod, x, divisor)


def _unary(function: UnaryFunction, x: Value) -> Value:
    return apply(Unary(function), x)


def _at_load(function: Callable[..., Array], *arrays: Array) -> Value:
    foldable(np.broadcast_shapes(*(array.shape for array in arrays)))
    return np.asarray(function(*arrays))


for kind, activation in PLAIN_ACTIVATIONS.items():
    operator(kind)(partial(activate, activation))
for function in ("add", "sub", "mul", "div", "max", "min", "pow"):
    operator(function.title())(partial(combine, function))
for unary in get_args(UnaryFunction):
    operator(unary.title())(partial(_unary, unary))
operator("Sum")(partial(combine, "add"))
for mode in ("sum", "mean", "max", "min"):
    operator(f"Reduce{mode.title()}")(partial(reduce_axes, mode))
for kind, ufunc in AT_LOAD.items():
    operator(kind, at_load_only=True)(partial(_at_load, partial(ufunc, out=None)))
