"""A network: named tensors, each made by one op from earlier ones."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import prod

from detect.errors import ModelError
from detect.graph.op import DType, Op, Shape, require, show

MAX_RANK = 6
MAX_ELEMENTS = 1 << 30
"""Per tensor. Kernels index with 32 bits, and padding takes some of the range."""


@dataclass(frozen=True)
class Node:
    name: str
    """Also the name of its first output."""
    op: Op
    inputs: tuple[str, ...]
    fused: tuple[tuple[str, str], ...] = ()
    """The name and kind of each node that a pass merged into this one."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.name, *(f"{self.name}:{suffix}" for suffix in self.op.extra_outputs)

    @property
    def parts(self) -> tuple[tuple[str, str], ...]:
        return self.fused or ((self.name, self.op.kind),)

    @property
    def reads(self) -> tuple[str, ...]:
        """The inputs whose values it needs."""
        return tuple(name for i, name in enumerate(self.inputs) if i not in self.op.shape_only_inputs)


@dataclass
class Graph:
    """Nodes in an order that runs. `shapes` holds every tensor's shape for the inputs' shapes."""

    inputs: dict[str, Shape]
    outputs: tuple[str, ...] = ()
    nodes: list[Node] = field(default_factory=list, init=False)
    shapes: dict[str, Shape] = field(default_factory=dict, init=False)
    dtypes: dict[str, DType] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for name, shape in self.inputs.items():
            self._record(name, shape, "float32")

    def add(self, name: str, op: Op, *inputs: str) -> str:
        """Append a node and return its name. Raises ModelError, naming it, if it does not fit its inputs."""
        self._append(Node(name, op, inputs))
        return name

    def rebuilt(
        self,
        nodes: Iterable[Node] | None = None,
        *,
        inputs: Mapping[str, Shape] | None = None,
        outputs: Iterable[str] | None = None,
    ) -> "Graph":
        """A copy with other nodes, input shapes or outputs."""
        graph = Graph(dict(self.inputs if inputs is None else inputs), tuple(outputs or self.outputs))
        for node in self.nodes if nodes is None else nodes:
            graph._append(node)
        return graph

    def pruned(self, given: Collection[str] = ()) -> "Graph":
        """Only what the outputs need. The `given` tensors become inputs, cutting off what made them.

        So does a tensor that is needed for its shape alone; `read_inputs` leaves those out.
        """
        needed = set(self.outputs)
        nodes: list[Node] = []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs) and node.name not in given:
                nodes.append(node)
                needed.update(node.reads)
        made = {name for node in nodes for name in node.outputs}
        used = needed.union(*(node.inputs for node in nodes))
        inputs = {name: shape for name, shape in self.shapes.items() if name in used and name not in made}
        return self.rebuilt(reversed(nodes), inputs=inputs)

    def reader_counts(self) -> Counter[str]:
        """How often each tensor's values are used; being an output counts once."""
        return Counter([*self.outputs, *(name for node in self.nodes for name in node.reads)])

    def read_inputs(self) -> list[str]:
        """The inputs whose values are used."""
        readers = self.reader_counts()
        return [name for name in self.inputs if readers[name]]

    def _append(self, node: Node) -> None:
        try:
            for name in node.inputs:
                require(name in self.shapes, f"reads '{name}', which no earlier layer makes")
            shapes = node.op.shapes(*(self.shapes[name] for name in node.inputs))
            dtype = node.op.dtype(*(self.dtypes[name] for name in node.inputs))
        except ModelError as error:
            raise ModelError(f"Layer '{node.name}' {error}.", node.name) from None
        for name, shape in zip(node.outputs, shapes, strict=True):
            self._record(name, shape, dtype)
        self.nodes.append(node)

    def _record(self, name: str, shape: Shape, dtype: DType) -> None:
        if name in self.shapes:
            raise ModelError(f"Two layers are named '{name}'.", name)
        if len(shape) > MAX_RANK:
            raise ModelError(f"'{name}' has {len(shape)} dimensions; the limit is {MAX_RANK}.", name)
        if not all(size > 0 for size in shape):
            raise ModelError(f"'{name}' would be empty ({show(shape)}): its input is too small.", name)
        if prod(shape) > MAX_ELEMENTS:
            raise ModelError(f"'{name}' would be {show(shape)}; the limit is {MAX_ELEMENTS} values.", name)
        self.shapes[name], self.dtypes[name] = shape, dtype
