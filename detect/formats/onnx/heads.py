"""The heads that a config's [head] table can put on an ONNX network."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from detect.errors import ModelError
from detect.formats.config import Config
from detect.formats.onnx.backbone import Backbone, free_name
from detect.formats.onnx.ultralytics import read_ultralytics
from detect.graph.elementwise import Softmax
from detect.graph.graph import Graph
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.nms import Nms
from detect.graph.op import require, show
from detect.graph.preprocessing import IMAGE
from detect.graph.ssd import PriorBox, add_ssd_head, prior_sides
from detect.graph.yolo import Region, add_region_head
from detect.model import Model

DEFAULT_IOU = 0.45


class Table:
    """Hands out a table's values checked, and remembers which keys were asked for."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self._values, self._where = values, where
        self._known: list[str] = []

    def get(self, key: str, fits: Callable[[Any], bool], expected: str) -> Any:
        self._known.append(key)
        value = self._values.get(key)
        if value is not None and not fits(value):
            raise ModelError(f"{self._where}: '{key}' must be {expected}, not {reprlib.repr(value)}.")
        return value

    def text(self, key: str) -> Any:
        return self.get(key, _is_text, "text in quotes")

    def table(self, key: str) -> Any:
        return self.get(key, lambda value: isinstance(value, dict), f"a table, written [{key}]") or {}

    def choice(self, key: str, choices: tuple[str, ...]) -> Any:
        return self.get(key, lambda value: value in choices, f"one of {', '.join(choices)}")

    def count(self, key: str) -> Any:
        return self.get(key, lambda value: type(value) is int and value > 0, "a whole number above 0")

    def refuse_others(self) -> None:
        for key in self._values:
            if key not in self._known:
                raise ModelError(f"{self._where}: unknown key '{key}'. Keys are {', '.join(self._known)}.")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != "" and "\0" not in value


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= 1e6


class _Keys(Table):
    def number(self, key: str, default: Any) -> Any:
        value = self.get(key, is_number, "a number")
        return default if value is None else float(value)

    def numbers(self, key: str) -> list[float]:
        return list(map(float, self.get(key, _is_numbers, "a list of positive numbers") or ()))

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key, lambda value: isinstance(value, bool), "true or false")
        return default if value is None else bool(value)

    def needed_text(self, key: str) -> str:
        value = self.text(key)
        require(value, f"{self._where} needs '{key}', the name of a tensor in the model.")
        return str(value)

    def anchors(self) -> tuple[tuple[float, float], ...]:
        pairs = self.get("anchors", _is_pairs, "a list of [width, height] pairs")
        require(pairs, f"{self._where} needs 'anchors'.")
        return tuple((float(width), float(height)) for width, height in pairs)

    def background(self, default: int | None) -> int | None:
        value = self.get("background", _is_background, "a class number, or false")
        return default if value is None else None if value is False else int(value)

    def nms(self) -> Nms:
        return Nms(
            float(
                self.get("iou", lambda value: is_number(value) and 0 < value <= 1, "above 0, up to 1")
                or DEFAULT_IOU
            )
        )

    def maps(self) -> list["_Keys"]:
        tables = self.get("maps", _is_tables, "tables written [[head.maps]]")
        require(tables, f"{self._where} needs a [[head.maps]] table for each feature map.")
        return [_Keys(table, f"The config's [[head.maps]] number {n}") for n, table in enumerate(tables, 1)]


def _is_numbers(value: object) -> bool:
    return isinstance(value, list) and all(is_number(number) and number > 0 for number in value)


def _is_pairs(value: object) -> bool:
    return isinstance(value, list) and all(_is_numbers(pair) and len(pair) == 2 for pair in value)


def _is_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(table, dict) for table in value)


def _is_background(value: Any) -> bool:
    return value is False or (type(value) is int and value >= 0)


def read_with_head(backbone: Backbone, settings: Config) -> Model:
    head = _Keys(settings.head, "The config's [head]")
    kind = head.choice("kind", tuple(HEADS))
    require(kind, f"The config's [head] needs a 'kind': one of {', '.join(HEADS)}.")
    return HEADS[kind](backbone, settings, head)


def _graph(backbone: Backbone, settings: Config, names: list[str], *tables: _Keys) -> tuple[Graph, str]:
    """The network up to the named tensors, which are its outputs, and a name for the head."""
    for table in tables:
        table.refuse_others()
    made = backbone.network.producers()
    for name in names:
        require(
            name in made,
            f"The model has no tensor '{name}'. Its outputs are {', '.join(backbone.network.outputs)}.",
        )
    graph = backbone.graph(
        backbone.translate(settings.preprocessing(backbone.size, backbone.channels), names)
    )
    return graph, free_name(graph)


def _ultralytics(backbone: Backbone, settings: Config, head: _Keys) -> Model:
    head.refuse_others()
    return read_ultralytics(backbone, settings)


