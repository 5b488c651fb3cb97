"""Ops that treat each value, or each run along one axis, on its own."""

from dataclasses import dataclass
from itertools import zip_longest
from math import inf
from typing import Literal

from detect.arrays import Floats
from detect.graph.op import Op, Shape, axis_of, per_channel, require, show

ActivationName = Literal[
    "linear",
    "relu",
    "leaky",
    "clip",
    "sigmoid",
    "silu",
    "mish",
    "tanh",
    "exp",
    "hard_sigmoid",
    "hard_swish",
    "gelu",
    "gelu_tanh",
]


@dataclass(frozen=True)
class Activation:
    """A function of one value. `hard_sigmoid` is slope·x + 0.5 clamped to [0, 1]; `hard_swish` is x times that."""

    name: ActivationName
    slope: float = 1.0
    low: float = -inf
    high: float = inf

    @property
    def is_piecewise_linear(self) -> bool:
        """Whether it multiplies negative values by `slope`, and then clamps to [low, high]."""
        return self.name in ("linear", "relu", "leaky", "clip")


LINEAR = Activation("linear")
RELU = Activation("relu", low=0.0)


class Activate(Op):
    precisions = ("as_output",)

    activation: Activation

    @property
    def kind(self) -> str:
        return self.activation.name


class Affine(Op):
    """x·scale + shift per channel of a feature map: what batch norm comes to at inference."""

    precisions = ("as_output",)

    scale: Floats
    shift: Floats

    def shape(self, *inputs: Shape) -> Shape:
        return per_channel(inputs[0], self.scale, self.shift)


Function = Literal["add", "sub", "mul", "div", "max", "min", "pow"]


class Binary(Op):
    """A function of two tensors, broadcast as in NumPy."""

    precisions = ("as_output",)

    function: Function
    activation: Activation = LINEAR

    @property
    def kind(self) -> str:
        return self.function

    def shape(self, *inputs: Shape) -> Shape:
        left, right = inputs
        pairs = list(zip_longest(left[::-1], right[::-1], fillvalue=1))
        require(
            all(a == b or 1 in (a, b) for a, b in pairs), f"cannot combine {show(left)} with {show(right)}"
        )
        return tuple(max(pair) for pair in reversed(pairs))


UnaryFunction = Literal["log", "sin", "cos"]


class Unary(Op):
    """What positions are encoded with. These never follow a convolution, so they are no activations."""

    function: UnaryFunction

    @property
    def kind(self) -> str:
        return self.function


class Softmax(Op):
    precisions = ("as_output",)

    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        axis_of(inputs[0], self.axis)
        return inputs[0]
