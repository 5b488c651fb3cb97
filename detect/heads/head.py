"""What a family is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from detect.graph.editor import Symbol, refuse_foreign
from detect.graph.movement import Concat, Reshape, Transpose
from detect.graph.nms import Nms
from detect.graph.op import Pair, feature_map, require
from detect.graph.preprocessing import Fit
from detect.graph.tracing import Mismatch, expect
from detect.heads.maps import HeadMaps, find_head_maps
from detect.heads.metadata import Metadata
from detect.heads.predictions import Predictions, find_predictions


@dataclass(frozen=True)
class Backbone:
    """A network as its file has it. Its tensors go by their names there."""

    image: Symbol
    outputs: Mapping[str, Symbol]
    tensors: Mapping[str, Symbol]
    metadata: Metadata = field(default_factory=Metadata)
    fixed_size: tuple[int | None, int | None] = (None, None)
    """None where the file leaves the height or width open."""
    family: str | None = None
    anchors: Sequence[float] = ()
    """This and the family are what the user says."""

    def tensor(self, name: str) -> Symbol:
        outputs = ", ".join(self.outputs)
        require(name in self.tensors, f"The model has no tensor '{name}'. Its outputs are {outputs}.")
        refuse_foreign([self.tensors[name]])
        return self.tensors[name]

    def presume(self, condition: object) -> None:
        """`expect`, for what only tells like families apart. The user's choice of family overrules it."""
        expect(condition or self.family)

    @property
    def size(self) -> Pair:
        return feature_map(self.image.shape)[2:]

    @cached_property
    def predictions(self) -> Predictions:
        return find_predictions(self.image, list(self.outputs.values()))

    @property
    def head_maps(self) -> HeadMaps:
        """Raises Mismatch unless the network has a dense head."""
        if self._head_maps is None:
            raise Mismatch
        return self._head_maps

    @property
    def is_undecoded(self) -> bool:
        return self._head_maps is not None and self._head_maps.is_raw

    @cached_property
    def _head_maps(self) -> HeadMaps | None:
        with suppress(Mismatch):
            return find_head_maps(self.image, self.predictions.tensors)
        return None


@dataclass(frozen=True)
class InputFormat:
    """How a family's photos are prepared; see Preprocessing. None is what the user must say."""

    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] | None = None
    scale: tuple[float, float, float] | None = None
    fit: Fit = "stretch"
    fill: float = 127.5
    size: Pair | None = None
    """For a file that leaves it open."""


YOLO_INPUT = InputFormat("rgb", (0, 0, 0), (1 / 255,) * 3, "letterbox_rounded", fill=114.0)
IMAGENET_INPUT = InputFormat("rgb", (123.675, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375))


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
    """The family's usual ones. Those in the file win."""
    background: int | None = None
    """Where the network's own scores have it."""
    keypoints: Callable[[Symbol], Symbol] | None = None
    """Makes those of the boxes that an Nms keeps, as KEYPOINTS has them."""
    maps: Sequence[Symbol] = ()
    """The feature maps that it reads, if it suits maps of any size."""
    stride: int | None = None
    """Of the coarsest of those."""
    family: str = ""
    """As its makers write it. Empty for a head that a config describes."""
    anchors: Literal["assumed", "given"] | None = None
    """None if it needs none beside its file."""
    is_verified: bool = True
    """False if it only takes the user's word for what its tensors hold."""


def as_rows(maps: Sequence[Symbol], width: int) -> Symbol:
    """(batch, rows, width) over maps, cells and anchors. Convolutions write straight into it."""
    rows = [tensor.then(Transpose((0, 2, 3, 1))).then(Reshape((0, -1, width))) for tensor in maps]
    return rows[0].then(Concat(1), *rows[1:])
