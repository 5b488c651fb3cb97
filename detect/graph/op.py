"""What every op has in common."""

from dataclasses import dataclass
from typing import ClassVar

from detect.errors import ModelError

Shape = tuple[int, ...]
Pair = tuple[int, int]
"""(height, width)."""


@dataclass(frozen=True, eq=False)
class Op:
    """One step of a network, with one output. Shapes are NCHW; layout is the engine's business."""

    shape_only_inputs: ClassVar[tuple[int, ...]] = ()
    """Positions of inputs whose size matters and whose values are never read."""

    @property
    def kind(self) -> str:
        """The op's name in timing tables."""
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in type(self).__name__)[1:]

    def shape(self, *inputs: Shape) -> Shape:
        """The output's shape. Kernels trust it, so it refuses whatever they could not run safely."""
        raise NotImplementedError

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
