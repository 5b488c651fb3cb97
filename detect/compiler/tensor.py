"""A tensor on the device: storage, an offset, strides and a type. See also kernels/common/tensor.h."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, Self

from detect.compiler.structs import TENSOR
from detect.graph.graph import MAX_RANK
from detect.graph.op import DType, Shape, with_axis

CHANNELS_LAST = (0, 2, 3, 1)
SLACK = 256
"""Bytes after each buffer's last value, so that a vector load may start at any value."""


@dataclass(eq=False)
class Storage:
    """Room on the device. The runtime gives it a buffer when it binds a plan."""

    size: int
    """Bytes."""
    kind: Literal["shared", "private", "constant", "argument"] = "shared"
    """A shared buffer serves other tensors before and after; an argument's is supplied with each run."""
    has_slack: bool = True
    """False for the caller's own memory."""


@dataclass(frozen=True)
class Tensor:
    storage: Storage
    shape: Shape
    strides: tuple[int, ...]
    """In values, as is the offset."""
    offset: int = 0
    dtype: DType = "float32"

    @classmethod
    def new(
        cls, shape: Shape, order: Sequence[int] | None = None, dtype: DType = "float32", gap: int = 0
    ) -> Self:
        """`order` lists the axes from outermost to innermost; `gap` values follow each innermost run."""
        strides = [0] * len(shape)
        step = 1
        for position, axis in enumerate(reversed(order or range(len(shape)))):
            strides[axis] = step
            step = step * shape[axis] + (gap if position == 0 else 0)
        return cls(Storage(step * (2 if dtype == "float16" else 4)), shape, tuple(strides), dtype=dtype)

    @property
    def half(self) -> bool:
        return self.dtype == "float16"

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def pixels(self) -> int:
        """Of a feature map, over the whole batch."""
        return self.count // self.shape[1]

    @property
    def itemsize(self) -> int:
        return 2 if self.half else 4

    @property
    def nbytes(self) -> int:
        return self.count * self.itemsize

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes from outermost to innermost."""
        axes = range(len(self.shape))
        return tuple(sorted(axes, key=lambda axis: (-self.strides[axis], self.shape[axis] == 1)))

    def is_innermost(self, axis: int) -> bool:
        """Whether values along the axis lie side by side."""
        return self.strides[axis] == 1 or self.shape[axis] == 1

    @property
    def is_contiguous(self) -> bool:
        flat = self.reshaped((self.count,))
        return flat is not None and flat.is_innermost(0)

    def has_aligned_pixels(self, values: int) -> bool:
        """Whether every pixel of a feature map starts at a multiple of `values`."""
        steps = (self.strides[axis] for axis in (0, 2, 3) if self.shape[axis] > 1)
        return all(step % values == 0 for step in (self.offset, *steps))

    def sliced(self, axis: int, indices: range) -> Self:
        stride = self.strides[axis]
        return replace(
            self,
            shape=with_axis(self.shape, axis, len(indices)),
            strides=with_axis(self.strides, axis, stride * indices.step if len(indices) > 1 else stride),
            offset=self.offset + stride * indices.start,
        )

    def transposed(self, order: Sequence[int]) -> Self:
        return replace(
            self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order)
        )

    def broadcast(self, shape: Shape) -> Self:
        strides = (stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(strides))

    def reshaped(self, shape: Shape) -> Self | None:
        """A view in another shape, or None if strides cannot express it."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if runs and runs[-1][1] == size * stride:
                size *= runs.pop()[0]
            runs.append((size, stride))
        strides = []
        left, step = 1, 1
        for size in reversed(shape):
            if size > 1 and left == 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def descriptor(self) -> bytes:
        """The kernels' `Tensor` struct."""
        spare = MAX_RANK - len(self.shape)
        size, stride = self.shape + (1,) * spare, self.strides + (0,) * spare
        return TENSOR(offset=self.offset, is_half=self.half, size=size, stride=stride)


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
