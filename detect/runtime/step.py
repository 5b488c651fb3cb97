"""What a launch rule is given, and how it is registered."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from detect.arrays import Array
from detect.graph.graph import Node
from detect.graph.op import Op, Shape, ceil_div
from detect.runtime.device import Program
from detect.runtime.resources import Resources
from detect.runtime.structs import pack
from detect.runtime.tensor import CHANNELS_LAST, Storage, Tensor

Argument = Tensor | Storage | int | float | bytes | None
"""A Tensor fills a kernel's `TENSOR(name)`, a Storage or None a plain pointer, and bytes a struct."""

Layout = Literal["channels_last", "like_input", "rows", "contiguous"]
"""What a kernel needs of its output: adjacent channels; nothing; an adjacent last axis; C order with no gaps."""

_CPU_GROUPS_PER_CORE = 8
_GPU_GROUP = 128
_MAX_GROUPS = 65535  # per axis, on the strictest drivers


class Grid(NamedTuple):
    items: tuple[int, ...]
    group: tuple[int, ...]


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: Grid
    arguments: tuple[Argument, ...]
    program: Program

    @property
    def values(self) -> list[Storage | bytes | None]:
        """One for each of the kernel's parameters."""
        values: list[Storage | bytes | None] = []
        for argument in self.arguments:
            if isinstance(argument, Tensor):
                values += argument.storage, argument.descriptor()
            else:
                values.append(pack(argument) if isinstance(argument, int | float) else argument)
        return values

    @property
    def storages(self) -> list[Storage]:
        held = (a.storage if isinstance(a, Tensor) else a for a in self.arguments)
        return [storage for storage in held if isinstance(storage, Storage)]


class Step:
    """Collects the launches of one node."""

    def __init__(self, node: Node, resources: Resources) -> None:
        self.node = node
        self.resources = resources
        self.traits = resources.device.traits
        self.launches: list[Launch] = []

    def part(self, name: Hashable) -> "Step":
        """A step that adds to this one's launches, and has constants of its own."""
        part = Step(replace(self.node, name=f"{self.node.name}[{name}]"), self.resources)
        part.launches = self.launches
        return part

    def launch(self, kernel: str, grid: Grid, *arguments: Argument, program: Program | None = None) -> None:
        self.launches.append(Launch(kernel, grid, arguments, program or Program()))

    def grid(self, outer: int, inner: int = 1) -> Grid:
        """For a kernel that loops `FOR_OUTER(i, outer)` and, within it, over `inner` lanes with FOR_INNER."""
        if self.traits.is_cpu:
            return Grid((1, min(outer, self.traits.compute_units * _CPU_GROUPS_PER_CORE)), (1, 1))
        size = self.group_size(_GPU_GROUP)
        lanes = min(1 << (inner - 1).bit_length(), size)
        rows = size // lanes
        groups = min(ceil_div(inner, lanes), _MAX_GROUPS), min(ceil_div(outer, rows), _MAX_GROUPS)
        return Grid((groups[0] * lanes, groups[1] * rows), (lanes, rows))

    def vector_grid(self, outer: int, length: int) -> Grid:
        """The same, for `FOR_VECTORS(c, length)`."""
        return self.grid(outer, ceil_div(length, self.traits.width))

    def group_size(self, wanted: int) -> int:
        """The largest power of two, up to `wanted`, that a work-group can hold; 1 on a CPU."""
        return 1 if self.traits.is_cpu else 1 << min(wanted, self.traits.max_group).bit_length() - 1

    def constant(
        self,
        name: Hashable,
        shape: Shape,
        fill: Callable[[Array], object],
        dtype: type[np.generic] = np.float32,
    ) -> Tensor:
        """Values that all plans share. `fill` is called once per name, on an array of zeros."""
        return self.resources.constant((self.node.name, name, shape, np.dtype(dtype)), shape, dtype, fill)

    def table(
        self, name: Hashable, values: Array | Sequence[Any], dtype: type[np.generic] = np.float32
    ) -> Tensor:
        """A constant with these values."""
        array = np.asarray(values)
        return self.constant(name, array.shape, lambda zeros: np.copyto(zeros, array, "unsafe"), dtype)

    def scratch(self, *shape: int) -> Tensor:
        """Room for 32-bit values, with no set content, for this node's launches alone."""
        return Tensor.new(shape)

    def feature_map(self, shape: Shape, *, half: bool = False) -> Tensor:
        """A new channels-last tensor."""
        if self.traits.is_cpu:
            # Pixels a multiple of 1 KiB apart would compete for the same few lines of the first cache.
            gap = 16 if shape[1] % 256 == 0 and shape[2] * shape[3] > 1 else 0
        else:
            gap = -shape[1] % (4 if shape[1] <= 4 else 8)  # each pixel starts on a vector's boundary
        return Tensor.new(shape, CHANNELS_LAST, half=half, gap=gap)

    def channels_last(self, x: Tensor, *, half: bool | None = None, alignment: int = 4) -> Tensor:
        """The map itself, or a copy, with adjacent channels, slack at the end and, on a GPU, aligned pixels."""
        half = x.half if half is None else half
        is_aligned = self.traits.is_cpu or x.has_aligned_pixels(alignment)
        if x.is_innermost(1) and is_aligned and x.half == half and not x.storage.borrowed:
            return x
        return self.copy(x, self.feature_map(x.shape, half=half))

    def owned(self, x: Tensor) -> Tensor:
        """The tensor itself, or a copy, with slack at the end."""
        return self.copy(x, Tensor.new(x.shape, half=x.half)) if x.storage.borrowed else x

    def contiguous(self, x: Tensor) -> Tensor:
        """The tensor itself, or a copy, in C order with no gaps."""
        return x if x.is_contiguous else self.copy(x, Tensor.new(x.shape, half=x.half))

    def copy(self, source: Tensor, target: Tensor) -> Tensor:
        RULES[Copy].launch(Copy(), self, target, source)
        return target


class Copy(Op):
    """The engine's own op: the same values in another layout or type."""


class Rule(NamedTuple):
    launch: Callable[..., None]
    layout: Layout


RULES: dict[type[Op], Rule] = {}
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., None])


def rule(op: type[Op], layout: Layout) -> Callable[[RuleFunction], RuleFunction]:
    """Register `function(op, step, output, *inputs)`. Inputs come with any strides, float32 or float16."""

    def register(function: RuleFunction) -> RuleFunction:
        RULES[op] = Rule(function, layout)
        return function

    return register
