"""The SSD head."""

from collections.abc import Sequence
from math import sqrt
from operator import gt
from typing import Literal

from detect.errors import ModelError
from detect.graph.graph import Graph
from detect.graph.movement import Concat, Reshape, Slice
from detect.graph.nms import Nms
from detect.graph.op import Op, Pair, Shape, feature_map, require, show

Sides = tuple[tuple[float, float], ...]
"""(width, height) pairs."""
BoxCoding = Literal["center_size", "corner", "corner_size"]

MAX_BOXES_PER_CELL = 1024


def prior_sides(
    min_sizes: Sequence[float], max_sizes: Sequence[float], aspect_ratios: Sequence[float], flip: bool
) -> Sides:
    """The boxes of one cell, in Caffe's order."""
    require(min_sizes and all(size > 0 for size in min_sizes), "needs positive min sizes")
    are_larger = len(max_sizes) == len(min_sizes) and all(map(gt, max_sizes, min_sizes))
    require(not max_sizes or are_larger, "needs no max size, or a larger one for each min size")
    require(all(ratio > 0 for ratio in aspect_ratios), "needs positive aspect ratios")
    count = len(min_sizes) * len(aspect_ratios)
    require(count <= MAX_BOXES_PER_CELL, f"has more than {MAX_BOXES_PER_CELL} boxes per cell")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides: list[tuple[float, float]] = []
    for index, size in enumerate(min_sizes):
        squares = [size, sqrt(size * max_sizes[index])] if max_sizes else [size]
        sides += [(side, side) for side in squares]
        sides += [(size * sqrt(ratio), size / sqrt(ratio)) for ratio in ratios[1:]]
    return tuple(sides)


class PriorBox(Op):
    """Boxes round each cell of a map, as fractions of the image. Takes the map and the image.

    The output is (1, 2, 4·priors): corners, then variances, over rows, columns and `sides`.
    """

    shape_only_inputs = (0, 1)

    sides: Sides
    """In pixels."""
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)
    clip: bool = False
    step: tuple[float, float] | None = None
    """Pixels from cell to cell, down and across; by default the cells span the image."""
    offset: float = 0.5
    image_size: Pair | None = None
    """Stands in for the size of the second input."""

    def shape(self, *inputs: Shape) -> Shape:
        rows, columns = feature_map(inputs[0])[2:]
        require(0 < len(self.sides) <= MAX_BOXES_PER_CELL, f"needs 1 to {MAX_BOXES_PER_CELL} boxes per cell")
        require(len(self.variances) == 4, "needs one variance or four")
        require(min(self.image(*inputs)) > 0, "needs a positive image size")
        require(all(step > 0 for step in self.steps(*inputs)), "needs positive steps")
        return 1, 2, 4 * rows * columns * len(self.sides)

    def image(self, *inputs: Shape) -> Pair:
        return self.image_size or feature_map(inputs[1])[2:]

    def steps(self, *inputs: Shape) -> tuple[float, float]:
        (height, width), (rows, columns) = self.image(*inputs), inputs[0][2:]
        return self.step or (height / rows, width / columns)


class DecodeBoxes(Op):
    """Moves priors by offsets of (batch, priors, 4), or (batch, priors, classes, 4), giving corners."""

    coding: BoxCoding = "center_size"
    use_variances: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        offsets, priors = inputs
        require(
            len(offsets) in (3, 4) and offsets[-1] == 4 and priors == (1, 2, 4 * offsets[1]),
            f"has box offsets of {show(offsets)}, which do not go with priors of {show(priors)}",
        )
        return offsets


def add_ssd_head(
    graph: Graph,
    name: str,
    offsets: str,
    scores: str,
    priors: str,
    *,
    classes: int,
    nms: Nms,
    background: int | None = 0,
    decoding: DecodeBoxes | None = None,
    share_location: bool = True,
) -> str:
    """Append box decoding and NMS, the last node being `name`.

    After the batch axis, `offsets` and the softmaxed `scores` may have any shape that runs over priors
    first. `classes` counts the background, which the result leaves out. `priors` is a PriorBox, or
    several joined on axis 2.
    """

    def foreground(tensor: str) -> str:
        if background is None:
            return tensor
        spans = [span for span in ((0, background), (background + 1, classes)) if span[0] < span[1]]
        parts = [graph.add(f"{tensor}/from{span[0]}", Slice(2, *span), tensor) for span in spans]
        return parts[0] if len(parts) == 1 else graph.add(f"{tensor}/foreground", Concat(2), *parts)

    if not (classes > 0 if background is None else classes > 1 and 0 <= background < classes):
        problem = f"Layer '{name}' has {classes} classes, which leaves none beside background {background}."
        raise ModelError(problem, name)
    rows = Reshape((0, -1, 4) if share_location else (0, -1, classes, 4))
    offsets = graph.add(f"{name}/offsets", rows, offsets)
    boxes = graph.add(f"{name}/boxes", decoding or DecodeBoxes(), offsets, priors)
    scores = graph.add(f"{name}/scores", Reshape((0, -1, classes)), scores)
    return graph.add(name, nms, boxes if share_location else foreground(boxes), foreground(scores))
