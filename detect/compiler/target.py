"""What a graph is compiled for, and the constants that all of its plans share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from detect.arrays import Array
from detect.compiler.tensor import Storage, Tensor
from detect.graph.op import DType, Shape


@dataclass(frozen=True)
class Traits:
    """All that the compiler knows about a device. Tests replace fields, to stand in for other devices."""

    is_cpu: bool
    """Work-groups of one item with long loops, in place of many light items."""
    width: int
    """Floats in a kernel's `vec`."""
    compute_units: int
    max_group: int
    local_memory: int
    memory: int
    max_buffer: int
    nvidia_capability: tuple[int, int] | None = None


class Packer(NamedTuple):
    """How to make a constant: `fill`, if any, is called on an array of zeros."""

    shape: Shape
    dtype: DType
    fill: Callable[[Array], object] | None


@dataclass
class Target:
    traits: Traits
    half: bool = False
    """Whether weights, and the feature maps that their readers allow, are float16."""
    tensor_cores: bool = False
    group_limits: dict[str, int] = field(default_factory=dict)
    """By node: the work-group size that the driver grants its kernels, where that is below the device's."""
    packers: dict[Storage, Packer] = field(default_factory=dict)
    _constants: dict[Hashable, Tensor] = field(default_factory=dict)

    @property
    def float_type(self) -> DType:
        return "float16" if self.half else "float32"

    def traits_for(self, node: str) -> Traits:
        limit = self.group_limits.get(node)
        return replace(self.traits, max_group=limit) if limit else self.traits

    def constant(self, key: Hashable, packer: Packer) -> Tensor:
        if key not in self._constants:
            tensor = self._constants[key] = Tensor.new(packer.shape, dtype=packer.dtype)
            tensor.storage.kind = "constant"
            self.packers[tensor.storage] = packer
        return self._constants[key]

    @cached_property
    def overflow(self) -> Storage:
        """One int, which kernels set when a value is too large for float16."""
        return self.constant("overflow", Packer((1,), "int32", None)).storage
