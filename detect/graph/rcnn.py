"""The two stages of Faster R-CNN. Boxes count pixels, and their sides count x2 - x1 + 1."""

from collections.abc import Sequence
from math import sqrt

from detect.graph.graph import Graph
from detect.graph.movement import Reshape, Slice
from detect.graph.nms import GatherKept, Nms
from detect.graph.op import Op, Shape, feature_map, require, show
from detect.graph.ssd import MAX_BOXES_PER_CELL, Sides

NO_SCORE = -1e30
"""The score of a box that must not be kept."""


def anchor_sides(base_size: int, ratios: Sequence[float], scales: Sequence[float]) -> Sides:
    """The anchors of one cell; a ratio is height over width."""
    require(
        base_size > 0 and all(1e-6 < value < 1e6 for value in (*ratios, *scales)),
        "needs a positive base size, ratios and scales",
    )
    require(len(ratios) * len(scales) <= MAX_BOXES_PER_CELL, f"has more than {MAX_BOXES_PER_CELL} anchors")
    widths = [(round(sqrt(base_size**2 / ratio)), ratio) for ratio in ratios]
    return tuple((width * scale, round(width * ratio) * scale) for width, ratio in widths for scale in scales)


def _check_image_info(info: Shape) -> None:
    require(len(info) == 2 and info[1] == 5, f"needs the image's im_info, but gets {show(info)}")


class DecodeAnchors(Op):
    """Scores, offsets and the image info become rows of (x1, y1, x2, y2, score), clipped to the image.

    Rows run over map rows, columns and anchors. The second half of the score channels is the foreground.
    """

    sides: Sides
    centre: float = 7.5
    """Of the first cell."""
    stride: float = 16.0
    min_size: float = 16.0
    """Boxes with a shorter side, before zooming, get NO_SCORE."""

    def shape(self, *inputs: Shape) -> Shape:
        scores, offsets, info = inputs
        batch, _, rows, columns = feature_map(scores)
        count = len(self.sides)
        _check_image_info(info)
        require(
            scores[1] == 2 * count and offsets == (info[0], 4 * count, rows, columns) and batch == info[0],
            f"has {count} anchors, which do not go with scores of {show(scores)} "
            f"and box offsets of {show(offsets)}",
        )
        return batch, rows * columns * count, 5


class Rois(GatherKept):
    """The indices from Nms pick among its boxes, giving rows of (batch, x1, y1, x2, y2). Unused rows have batch -1."""

    def shape(self, *inputs: Shape) -> Shape:
        kept, _ = inputs
        return kept[0] * kept[1], 5


class DecodeRois(Op):
    """Rois, their offsets and scores per class, and the image info become boxes on the unzoomed image.

    The output is (batch, rois per image, classes - 1, 5), each (x1, y1, x2, y2, score); class 0, the
    background, is left out. Unused rois get NO_SCORE.
    """

    def shape(self, *inputs: Shape) -> Shape:
        rois, offsets, scores, info = inputs
        _check_image_info(info)
        require(
            len(rois) == len(scores) == 2
            and rois == (scores[0], 5)
            and offsets == (scores[0], 4 * scores[1])
            and rois[0] % info[0] == 0,
            f"has rois of {show(rois)}, which do not go with scores of {show(scores)} "
            f"and box offsets of {show(offsets)}",
        )
        return info[0], rois[0] // info[0], scores[1] - 1, 5


def _add_nms(graph: Graph, name: str, nms: Nms, scored_boxes: str) -> str:
    boxes = graph.add(f"{name}/boxes", Slice(-1, 0, 4), scored_boxes)
    column = graph.add(f"{name}/column", Slice(-1, 4, 5), scored_boxes)
    return graph.add(name, nms, boxes, graph.add(f"{name}/scores", Reshape((0, 0, -1)), column))


def add_proposals(
    graph: Graph, name: str, inputs: Sequence[str], anchors: DecodeAnchors, iou: float, top_k: int, kept: int
) -> str:
    """Append the first stage's end, from the inputs of DecodeAnchors to the rois called `name`."""
    candidates = graph.add(f"{name}/anchors", anchors, *inputs)
    nms = Nms(iou, NO_SCORE, kept, top_k=top_k, inclusive=True)
    chosen = _add_nms(graph, f"{name}/nms", nms, candidates)
    return graph.add(name, Rois(), chosen, f"{chosen}/boxes")


def add_rcnn_head(graph: Graph, name: str, inputs: Sequence[str], iou: float) -> str:
    """Append the second stage's end, from the inputs of DecodeRois to the Nms called `name`."""
    candidates = graph.add(f"{name}/decoded", DecodeRois(), *inputs)
    return _add_nms(graph, name, Nms(iou, 0.05, 100, inclusive=True), candidates)
