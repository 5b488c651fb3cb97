"""Finds the activations that exporters spell out in several nodes."""

from dataclasses import replace
from math import isclose
from typing import Any

from detect.formats.onnx.network import Network, Step

X = "x"
Pattern = Any
"""X, a number, or a tuple of an op and the patterns of its operands."""

GATE = ("Clip", ("Add", X, 3), 0, 6)
SPELLINGS: list[tuple[str, Pattern]] = [
    ("Swish", ("Mul", X, ("Sigmoid", X))),
    ("Mish", ("Mul", X, ("Tanh", ("Softplus", X)))),
    ("HardSwish", ("Mul", X, ("HardSigmoid", X, 1 / 6, 0.5))),
    ("HardSwish", ("Mul", X, ("Div", GATE, 6))),
    ("HardSwish", ("Mul", X, ("Mul", GATE, 1 / 6))),
    ("HardSwish", ("Div", ("Mul", X, GATE), 6)),
    ("HardSwish", ("Mul", ("Mul", X, GATE), 1 / 6)),
]


def _operands(step: Step) -> tuple[Any, ...]:
    if step.kind == "HardSigmoid":
        return *step.inputs, step.attributes.get("alpha", 0.2), step.attributes.get("beta", 0.5)
    if step.kind == "Clip" and step.attributes:
        return *step.inputs, step.attributes.get("min"), step.attributes.get("max")
    return step.inputs


def with_whole_activations(network: Network) -> Network:
    producers = network.producers()

    def match(pattern: Pattern, operand: Any, x: str | None) -> tuple[bool, str | None]:
        """Whether the operand fits, and the tensor that X stands for by then."""
        if pattern is X:
            return x in (None, operand), operand
        if not isinstance(pattern, tuple):
            if (
                isinstance(operand, str)
                and operand in network.constants
                and network.constants[operand].size == 1
            ):
                operand = network.constants[operand].item()
            return isinstance(operand, int | float) and isclose(operand, pattern, rel_tol=1e-6), x
        step = producers.get(operand)
        if step is None or step.kind != pattern[0] or len(operands := _operands(step)) != len(pattern) - 1:
            return False, x
        for order in (operands, operands[::-1])[: 2 if step.kind in ("Add", "Mul") else 1]:
            fits, found = True, x
            for part, value in zip(pattern[1:], order, strict=True):
                if fits:
                    fits, found = match(part, value, found)
            if fits:
                return True, found
        return False, x

    def whole(step: Step) -> Step:
        for kind, pattern in SPELLINGS:
            if step.kind == pattern[0] and len(step.outputs) == 1:
                fits, x = match(pattern, step.outputs[0], None)
                if fits and x:
                    return Step(kind, (x,), step.outputs, {})
        return step

    return replace(network, steps=tuple(map(whole, network.steps))).up_to(network.outputs)
