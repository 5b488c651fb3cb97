"""What a family is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from detect.graph.editor import Symbol, refuse_foreign
from detect.graph.movement import Concat, Reshape, Transpose
from detect.graph.nms import Nms
from detect.graph.op import Pair, feature_map, require
from detect.graph.preprocessing import Fit
from detect.heads.metadata import Metadata


@dataclass(frozen=True)
class Backbone:
    """A network as its file has it. Its tensors go by their names there."""

    image: Symbol
    outputs: Mapping[str, Symbol]
    tensors: Mapping[str, Symbol]
    metadata: Metadata
    fixed_size: tuple[int | None, int | None]
    """None where the file leaves the height or width open."""

    def tensor(self, name: str) -> Symbol:
        outputs = ", ".join(self.outputs)
        require(name in self.tensors, f"The model has no tensor '{name}'. Its outputs are {outputs}.")
        refuse_foreign([self.tensors[name]])
        return self.tensors[name]

    @property
    def size(self) -> Pair:
        return feature_map(self.image.shape)[2:]


@dataclass(frozen=True)
class InputFormat:
    """How a family's photos are prepared; see Preprocessing. None is what the user must say."""

    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] | None = None
    scale: tuple[float, float, float] | None = None
    fit: Fit = "stretch"
    fill: float = 127.5


@dataclass(frozen=True)
class Head:
    boxes: Symbol
    """(batch, boxes, 4)."""
    scores: Symbol
    """(batch, boxes, classes), without any background."""
    nms: Nms
    box_unit: Literal["fraction", "pixel"] = "pixel"
    input: InputFormat = InputFormat()
    labels: tuple[str, ...] | None = None
    background: int | None = None
    """Where the network's own scores have it."""
    maps: Sequence[Symbol] = ()
    """The feature maps that it reads, if it suits maps of any size."""


def as_rows(maps: Sequence[Symbol], width: int) -> Symbol:
    """(batch, rows, width) over maps, cells and anchors. Convolutions write straight into it."""
    rows = [tensor.then(Transpose((0, 2, 3, 1))).then(Reshape((0, -1, width))) for tensor in maps]
    return rows[0].then(Concat(1), *rows[1:])
