"""The user's thresholds. They win over the model file's own."""

from dataclasses import dataclass, replace

from detect.errors import InputError
from detect.graph.graph import Graph, Node
from detect.graph.nms import Nms, nms_nodes


@dataclass(frozen=True)
class Thresholds:
    """A run hands these to the device. Only `max_det` and `agnostic` need a plan of their own."""

    conf: float
    max_det: int
    iou: float | None = None
    """None for the model's own."""
    classes: tuple[int, ...] | None = None
    agnostic: bool = False

    def __post_init__(self) -> None:
        for name, value in (("confidence", self.conf), ("IoU", self.iou or 0)):
            if not 0 <= value <= 1:
                raise InputError(f"The {name} threshold must be from 0 to 1, not {value}.")
        if self.max_det < 1:
            raise InputError(f"The most detections to keep must be 1 or more, not {self.max_det}.")

    def applied_to(self, node: Node) -> Nms:
        op = node.op
        assert isinstance(op, Nms)
        return replace(
            op,
            confidence=self.conf,
            iou=op.iou if self.iou is None else self.iou,
            classes=self.classes,
            agnostic=self.agnostic,
            max_kept=self.max_det,
            top_k=op.top_k and max(op.top_k, self.max_det),
        )


def with_thresholds(graph: Graph, thresholds: Thresholds) -> Graph:
    final = nms_nodes(graph)[-1]
    return graph.rebuilt(
        replace(node, op=thresholds.applied_to(node)) if node is final else node for node in graph.nodes
    )
