"""What a launch rule is given: the means to emit one node's launches."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from detect.arrays import Array
from detect.compiler.structs import FUNCTIONS, activation_struct
from detect.compiler.target import Packer, Target
from detect.compiler.tensor import CHANNELS_LAST, Storage, Tensor, innermost_first
from detect.graph.elementwise import LINEAR, Activation, Function
from detect.graph.op import DType, Shape, ceil_div

type Argument = Tensor | Storage | int | float | bytes | None
"""A Tensor fills a kernel's `TENSOR(name)`, a Storage or None a plain pointer, and bytes a struct."""

_SPAN = 2048  # values that one item of an elementwise kernel's outer loop takes
_TRANSPOSED_SPAN = 32  # lines of the source that are read side by side
_CPU_GROUPS_PER_CORE = 8
_GPU_GROUP = 128
MAX_GROUPS = 65535  # per axis, on the strictest drivers


class Grid(NamedTuple):
    items: tuple[int, ...]
    group: tuple[int, ...]


class Program(NamedTuple):
    """Which build a kernel comes from. The default is the one that most kernels share."""

    file: str | None = None
    defines: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, file: str, **options: int) -> "Program":
        return cls(file, tuple((name.upper(), value) for name, value in options.items()))


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: Grid
    arguments: tuple[Storage | bytes | None, ...]
    """One for each of the kernel's parameters."""
    program: Program

    @property
    def storages(self) -> list[Storage]:
        return [argument for argument in self.arguments if isinstance(argument, Storage)]


class Rule(NamedTuple):
    """How an op is run: `emit(op, emitter, *outputs, *inputs)`. Inputs come with any strides and float type."""

    emit: Callable[..., None]
    layout: Literal["channels_last", "like_input", "rows"]
    """What its kernel needs of an output: adjacent channels; nothing; an adjacent last axis."""


