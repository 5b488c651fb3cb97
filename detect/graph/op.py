"""What every op has in common."""

from dataclasses import dataclass
from typing import ClassVar, Literal, dataclass_transform

from detect.arrays import Floats
from detect.errors import ModelError

type Shape = tuple[int, ...]
type Pair = tuple[int, int]
"""(height, width)."""
type DType = Literal["float32", "float16", "int32"]
type Precision = Literal["full", "half", "as_output", "either"]
"""What an op asks of an input under --half: float32, which wins; float16; what its output is; or nothing."""


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """One step of a network, as a frozen dataclass. Shapes are NCHW; layout is the compiler's business."""

    shape_only_inputs: ClassVar[tuple[int, ...]] = ()
    """Positions of inputs whose size matters and whose values are never read."""
    extra_outputs: ClassVar[tuple[str, ...]] = ()
    """The outputs after the first. The tensor `count` of a node `nms` is called `nms:count`."""
    precisions: ClassVar[tuple[Precision, ...]] = ("full",)
    """For each input; the last stands for the rest."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False)

    @property
    def kind(self) -> str:
        """The op's name in timing tables."""
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    def shape(self, *inputs: Shape) -> Shape:
        """The first output's shape. Kernels trust it, so it refuses whatever they could not run safely."""
        return inputs[0]

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        """Of every output."""
        return (self.shape(*inputs),)

    def dtype(self, *inputs: DType) -> DType:
        """Of its outputs. In a graph floats are float32; the compiler may store them as float16."""
        require("int32" not in inputs, "needs floats, but gets integers")
        return "float32"

    def flops(self, *inputs: Shape) -> int:
        """Arithmetic done, for ops that it bounds; 0 for those bound by memory."""
        return 0


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def show(shape: Shape) -> str:
    return "×".join(map(str, shape))


def feature_map(shape: Shape) -> tuple[int, int, int, int]:
    require(len(shape) == 4, f"needs a batch×channels×height×width input, but gets {show(shape)}")
    batch, channels, height, width = shape
    return batch, channels, height, width


def per_channel(source: Shape, *weights: Floats) -> Shape:
    """The shape of a feature map that has a value in each of `weights` for every channel."""
    channels = feature_map(source)[1]
    fits = all(array.shape == (channels,) for array in weights)
    require(fits, f"has weights for {weights[0].size} channels, but its input has {channels}")
    return source


def axis_of(shape: Shape, axis: int) -> int:
    """Count a possibly negative axis from the front."""
    require(-len(shape) <= axis < len(shape), f"has axis {axis}, but its input is {show(shape)}")
    return axis % len(shape)


def with_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def ceil_div(amount: int, step: int) -> int:
    return -(-amount // step)


def round_up(amount: int, step: int) -> int:
    return ceil_div(amount, step) * step
