"""A graph under construction, addressed by Darknet's layer numbers."""

from dataclasses import dataclass, field

from detect.errors import ModelError
from detect.formats.darknet.cfg import Section
from detect.formats.darknet.weights import Weights
from detect.graph.graph import Graph
from detect.graph.nms import Nms
from detect.graph.op import Op
from detect.graph.preprocessing import IMAGE


@dataclass
class Builder:
    graph: Graph
    weights: Weights
    section: Section
    """The one that is being converted."""
    outputs: list[str] = field(default_factory=list)
    """The tensor that each finished layer gives."""
    heads: dict[str, tuple[int, Nms]] = field(default_factory=dict)
    """Each one's number of classes and rule of suppression."""

    @property
    def name(self) -> str:
        """Of the layer, as in `conv_12`, and of its last node."""
        return f"{'conv' if self.section.kind == 'convolutional' else self.section.kind}_{len(self.outputs)}"

    def previous(self) -> str:
        return self.source(-1) if self.outputs else IMAGE

    def source(self, index: int, key: str = "") -> str:
        """The output of an earlier layer; a negative index counts back from this one."""
        outputs = self.outputs
        if not -len(outputs) <= index < len(outputs):
            self.section.refuse(f"layer {len(outputs)} reads layer {index}, which does not precede it.", key)
        if outputs[index] in self.heads:
            self.section.refuse(f"{self.name} reads the head {outputs[index]}, which is not supported.", key)
        return outputs[index]

    def shape(self, tensor: str) -> tuple[int, ...]:
        """(channels, height, width)."""
        return self.graph.shapes[tensor][1:]

    def add(self, label: str, op: Op, *inputs: str) -> str:
        """Add a node on the way to the layer's output."""
        return self._add_node(f"{self.name}/{label}", op, *inputs)

    def chain(self, label: str, inputs: list[str], *ops: Op) -> str:
        """Add nodes that each read the one before."""
        for op in ops:
            inputs = [self.add(f"{label}/{op.kind}", op, *inputs)]
        return inputs[0]

    def finish(self, inputs: list[str], *ops: Op | None) -> str:
        """Chain the ops that are not None. With no op, the one input is the output."""
        chain = [op for op in ops if op]
        for op in chain[:-1]:
            inputs = [self.add(op.kind, op, *inputs)]
        return self._add_node(self.name, chain[-1], *inputs) if chain else inputs[0]

    def _add_node(self, name: str, op: Op, *inputs: str) -> str:
        try:
            return self.graph.add(name, op, *inputs)
        except ModelError as error:
            height, width = self.shape(IMAGE)[1:]
            hint = f" Most Darknet networks need sizes that 32 divides; this one has {width}x{height}."
            self.section.refuse(f"{error}{hint if height % 32 or width % 32 else ''}")
