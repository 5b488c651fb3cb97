"""Non-maximum suppression, and gathering what it keeps into a model's outputs."""

from math import inf
from typing import Literal

from detect.graph.graph import Graph, Node
from detect.graph.movement import Identity, Reshape
from detect.graph.op import DType, Op, Shape, require, show

COUNT, INDICES, BOXES, SCORES, KEYPOINTS, FEATURES = (
    f"output:{name}" for name in ("count", "indices", "boxes", "scores", "keypoints", "features")
)
"""A model's outputs, as `add_outputs` names them."""

type BoxFormat = Literal["xyxy", "cxcywh"]

MAX_BOXES = 1 << 24


class Nms(Op):
    """Greedy suppression within each class, best first; equal scores go by box, then class.

    Takes boxes (batch, boxes, 4), or (batch, boxes, classes, 4) where each class has its own, and
    scores (batch, boxes, classes). Gives (batch, slots, 2) indices, each a box and its class or -1 in
    an unused slot, and the count of used slots per image.
    """

    extra_outputs = ("count",)

    iou: float
    """A box is dropped when it overlaps a kept one by more than this."""
    confidence: float = -inf
    """Only scores above it take part."""
    max_kept: int = 300
    box_format: BoxFormat = "xyxy"
    top_k: int | None = None
    """Candidates per class that are looked at."""
    classes: tuple[int, ...] | None = None
    """The classes that take part; None for all."""
    best_class_only: bool = False
    """Each box is a candidate for its highest-scoring class alone."""
    agnostic: bool = False
    """Boxes suppress those of other classes too."""
    inclusive: bool = False
    """Sides count x2 - x1 + 1, as in Faster R-CNN."""
    diou_beta: float | None = None
    """Take (centre distance² / enclosing diagonal²)^beta off each overlap."""
    eta: float = 1.0
    """After each kept box, a class's threshold is multiplied by this while it exceeds 0.5."""

    def shape(self, *inputs: Shape) -> Shape:
        boxes, scores = inputs
        require(
            len(scores) == 3 and boxes in ((*scores[:2], 4), (*scores, 4)),
            f"has boxes of {show(boxes)}, which do not go with scores of {show(scores)}",
        )
        batch, count, classes = scores
        require(count <= MAX_BOXES, f"has {count} boxes; the limit is {MAX_BOXES}")
        return batch, min(self.max_kept, count * classes), 2

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return self.shape(*inputs), inputs[1][:1]

    def dtype(self, *inputs: DType) -> DType:
        return "int32"


class TopK(Op):
    """The indices of the `k` highest of (batch, boxes, 1) scores, best first, in the form that Nms gives."""

    extra_outputs = ("count",)

    k: int

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        (scores,) = inputs
        require(
            len(scores) == 3 and scores[2] == 1 and 0 < self.k <= scores[1],
            f"cannot take {self.k} of {show(scores)}",
        )
        return Nms(1.0, max_kept=self.k).shapes((*scores[:2], 4), scores)

    def dtype(self, *inputs: DType) -> DType:
        return "int32"


class GatherKept(Op):
    """The indices from Nms pick rows of a (batch, boxes, values) tensor. Unused slots get zeros."""

    def shape(self, *inputs: Shape) -> Shape:
        kept, source = inputs
        return *kept[:2], source[2]

    def dtype(self, *inputs: DType) -> DType:
        return "float32"


class GatherDetections(GatherKept):
    """The indices from Nms pick among its own inputs, giving corners and scores."""

    extra_outputs = ("scores",)

    box_format: BoxFormat = "xyxy"

    def shape(self, *inputs: Shape) -> Shape:
        return *inputs[0][:2], 4

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return self.shape(*inputs), inputs[0][:2]


def nms_nodes(graph: Graph) -> list[Node]:
    """The last chooses the detections, and any before it choose proposals."""
    return [node for node in graph.nodes if isinstance(node.op, Nms)]


def add_outputs(graph: Graph, nms: str, **per_box: str) -> None:
    """Make what the Nms called `nms` keeps the graph's outputs: COUNT, INDICES, BOXES and SCORES.

    Each of `per_box` is a (batch, boxes, ...) tensor, whose kept rows become `output:<keyword>`. KEYPOINTS
    rows hold x and y, in the boxes' unit, and a confidence for each point.
    """
    node = next(node for node in graph.nodes if node.name == nms)
    assert isinstance(node.op, Nms)
    kept = graph.add(f"{nms}/kept", GatherDetections(node.op.box_format), nms, *node.inputs)
    named = {INDICES: nms, COUNT: f"{nms}:count", BOXES: kept, SCORES: f"{kept}:scores"}
    for name, tensor in per_box.items():
        boxes = graph.shapes[node.inputs[1]][:2]
        require(graph.shapes[tensor][:2] == boxes, f"There must be {name} for each of {boxes[1]} boxes.")
        rows = graph.add(f"{nms}/{name}", Reshape((0, 0, -1)), tensor)
        named[f"output:{name}"] = graph.add(f"{nms}/kept_{name}", GatherKept(), nms, rows)
    graph.outputs = tuple(graph.add(name, Identity(), tensor) for name, tensor in named.items())
