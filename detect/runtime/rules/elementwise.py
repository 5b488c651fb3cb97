"""Copies, activations, binary functions and softmax."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import get_args

from detect.graph.elementwise import LINEAR, Activate, Activation, Binary, Function, Softmax
from detect.graph.op import ceil_div
from detect.runtime.step import Copy, Step, rule
from detect.runtime.structs import activation_struct
from detect.runtime.tensor import Tensor

_SPAN = 2048  # values that one item of the outer loop takes
_TRANSPOSED_SPAN = 32  # lines of the source that are read side by side


@rule(Copy, "like_input")
def copy(op: Copy, step: Step, y: Tensor, x: Tensor) -> None:
    target, source = innermost_first([y, x])
    width = step.traits.width
    adjacent = source.strides.index(1) if 1 in source.strides else 0
    if not adjacent or target.strides[0] != 1 or min(target.shape[0], target.shape[adjacent]) < width:
        _elementwise(step, y, x, x, 0, LINEAR)
        return
    order = [0, adjacent, *(axis for axis in range(1, len(target.shape)) if axis != adjacent)]
    target, source = target.transposed(order), source.transposed(order)
    span = min(target.shape[0], _TRANSPOSED_SPAN)
    strips = ceil_div(target.shape[0], span) * ceil_div(target.shape[1], width) * prod(target.shape[2:])
    grid = step.vector_grid(strips, span)
    step.launch("transposed_copy", grid, target, source, span, strips, step.resources.overflow)


@rule(Activate, "like_input")
def activate(op: Activate, step: Step, y: Tensor, x: Tensor) -> None:
    _elementwise(step, y, x, x, 0, op.activation)


@rule(Binary, "like_input")
def binary(op: Binary, step: Step, y: Tensor, left: Tensor, right: Tensor) -> None:
    _elementwise(step, y, left, right, 1 + get_args(Function).index(op.function), op.activation)


@rule(Softmax, "like_input")
def softmax(op: Softmax, step: Step, y: Tensor, x: Tensor) -> None:
    axis = op.axis % len(x.shape)
    order = [axis, *(other for other in reversed(y.order) if other != axis)]
    lines = y.count // y.shape[axis]
    step.launch("softmax", step.grid(lines), y.transposed(order), step.owned(x).transposed(order), lines)


def _elementwise(
    step: Step, y: Tensor, left: Tensor, right: Tensor, function: int, activation: Activation
) -> None:
    y, left, right = innermost_first([y, left.broadcast(y.shape), right.broadcast(y.shape)])
    line = y.shape[0]
    span = min(line, _SPAN)
    spans = y.count // line * ceil_div(line, span)
    arguments = function, activation_struct(activation), span, spans, step.resources.overflow
    step.launch("elementwise", step.vector_grid(spans, span), y, left, right, *arguments)


def innermost_first(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one shape, with axes in the first one's order from the inside out, and merged where all allow."""
    sizes: list[int] = []
    strides: list[list[int]] = []
    for axis in reversed(tensors[0].order):
        size, steps = tensors[0].shape[axis], [tensor.strides[axis] for tensor in tensors]
        if sizes and steps == [stride * sizes[-1] for stride in strides[-1]]:
            sizes[-1] *= size
        elif size > 1:
            sizes.append(size)
            strides.append(steps)
    return [
        replace(tensor, shape=tuple(sizes) or (1,), strides=tuple(steps[i] for steps in strides) or (1,))
        for i, tensor in enumerate(tensors)
    ]
