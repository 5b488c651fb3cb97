"""Reading and rewriting a graph tensor by tensor, for passes, readers and heads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from detect.arrays import Array
from detect.graph.graph import Graph, Node
from detect.graph.op import Op, Shape, require


class GraphEditor:
    """Adds nodes to a graph and replaces them, in any order. `extract` sorts and prunes the result."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = {name: node for node in graph.nodes for name in node.outputs}
        self.scope = ""
        """What the names of new nodes start with."""

    def add(self, op: Op, *inputs: "Symbol", name: str = "") -> "Symbol":
        name = name or f"{self.scope}/{op.kind}"
        while name in self.graph.shapes:
            name += f"#{len(self.producers)}"
        self.graph.add(name, op, *(source.name for source in inputs))
        node = self.graph.nodes[-1]
        self.producers |= dict.fromkeys(node.outputs, node)
        return Symbol(self, name)

    def renamed(self, tensor: "Symbol", name: str) -> "Symbol":
        """For a tensor that nothing reads yet."""
        inputs = tensor.inputs
        return self.add(self.producers.pop(tensor.name).op, *inputs, name=name)

    def replace(self, old: "Symbol", op: Op, *inputs: "Symbol") -> None:
        """From now on, `old` is made this way."""
        assert op.shape(*(source.shape for source in inputs)) == old.shape
        self.producers[old.name] = Node(old.name, op, tuple(source.name for source in inputs))

    def symbols(self) -> list["Symbol"]:
        """Every node's result, in the order that they were added."""
        return [Symbol(self, name) for name in self.producers]

    def extract(self, outputs: Sequence["Symbol"]) -> Graph:
        nodes = dict.fromkeys(self.producers[tensor.name] for tensor in upstream(outputs) if tensor.op)
        return replace(self.graph, outputs=tuple(output.name for output in outputs)).rebuilt(nodes)


@dataclass(frozen=True, match_args=False)
class Symbol:
    """A tensor in a graph. In a `match`, Symbol(op, inputs) is how it is made."""

    __match_args__ = ("op", "inputs")

    editor: GraphEditor = field(repr=False)
    name: str

    @property
    def op(self) -> Op | None:
        """None for an input."""
        node = self.editor.producers.get(self.name)
        return node.op if node else None

    @property
    def inputs(self) -> tuple["Symbol", ...]:
        node = self.editor.producers.get(self.name)
        return tuple(Symbol(self.editor, name) for name in node.inputs) if node else ()

    @property
    def shape(self) -> Shape:
        return self.editor.graph.shapes[self.name]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def then(self, op: Op, *others: "Symbol") -> "Symbol":
        """Add a node that reads this tensor first."""
        return self.editor.add(op, self, *others)


class Foreign(Op):
    """A node of a model file that detect cannot run. A pass or a head must replace it, or leave it unused."""

    name: str
    constants: dict[int | str, Array]
    """Its attributes by name, and its inputs that are known at load by position. The others are the node's."""
    is_lacking: bool = False
    """Whether no op of this name can run."""
    problem: str = ""
    """Else what is wrong with this one. Empty if it only reads a Foreign result."""
    result: Shape = ()
    """Empty if unknown."""

    def shape(self, *inputs: Shape) -> Shape:
        return self.result


def upstream(ends: Iterable[Symbol], enters: Callable[[Symbol], bool] = lambda _: True) -> list[Symbol]:
    """`ends` and what they are made of, each after its inputs. Looks only behind those that it `enters`."""
    seen: set[str] = set()
    order = []
    stack = [(end, False) for end in reversed(list(ends))]
    while stack:
        tensor, is_ready = stack.pop()
        if is_ready:
            order.append(tensor)
        elif tensor.name not in seen:
            seen.add(tensor.name)
            stack.append((tensor, True))
            if enters(tensor):
                stack.extend((source, False) for source in reversed(tensor.inputs))
    return order


def refuse_foreign(ends: Iterable[Symbol]) -> None:
    """One message for all the ops that these tensors need and detect lacks, or else for the first bad node."""
    foreign = [op for tensor in upstream(ends) if isinstance(op := tensor.op, Foreign)]
    lacking = ", ".join(sorted({op.name for op in foreign if op.is_lacking}))
    require(not lacking, f"The model uses ONNX ops that detect lacks: {lacking}.")
    for op in foreign:
        require(not op.problem, op.problem)
