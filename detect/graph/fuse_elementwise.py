"""Passes that turn arithmetic, as exporters spell it out, into the ops that convolutions absorb."""

from collections import Counter
from dataclasses import replace
from math import isclose, sqrt

import numpy as np

from detect.graph.editor import Foreign, GraphEditor, Symbol
from detect.graph.elementwise import Activate, Activation, Affine, Binary
from detect.graph.movement import Constant
from detect.graph.spatial import Conv

type Pattern = str | float | tuple[Pattern, ...]
"""X, a number, or an op's kind and the patterns of its operands."""

X = "x"
HARD_SWISH = Activation("hard_swish", 1 / 6)
_RELU6 = ("clip", ("add", X, 3), 0, 6)


def _halved_products(gate: Pattern) -> list[Pattern]:
    return [("mul", ("mul", X, gate), 0.5), ("mul", ("mul", X, 0.5), gate), ("mul", X, ("mul", gate, 0.5))]


SPELLINGS: list[tuple[Activation, Pattern]] = [
    (Activation("silu"), ("mul", X, ("sigmoid", X))),
    (Activation("mish"), ("mul", X, ("tanh", ("Softplus", X)))),
    (HARD_SWISH, ("mul", X, ("hard_sigmoid", X, 1 / 6))),
    (HARD_SWISH, ("mul", X, ("div", _RELU6, 6))),
    (HARD_SWISH, ("mul", X, ("mul", _RELU6, 1 / 6))),
    (HARD_SWISH, ("div", ("mul", X, _RELU6), 6)),
    (HARD_SWISH, ("mul", ("mul", X, _RELU6), 1 / 6)),
    *(
        (Activation("gelu"), spelled)
        for spelled in _halved_products(("add", ("Erf", ("div", X, sqrt(2))), 1))
    ),
    *(
        (Activation("gelu"), spelled)
        for spelled in _halved_products(("add", ("Erf", ("mul", X, sqrt(0.5))), 1))
    ),
]


def fuse_activations(editor: GraphEditor) -> None:
    for tensor in editor.symbols():
        for activation, pattern in SPELLINGS if isinstance(tensor.op, Binary) else ():
            match list(bindings(pattern, tensor) or ()):
                case [x] if x.shape == tensor.shape:
                    editor.replace(tensor, Activate(activation), x)


def fuse_affines(editor: GraphEditor) -> None:
    """After a convolution or its ReLU, arithmetic per channel becomes an Affine. A missing bias becomes its own."""
    readers = Counter(source for tensor in editor.symbols() for source in tensor.inputs)
    for tensor in editor.symbols():
        match tensor:
            case Symbol(
                Binary("add" | "sub" | "mul" | "div" as function),
                [Symbol(Conv() | Affine() | Activate(Activation("relu"))) as x, Symbol(Constant(value))],
            ) if x.ndim == 4 and (1,) * (4 - value.ndim) + value.shape in (
                (1, 1, 1, 1),
                (1, x.shape[1], 1, 1),
            ):
                ones = np.ones(x.shape[1], np.float32)
                values = ones * value.ravel()
                with np.errstate(all="ignore"):
                    scale = {"mul": values, "div": 1 / values}.get(function, ones)
                shift = {"add": values, "sub": -values}.get(function, 0 * ones)
                if isinstance(x.op, Conv) and function == "add" and readers[x] == 1 and not x.op.bias.any():
                    editor.replace(tensor, replace(x.op, bias=shift), *x.inputs)
                else:
                    editor.replace(tensor, Affine(scale, shift), x)


def scalar_of(tensor: Symbol) -> float | None:
    op = tensor.op
    return op.value.item() if isinstance(op, Constant) and op.value.size == 1 else None


def unscaled(tensor: Symbol) -> tuple[Symbol, float]:
    """The tensor before any multiplication or division by a number, and the factor."""
    match tensor:
        case Symbol(Binary("mul" | "div" as function), [source, other]) if source.shape == tensor.shape:
            if number := scalar_of(other):
                return source, number if function == "mul" else 1 / number
    return tensor, 1.0


def bindings(pattern: Pattern, operand: Symbol | float) -> set[Symbol] | None:
    """The one tensor that X stands for, if the pattern has an X; None if the operand does not fit."""
    if isinstance(pattern, int | float):
        number = scalar_of(operand) if isinstance(operand, Symbol) else operand
        # The tolerance is for numbers that were stored as float16.
        return set() if number is not None and isclose(number, pattern, rel_tol=3e-4) else None
    if not isinstance(operand, Symbol):
        return None
    if isinstance(pattern, str):
        return {operand}
    kind, operands = _kind_and_operands(operand)
    if kind != pattern[0] or len(operands) != len(pattern) - 1:
        return None
    for order in [operands, operands[::-1]] if kind in ("add", "mul") else [operands]:
        parts = list(map(bindings, pattern[1:], order))
        found = {tensor for part in parts for tensor in part or ()}
        if None not in parts and len(found) <= 1:
            return found
    return None


def _kind_and_operands(tensor: Symbol) -> tuple[str, tuple[Symbol | float, ...]]:
    match op := tensor.op:
        case Activate(Activation("clip", low=low, high=high)):
            return "clip", (*tensor.inputs, low, high)
        case Activate(Activation("hard_sigmoid", slope)):
            return "hard_sigmoid", (*tensor.inputs, slope)
        case Foreign(name):
            return name, tensor.inputs
    return op.kind if op else "", tensor.inputs
