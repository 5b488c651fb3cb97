"""The heads that a config's [head] table describes. A field's string completes "'key' must be ..."."""

import re
from typing import Annotated, ClassVar, Literal, get_args

from msgspec import Meta, Struct

from detect.errors import ModelError
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate, Affine, Softmax
from detect.graph.grid import ClassScores, GridCoding, KeypointCoding
from detect.graph.movement import Concat, Reshape, Slice
from detect.graph.nms import Nms
from detect.graph.op import Op, require, show
from detect.graph.spatial import Conv
from detect.graph.ssd import MAX_BOXES_PER_CELL, DecodeBoxes, PriorBox, prior_sides
from detect.graph.tracing import MOVEMENT
from detect.graph.yolo import ClassActivation, Region
from detect.heads import CHOICES
from detect.heads.grid import Decoding, grid_head, stride_of
from detect.heads.head import Backbone, Head, as_rows
from detect.heads.maps import Part

type Bounded = Annotated[float, Meta(ge=-1e6, le=1e6)]
type Fraction = Annotated[float, Meta(gt=0, le=1)]
type Several[T] = Annotated[list[T], Meta(min_length=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Number = Annotated[Bounded, "a number"]
Sizes = Annotated[tuple[Positive, ...], "a list of positive numbers"]
Flag = Annotated[bool, "true or false"]
TensorName = Annotated[str, "the name of a tensor, in quotes"]
Anchors = Annotated[tuple[tuple[Positive, Positive], ...], "a list of [width, height] pairs"]
Background = Annotated[Annotated[int, Meta(ge=0)] | bool, "a class number, or false"]
Iou = Annotated[Fraction, "above 0, up to 1"]
TABLES = "tables written [[head.maps]]"


class HeadTable(Struct, frozen=True, forbid_unknown_fields=True):
    map_table: ClassVar[type[Struct] | None] = None
    """The schema of its [[head.maps]]."""

    def build(self, backbone: Backbone) -> Head:
        raise NotImplementedError


class Family(HeadTable, frozen=True):
    """Its kind is the name of a family, which builds it."""

    anchors: Anchors = ()


class Boxes(HeadTable, frozen=True):
    boxes: TensorName
    scores: TensorName
    box_format: Annotated[Literal["xyxy", "cxcywh"], "one of xyxy, cxcywh"] = "xyxy"
    box_unit: Annotated[Literal["fraction", "pixel"], "one of fraction, pixel"] = "fraction"
    background: Background = False
    iou: Iou = 0.45

    def build(self, backbone: Backbone) -> Head:
        boxes, scores = backbone.tensor(self.boxes), backbone.tensor(self.scores)
        require(
            scores.ndim == 3 and boxes.shape in ((*scores.shape[:2], 4), (*scores.shape[:2], 1, 4)),
            "The head needs boxes of 1×N×4 and scores of 1×N×classes, "
            f"not {show(boxes.shape)} and {show(scores.shape)}.",
        )
        require(
            not _is_raw(boxes),
            f"'{self.boxes}' comes straight from convolutions, so its boxes are not decoded.",
        )
        _require_probabilities(scores)
        scores, background = _foreground(scores, self.background)
        nms = Nms(self.iou, box_format=self.box_format)
        return Head(boxes.then(Reshape((0, -1, 4))), scores, nms, self.box_unit, background=background)


class RegionHead(HeadTable, frozen=True):
    anchors: Anchors
    output: TensorName = ""
    softmax: Flag = True
    iou: Iou = 0.45

    def build(self, backbone: Backbone) -> Head:
        source = _logits(backbone.tensor(self.output or next(iter(backbone.outputs))))
        return _darknet_head(
            source.then(Region(self.anchors, "softmax" if self.softmax else "sigmoid")), self.iou
        )


class YoloMap(Struct, frozen=True, forbid_unknown_fields=True):
    output: TensorName
    anchors: Anchors
    scale_xy: Number = 1.0


class Yolo(HeadTable, frozen=True):
    map_table = YoloMap

    maps: Annotated[Several[YoloMap], TABLES]
    iou: Iou = 0.45

    def build(self, backbone: Backbone) -> Head:
        rows = [
            _logits(backbone.tensor(level.output)).then(
                Region(level.anchors, "sigmoid", level.scale_xy), backbone.image
            )
            for level in self.maps
        ]
        return _darknet_head(rows[0].then(Concat(1), *rows[1:]), self.iou)


class SsdMap(Struct, frozen=True, forbid_unknown_fields=True):
    offsets: TensorName
    scores: TensorName
    min_sizes: Sizes = ()
    max_sizes: Sizes = ()
    aspect_ratios: Sizes = ()
    variances: Sizes = ()
    flip: Flag = True
    clip: Flag = False
    step: Annotated[Bounded | None, "a number"] = None
    offset: Number = 0.5

    def prior_box(self) -> PriorBox:
        try:
            sides = prior_sides(self.min_sizes, self.max_sizes, self.aspect_ratios, self.flip)
        except ModelError as error:
            raise ModelError(f"The config's [[head.maps]] {error}.") from None
        steps = None if self.step is None else (self.step, self.step)
        return PriorBox(sides, self.variances or PriorBox.variances, self.clip, steps, self.offset)


class Ssd(HeadTable, frozen=True):
    map_table = SsdMap

    maps: Annotated[Several[SsdMap], TABLES]
    background: Background = 0
    softmax: Flag = True
    iou: Iou = 0.45

    def build(self, backbone: Backbone) -> Head:
        offset_maps = [backbone.tensor(level.offsets) for level in self.maps]
        score_maps = [backbone.tensor(level.scores) for level in self.maps]
        priors, classes = [], 0
        for level, offsets, scores in zip(self.maps, offset_maps, score_maps, strict=True):
            layer = level.prior_box()
            priors.append(offsets.then(layer, backbone.image))
            count, (batch, _, *grid) = len(layer.sides), offsets.shape
            classes = classes or max(scores.shape[1:2], default=0) // count
            require(
                (offsets.shape[1], scores.shape) == (count * 4, (batch, count * classes, *grid)),
                f"'{level.offsets}' ({show(offsets.shape)}) and '{level.scores}' ({show(scores.shape)}) "
                f"are not maps of offsets and scores for {count} prior boxes per cell.",
            )
        boxes = as_rows(offset_maps, 4).then(DecodeBoxes(), priors[0].then(Concat(2), *priors[1:]))
        scores = as_rows(score_maps, classes)
        scores = _logits(scores).then(Softmax(2)) if self.softmax else _require_probabilities(scores)
        scores, background = _foreground(scores, self.background)
        return Head(boxes, scores, Nms(self.iou), "fraction", background=background)


class GridMap(Struct, frozen=True, forbid_unknown_fields=True):
    boxes: TensorName
    scores: TensorName
    objectness: TensorName = ""
    keypoints: TensorName = ""
    stride: Annotated[Positive | None, "a positive number"] = None
    anchors: Anchors = ()


class Grid(HeadTable, frozen=True):
    map_table = GridMap

    maps: Annotated[Several[GridMap], TABLES]
    coding: Annotated[GridCoding, f"one of {', '.join(get_args(GridCoding))}"]
    offset: Number = 0.0
    boxes_per_cell: Annotated[Annotated[int, Meta(gt=0, le=MAX_BOXES_PER_CELL)], "a small whole number"] = 1
    activation: Annotated[ClassActivation, f"one of {', '.join(get_args(ClassActivation))}"] = "sigmoid"
    powers: Annotated[tuple[Positive, Positive], "two positive numbers"] = (1.0, 1.0)
    keypoint_values: Annotated[Literal[2, 3], "2 or 3"] = 2
    keypoint_gain: Number = 1.0
    keypoint_offset: Number = 0.0
    keypoint_unit: Annotated[Literal["stride", "anchor"], "one of stride, anchor"] = "stride"
    best_class_only: Flag = False
    iou: Iou = 0.45

    def build(self, backbone: Backbone) -> Head:
        boxes, classes = self._part(backbone, "boxes"), self._part(backbone, "scores")
        objectness, keypoints = (
            self._part(backbone, key) if any(getattr(level, key) for level in self.maps) else None
            for key in ("objectness", "keypoints")
        )
        for tensor in (*classes.maps, *(objectness.maps if objectness else ())):
            if self.activation == "linear":
                _require_probabilities(tensor)
            elif len(_sources(tensor)) == 1:  # of several, it may be another that has had a sigmoid
                _logits(tensor)
        pairs = zip(self.maps, boxes.maps, strict=True)
        decoding = Decoding(
            self.coding,
            boxes,
            classes,
            objectness,
            ClassScores(self.activation, self.powers),
            self.offset,
            anchors=[level.anchors for level in self.maps if level.anchors],
            anchor_count=self.boxes_per_cell,
            strides=[level.stride or stride_of(tensor, backbone.image) for level, tensor in pairs],
            keypoints=keypoints,
            keypoint_coding=KeypointCoding(
                self.keypoint_values, self.keypoint_gain, self.keypoint_offset, self.keypoint_unit
            ),
        )
        return grid_head(backbone.image, decoding, Nms(self.iou, best_class_only=self.best_class_only))

    def _part(self, backbone: Backbone, key: str) -> Part:
        """Each map names a tensor, and may add the channels to take of each anchor's share: "conv[4:5]"."""
        count = len(self.maps[0].anchors) or self.boxes_per_cell
        tensors, spans = [], set()
        for text in (getattr(level, key) for level in self.maps):
            require(text, f"Give '{key}' in every [[head.maps]] table, or in none.")
            match = None if text in backbone.tensors else re.fullmatch(r"(.+)\[(\d{0,6}):(\d{0,6})\]", text)
            name, start, stop = match.groups() if match else (text, "", "")
            tensors.append(tensor := backbone.tensor(name))
            require(tensor.ndim == 4, f"'{name}' is {show(tensor.shape)}, not 1×channels×rows×columns.")
            spans.add((int(start or 0), int(stop or tensor.shape[1] // count)))
        require(len(spans) == 1, f"'{key}' must have the same channels in every [[head.maps]] table.")
        return Part(tuple(tensors), *spans.pop())


def _sources(tensor: Symbol) -> list[Op | None]:
    """The ops that last computed its values."""
    tensors = upstream([tensor], lambda tensor: isinstance(tensor.op, MOVEMENT))
    return [tensor.op for tensor in tensors if not isinstance(tensor.op, MOVEMENT)]


def _is_raw(tensor: Symbol) -> bool:
    return all(isinstance(op, Conv | Affine) for op in _sources(tensor))


def _require_probabilities(scores: Symbol) -> Symbol:
    require(
        not _is_raw(scores), "The head needs scores from 0 to 1, but these have had no sigmoid or softmax."
    )
    return scores


def _logits(tensor: Symbol) -> Symbol:
    require(
        not any(
            isinstance(op, Softmax | Activate) and op.kind in ("softmax", "sigmoid")
            for op in _sources(tensor)
        ),
        "The head applies a sigmoid or a softmax to values that have had one already. Name the tensors before that.",
    )
    return tensor


def _darknet_head(rows: Symbol, iou: float) -> Head:
    return Head(rows.then(Slice(2, 0, 4)), rows.then(Slice(2, 5)), Nms(iou, box_format="cxcywh"), "fraction")


def _foreground(scores: Symbol, background: int) -> tuple[Symbol, int | None]:
    if background is False:
        return scores, None
    classes = scores.shape[2]
    require(
        background is not True and classes > max(background, 1),
        f"The background must be the number of one of several scores; the model has {classes}.",
    )
    spans = (0, background), (background + 1, classes)
    first, *rest = (scores.then(Slice(2, start, stop)) for start, stop in spans if start < stop)
    return first.then(Concat(2), *rest) if rest else first, background


KINDS: dict[str, type[HeadTable]] = {
    "boxes": Boxes,
    "region": RegionHead,
    "yolo": Yolo,
    "ssd": Ssd,
    "grid": Grid,
    **dict.fromkeys(CHOICES, Family),
}
