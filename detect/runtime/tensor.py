"""A tensor on the device: a buffer, an offset, strides and a type. See also kernels/tensor.h."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import pyopencl as cl

from detect.graph.graph import MAX_RANK
from detect.graph.op import Shape, with_axis

CHANNELS_LAST = (0, 2, 3, 1)
_DESCRIPTOR = struct.Struct(f"{2 + 2 * MAX_RANK}i")


@dataclass(eq=False)
class Storage:
    """Room on the device. It gets its buffer once the whole plan is known."""

    size: int
    """Bytes."""
    allocation: cl.Buffer | None = None
    shared: bool = True
    """Whether its buffer may serve other tensors before and after its own use."""
    borrowed: bool = False
    """The caller's own memory, which has no slack at its end."""

    @property
    def buffer(self) -> cl.Buffer:
        assert self.allocation is not None
        return self.allocation


@dataclass(frozen=True)
class Tensor:
    storage: Storage
    shape: Shape
    strides: tuple[int, ...]
    """In values, as is the offset."""
    offset: int = 0
    half: bool = False

    @classmethod
    def new(
        cls, shape: Shape, order: Sequence[int] | None = None, *, half: bool = False, gap: int = 0
    ) -> "Tensor":
        """`order` lists the axes from outermost to innermost; `gap` values follow each innermost run."""
        strides = [0] * len(shape)
        step = 1
        for position, axis in enumerate(reversed(order or range(len(shape)))):
            strides[axis] = step
            step = step * shape[axis] + (gap if position == 0 else 0)
        return cls(Storage(step * (2 if half else 4)), shape, tuple(strides), half=half)

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def pixels(self) -> int:
        """Of a feature map, over the whole batch."""
        return self.count // self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.count * (2 if self.half else 4)

    @property
    def order(self) -> tuple[int, ...]:
        """Its axes from outermost to innermost."""
        return tuple(
            sorted(range(len(self.shape)), key=lambda axis: (-self.strides[axis], self.shape[axis] == 1))
        )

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

    def sliced(self, axis: int, indices: range) -> "Tensor":
        stride = self.strides[axis]
        return replace(
            self,
            shape=with_axis(self.shape, axis, len(indices)),
            strides=with_axis(self.strides, axis, stride * indices.step if len(indices) > 1 else stride),
            offset=self.offset + stride * indices.start,
        )

    def transposed(self, order: Sequence[int]) -> "Tensor":
        return replace(
            self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order)
        )

    def broadcast(self, shape: Shape) -> "Tensor":
        strides = (stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + tuple(strides))

    def reshaped(self, shape: Shape) -> "Tensor | None":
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
        return _DESCRIPTOR.pack(
            self.offset, self.half, *self.shape, *[1] * spare, *self.strides, *[0] * spare
        )