def _boxes(backbone: Backbone, settings: Config, head: _Keys) -> Model:
    names = [head.needed_text("boxes"), head.needed_text("scores")]
    nms = replace(head.nms(), box_format=head.choice("box_format", ("xyxy", "cxcywh")) or "xyxy")
    in_pixels = head.choice("box_unit", ("fraction", "pixel")) == "pixel"
    background = head.background(None)
    graph, name = _graph(backbone, settings, names, head)
    boxes, scores = graph.outputs
    box_shape, score_shape = graph.shapes[boxes], graph.shapes[scores]
    require(
        len(score_shape) == 3 and box_shape in ((*score_shape[:2], 4), (*score_shape[:2], 1, 4)),
        f"The head needs boxes of 1×N×4 and scores of 1×N×classes, not {show(box_shape)} and {show(score_shape)}.",
    )
    boxes = graph.add(f"{name}/boxes", Reshape((0, -1, 4)), boxes)
    if background is not None:
        require(
            score_shape[2] > 1 and background in (0, score_shape[2] - 1),
            f"The background must be the first or the last of several scores; the model has {score_shape[2]}.",
        )
        scores = graph.add(f"{name}/scores", Slice(2, 0, -1) if background else Slice(2, 1), scores)
    graph.add(name, nms, boxes, scores)
    return backbone.model(graph, _labels(graph, settings, background), "pixel" if in_pixels else "fraction")


def _region(backbone: Backbone, settings: Config, head: _Keys) -> Model:
    output = head.text("output") or settings.output or backbone.network.outputs[0]
    region = Region(head.anchors(), "softmax" if head.flag("softmax", True) else "sigmoid")
    nms = replace(head.nms(), box_format="cxcywh")
    graph, name = _graph(backbone, settings, [output], head)
    add_region_head(graph, name, graph.add(f"{name}/region", region, *graph.outputs), nms)
    return backbone.model(graph, _labels(graph, settings), "fraction")


def _yolo(backbone: Backbone, settings: Config, head: _Keys) -> Model:
    maps, nms = head.maps(), replace(head.nms(), box_format="cxcywh")
    regions = [Region(keys.anchors(), "sigmoid", keys.number("scale_xy", 1.0)) for keys in maps]
    graph, name = _graph(backbone, settings, [keys.needed_text("output") for keys in maps], head, *maps)
    rows = [
        graph.add(f"{name}/region{index}", region, output, IMAGE)
        for index, (region, output) in enumerate(zip(regions, graph.outputs, strict=True))
    ]
    add_region_head(graph, name, graph.add(f"{name}/rows", Concat(1), *rows), nms)
    return backbone.model(graph, _labels(graph, settings), "fraction")


def _ssd(backbone: Backbone, settings: Config, head: _Keys) -> Model:
    maps, nms, background = head.maps(), head.nms(), head.background(0)
    softmax = head.flag("softmax", True)
    layers = [_prior_box(keys) for keys in maps]
    names = [keys.needed_text(key) for key in ("offsets", "scores") for keys in maps]
    graph, name = _graph(backbone, settings, names, head, *maps)
    offset_maps, score_maps = graph.outputs[: len(maps)], graph.outputs[len(maps) :]
    priors = [
        graph.add(f"{name}/priors{index}", layer, source, IMAGE)
        for index, (layer, source) in enumerate(zip(layers, offset_maps, strict=True))
    ]
    classes = max(graph.shapes[score_maps[0]][1:2], default=0) // len(layers[0].sides)
    for layer, offsets, scores in zip(layers, offset_maps, score_maps, strict=True):
        count, grid = len(layer.sides), graph.shapes[offsets][2:]
        require(
            (graph.shapes[offsets], graph.shapes[scores])
            == ((1, count * 4, *grid), (1, count * classes, *grid)),
            f"'{offsets}' ({show(graph.shapes[offsets])}) and '{scores}' ({show(graph.shapes[scores])}) are not "
            f"maps of offsets and scores for {count} prior boxes per cell.",
        )

    def rows(part: str, sources: tuple[str, ...], length: int) -> str:
        joined = []
        for index, source in enumerate(sources):
            cells = graph.add(f"{name}/{part}{index}/cells", Transpose((0, 2, 3, 1)), source)
            joined.append(graph.add(f"{name}/{part}{index}/rows", Reshape((0, -1, length)), cells))
        return graph.add(f"{name}/all_{part}", Concat(1), *joined)

    offsets, scores = rows("offsets", offset_maps, 4), rows("scores", score_maps, classes)
    if softmax:
        scores = graph.add(f"{name}/softmax", Softmax(2), scores)
    all_priors = graph.add(f"{name}/priors", Concat(2), *priors)
    add_ssd_head(graph, name, offsets, scores, all_priors, classes=classes, nms=nms, background=background)
    return backbone.model(graph, _labels(graph, settings, background), "fraction")


def _prior_box(keys: _Keys) -> PriorBox:
    sizes = [keys.numbers(key) for key in ("min_sizes", "max_sizes", "aspect_ratios")]
    flip, step = keys.flag("flip", True), keys.number("step", None)
    try:
        sides = prior_sides(sizes[0], sizes[1], sizes[2], flip)
    except ModelError as error:
        raise ModelError(f"The config's [[head.maps]] {error}.") from None
    variances = tuple(keys.numbers("variances")) or PriorBox.variances
    steps = None if step is None else (step, step)
    return PriorBox(sides, variances, keys.flag("clip", False), steps, keys.number("offset", 0.5))


def _labels(graph: Graph, settings: Config, background: int | None = None) -> tuple[str, ...]:
    scores = graph.nodes[-1].inputs[1]
    return settings.labels(graph.shapes[scores][2], background=background)


HEADS: dict[str, Callable[[Backbone, Config, _Keys], Model]] = {
    "boxes": _boxes,
    "region": _region,
    "yolo": _yolo,
    "ssd": _ssd,
    "ultralytics": _ultralytics,
}
