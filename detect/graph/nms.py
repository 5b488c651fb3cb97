"""Non-maximum suppression: the last op of every model."""

from dataclasses import dataclass
from math import inf
from typing import Literal

from detect.graph.graph import Graph
from detect.graph.op import Op, Shape, require, show

ROW_LENGTH = 8
"""An output row is x1, y1, x2, y2, score, class, box index and 0. Unused rows have class -1."""

MAX_BOXES = 1 << 24
"""Beyond this, float32 cannot hold a box's index."""


@dataclass(frozen=True, eq=False)
class Nms(Op):
    """Greedy suppression within each class, best first; equal scores go by box, then class.

    Takes boxes (batch, boxes, 4), or (batch, boxes, classes, 4) where each class has its own, and
    scores (batch, boxes, classes).
    """

    iou: float
    """A box is dropped when it overlaps a kept one by more than this."""
    confidence: float = -inf
    """Only scores above it take part."""
    max_kept: int = 300
    box_format: Literal["xyxy", "cxcywh"] = "xyxy"
    top_k: int | None = None
    """Candidates per class that are looked at."""
    classes: tuple[int, ...] | None = None
    """The classes that take part; None for all."""
    best_class_only: bool = False
    """Each box is a candidate for its highest-scoring class alone."""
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
        return batch, min(self.max_kept, count * classes), ROW_LENGTH


def add_outputs(graph: Graph, nms: str) -> None:
    """Make what the Nms node called `nms` keeps the outputs of the graph."""
    graph.outputs = (nms,)
