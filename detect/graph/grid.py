"""The decoders that dense heads share. Each takes rows that run over maps, cells and anchors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from detect.graph.op import DType, Op, Shape, feature_map, require, show
from detect.graph.ssd import MAX_BOXES_PER_CELL, Sides
from detect.graph.yolo import ClassActivation

MAX_LEVELS = 8

GridCoding = Literal["distances", "log_sizes", "anchor_ratios", "sigmoid_sizes"]


@dataclass(frozen=True)
class Levels:
    strides: tuple[float, ...]
    """Pixels from cell to cell, for each map."""
    anchors: tuple[Sides, ...]
    """In pixels, and equally many for each map. An anchor-free head has the size of a cell."""

    @property
    def anchor_count(self) -> int:
        return len(self.anchors[0])

    def check(self, rows: Shape, maps: Sequence[Shape]) -> None:
        require(
            0 < len(maps) == len(self.strides) == len(self.anchors) <= MAX_LEVELS,
            f"needs 1 to {MAX_LEVELS} maps, with a stride and anchors for each",
        )
        require(
            all(0 < len(sides) == self.anchor_count <= MAX_BOXES_PER_CELL for sides in self.anchors),
            f"needs as many anchors for each map, from 1 to {MAX_BOXES_PER_CELL}",
        )
        count = self.anchor_count * sum(height * width for _, _, height, width in map(feature_map, maps))
        require(len(rows) == 3 and rows[1] == count, f"needs {count} rows, but gets {show(rows)}")


class DecodeGrid(Op):
    """Rows of t become corners in pixels. Takes (batch, rows, 4·bins), and then the maps.

    From the point (cell + offset)·stride, with σ the sigmoid:
    - distances: the left, top, right and bottom lie t strides away. With bins, t is the mean under their softmax.
    - log_sizes: the centre lies t strides away, and the size is eᵗ anchors.
    - anchor_ratios: the centre lies 2σ(t) - 1 strides away, and the size is (2σ(t))² anchors.
    - sigmoid_sizes: the centre lies tanh(t) strides away, and the size is σ(t) anchors.
    """

    shape_only_inputs = tuple(range(1, 1 + MAX_LEVELS))

    levels: Levels
    coding: GridCoding
    offset: float

    def shape(self, *inputs: Shape) -> Shape:
        rows, *maps = inputs
        self.levels.check(rows, maps)
        if self.coding == "distances":
            require(rows[2] % 4 == 0, f"needs equally many values for four sides, but gets {rows[2]}")
        else:
            require(rows[2] == 4, f"needs four values for a box, but gets {rows[2]}")
        return *rows[:2], 4


class KeypointCoding(NamedTuple):
    """A point is (cell + offset)·stride + gain·t·unit."""

    values: Literal[2, 3] = 2
    """Per point. A third is the logit of its confidence, which is otherwise 1."""
    gain: float = 1.0
    offset: float = 0.0
    unit: Literal["stride", "anchor"] = "stride"


class DecodeKeypoints(Op):
    """(x, y, confidence) triples for what Nms kept. Takes its indices, (batch, rows, points·values), and the maps."""

    shape_only_inputs = tuple(range(2, 2 + MAX_LEVELS))

    levels: Levels
    coding: KeypointCoding

    def shape(self, *inputs: Shape) -> Shape:
        kept, rows, *maps = inputs
        self.levels.check(rows, maps)
        points, rest = divmod(rows[2], self.coding.values)
        require(not rest, f"needs {self.coding.values} values per point, but gets {rows[2]} in all")
        return *kept[:2], points * 3

    def dtype(self, *inputs: DType) -> DType:
        return "float32"


class ClassScores(Op):
    """objectness^a · class^b, from logits of (batch, rows, classes) and, optionally, of (batch, rows, 1).

    A run hands it the confidence threshold. Rows whose objectness cannot reach that become 0 unread.
    """

    activation: ClassActivation = "sigmoid"
    """Of the classes. With `linear`, they and the objectness are probabilities already."""
    powers: tuple[float, float] = (1.0, 1.0)
    """a and b."""

    def shape(self, *inputs: Shape) -> Shape:
        classes, *objectness = inputs
        require(
            len(classes) == 3 and objectness in ([], [(*classes[:2], 1)]),
            f"needs rows of classes, and one objectness for each, but gets {', '.join(map(show, inputs))}",
        )
        require(min(self.powers) > 0, "needs positive powers")
        return classes