class Emitter:
    """Collects the launches of the node called `name`."""

    def __init__(self, name: str, target: Target) -> None:
        self.name, self.target = name, target
        self.traits = target.traits_for(name)
        self.launches: list[Launch] = []
        self.thresholds: Storage | None = None

    def part(self, name: Hashable) -> "Emitter":
        """One that adds to these launches, and has constants of its own."""
        part = Emitter(f"{self.name}[{name}]", self.target)
        part.launches, part.traits = self.launches, self.traits
        return part

    def launch(self, kernel: str, grid: Grid, *arguments: Argument, program: Program | None = None) -> None:
        values: list[Storage | bytes | None] = []
        for argument in arguments:
            if isinstance(argument, Tensor):
                values += argument.storage, argument.descriptor()
            elif isinstance(argument, int | float):
                values.append((np.float32 if isinstance(argument, float) else np.int32)(argument).tobytes())
            else:
                values.append(argument)
        self.launches.append(Launch(kernel, grid, tuple(values), program or Program()))

    def grid(self, outer: int, inner: int = 1) -> Grid:
        """For a kernel that loops `FOR_OUTER(i, outer)` and, within it, over `inner` lanes with FOR_INNER."""
        if self.traits.is_cpu:
            return Grid((1, min(outer, self.traits.compute_units * _CPU_GROUPS_PER_CORE)), (1, 1))
        size = self.group_size(_GPU_GROUP)
        lanes = min(1 << (inner - 1).bit_length(), size)
        rows = size // lanes
        groups = min(ceil_div(inner, lanes), MAX_GROUPS), min(ceil_div(outer, rows), MAX_GROUPS)
        return Grid((groups[0] * lanes, groups[1] * rows), (lanes, rows))

    def vector_grid(self, outer: int, length: int) -> Grid:
        """The same, for `FOR_VECTORS(c, length)`."""
        return self.grid(outer, ceil_div(length, self.traits.width))

    def group_size(self, wanted: int) -> int:
        """The largest power of two, up to `wanted`, that a work-group can hold; 1 on a CPU."""
        most = 1 if self.traits.is_cpu else min(wanted, self.traits.max_group)
        return 1 << (most.bit_length() - 1)

    def constant(
        self,
        name: Hashable,
        shape: Shape,
        fill: Callable[[Array], object] | None = None,
        dtype: DType = "float32",
    ) -> Tensor:
        """Values that all plans share. `fill` is called once per name, on an array of zeros."""
        return self.target.constant((self.name, name, shape, dtype), Packer(shape, dtype, fill))

    def table(
        self, name: Hashable, values: Array | Sequence[Any] | bytes, dtype: DType = "float32"
    ) -> Tensor:
        """A constant with these values, or these structs."""
        array = np.frombuffer(values, dtype) if isinstance(values, bytes) else np.asarray(values)
        return self.constant(name, array.shape, lambda zeros: np.copyto(zeros, array, "unsafe"), dtype)

    def adjustable(self, thresholds: bytes) -> Storage:
        """A Thresholds struct, which a run may replace with its own."""
        self.thresholds = self.table("thresholds", thresholds, "int32").storage
        return self.thresholds

    def scratch(self, *shape: int) -> Tensor:
        """Room for 32-bit values, with no set content, for this node's launches alone."""
        return Tensor.new(shape)

    def feature_map(self, shape: Shape, dtype: DType = "float32") -> Tensor:
        """A new channels-last tensor."""
        if self.traits.is_cpu:
            # Pixels a multiple of 1 KiB apart would compete for the same few lines of the first cache.
            gap = 16 if shape[1] % 256 == 0 and shape[2] * shape[3] > 1 else 0
        else:
            gap = -shape[1] % (4 if shape[1] <= 4 else 8)  # each pixel starts on a vector's boundary
        return Tensor.new(shape, CHANNELS_LAST, dtype, gap)

    def channels_last(self, x: Tensor, dtype: DType | None = None, alignment: int = 4) -> Tensor:
        """The map itself, or a copy, with adjacent channels, slack at the end and, on a GPU, aligned pixels."""
        is_aligned = self.traits.is_cpu or x.has_aligned_pixels(alignment)
        if x.is_innermost(1) and is_aligned and dtype in (None, x.dtype) and x.storage.has_slack:
            return x
        return self.copy(x, self.feature_map(x.shape, dtype or x.dtype))

    def with_slack(self, x: Tensor) -> Tensor:
        """The tensor itself, or a copy, with slack at the end."""
        return x if x.storage.has_slack else self.copy(x, Tensor.new(x.shape, dtype=x.dtype))

    def contiguous(self, x: Tensor) -> Tensor:
        """The tensor itself, or a copy, in C order with no gaps."""
        return x if x.is_contiguous else self.copy(x, Tensor.new(x.shape, dtype=x.dtype))

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        """The same values in another layout or float type."""
        y, x = innermost_first([target, source])
        width = self.traits.width
        adjacent = x.strides.index(1) if 1 in x.strides else 0
        if source.dtype == "int32":
            lines = y.count // y.shape[0]
            self.launch("copy_integers", self.grid(lines, y.shape[0]), y, x, lines)
        elif adjacent and y.strides[0] == 1 and min(y.shape[0], y.shape[adjacent]) >= width:
            order = [0, adjacent, *(axis for axis in range(1, len(y.shape)) if axis != adjacent)]
            y, x = y.transposed(order), x.transposed(order)
            span = min(y.shape[0], _TRANSPOSED_SPAN)
            strips = ceil_div(y.shape[0], span) * ceil_div(y.shape[1], width) * prod(y.shape[2:])
            grid = self.vector_grid(strips, span)
            self.launch("transposed_copy", grid, y, x, span, strips, self.target.overflow)
        else:
            self.elementwise(target, source, source)
        return target

    def elementwise(
        self,
        y: Tensor,
        left: Tensor,
        right: Tensor,
        function: Function | None = None,
        activation: Activation = LINEAR,
    ) -> None:
        """Without a function, `right` is not read."""
        y, left, right = innermost_first([y, left.broadcast(y.shape), right.broadcast(y.shape)])
        line = y.shape[0]
        span = min(line, _SPAN)
        spans = y.count // line * ceil_div(line, span)
        arguments = FUNCTIONS[function] if function else -1, activation_struct(activation), span, spans
        grid = self.vector_grid(spans, span)
        self.launch("elementwise", grid, y, left, right, *arguments, self.target.overflow)
