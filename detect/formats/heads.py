"""Makes a Model of a backbone, with the head that its config describes or else that of its family."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from detect.errors import ModelError
from detect.formats.assumptions import assumptions, coco_names
from detect.formats.config import Channels, Config, convert_table
from detect.graph.dynamic_shapes import takes_any_batch, takes_any_size
from detect.graph.editor import Symbol, refuse_foreign, upstream
from detect.graph.movement import Identity
from detect.graph.nms import KEYPOINTS, add_outputs
from detect.graph.op import require
from detect.graph.preprocessing import IMAGE, Preprocessing
from detect.heads import recognise
from detect.heads.configured import KINDS, Family, HeadTable
from detect.heads.head import Backbone, Head
from detect.model import Model

HEAD_NAME = "detections"


def choose_head(backbone: Backbone, config: Config) -> tuple[Backbone, Head]:
    """The backbone comes back with what the user says of it."""
    backbone.image.editor.scope = HEAD_NAME
    family, anchors = config.options.get("family"), config.options.get("anchors")
    if config.head and not family:
        table = _head_table(config)
        if not isinstance(table, Family):
            require(not anchors, "The config describes this model's head, so give any anchors there.")
            return backbone, replace(table.build(backbone), is_verified=False)
        family, anchors = config.head["kind"], anchors or [side for pair in table.anchors for side in pair]
    backbone = replace(backbone, family=family, anchors=anchors or ())
    head = recognise(backbone)
    require(head.anchors or not anchors, f"This {head.family} model takes no anchors, or holds its own.")
    return backbone, head


def attach_head(backbone: Backbone, head: Head, config: Config, files: tuple[Path, ...] = ()) -> Model:
    editor = backbone.image.editor
    ends = [head.boxes, head.scores]
    refuse_foreign(ends)
    require(backbone.image in upstream(ends), "The model's outputs do not depend on the image.")
    batch, *image_shape = backbone.image.shape
    batches = takes_any_batch(backbone.image, ends)
    require(batch == 1 or batches, f"The model only takes batches of {batch}. Export it for 1.")

    nms = editor.add(head.nms, *ends, name=HEAD_NAME)
    keypoints = [head.keypoints(nms).name] if head.keypoints else []
    graph = editor.extract([nms, *(Symbol(editor, name) for name in keypoints)])
    if batch > 1:
        graph = graph.rebuilt(inputs={IMAGE: (1, *image_shape)})
    add_outputs(graph, nms.name)
    graph.outputs += tuple(graph.add(KEYPOINTS, Identity(), name) for name in keypoints)
    aliases = {
        name: tensor.name
        for name, tensor in backbone.tensors.items()
        if tensor.name in graph.shapes and name not in graph.shapes
    }
    labels, preprocessing = _labels(backbone, head, config), _preprocessing(backbone, head, config)
    return Model(
        "",
        graph,
        preprocessing,
        labels,
        head.box_unit,
        batches,
        files=files,
        aliases=aliases,
        assumptions=assumptions(backbone, head, config, preprocessing, labels),
        is_verified=head.is_verified,
    )


def headless(backbone: Backbone, config: Config) -> Model:
    """For timing: the network as it is, with its own outputs."""
    ends = list(backbone.predictions.tensors)
    refuse_foreign(ends)
    require(backbone.image in upstream(ends), "The model's outputs do not depend on the image.")
    channels: Channels = "gray" if backbone.image.shape[1] == 1 else "rgb"
    preprocessing = config.preprocessing(backbone.size, channels, scale=(1 / 255,) * 3)
    batches = takes_any_batch(backbone.image, ends)
    return Model("", backbone.image.editor.extract(ends), preprocessing, (), batches=batches, has_head=False)


def _labels(backbone: Backbone, head: Head, config: Config) -> tuple[str, ...]:
    count, stated = head.scores.shape[2], (head.family and backbone.metadata.names) or None
    if stated and len(stated) != count:
        raise ModelError(f"The model names {len(stated)} classes, but scores {count}.")
    if config.names is None and head.family and not stated:
        stated = head.labels or coco_names(count)
    return config.labels(count, background=head.background, stated=stated)


def _preprocessing(backbone: Backbone, head: Head, config: Config) -> Preprocessing:
    pixels = head.input
    channels = "gray" if backbone.image.shape[1] == 1 else pixels.channels
    size = backbone.size if all(backbone.fixed_size) or pixels.scale else None
    chosen = config.preprocessing(size, channels, pixels.mean, pixels.scale, pixels.fit, pixels.fill)
    require(chosen.fit != "zoom", "This model runs at one size, so its fit cannot be 'zoom'.")
    stride = backbone.metadata.stride or head.stride
    is_open = head.maps and not any(backbone.fixed_size) and takes_any_size(head.maps)
    if is_open and stride and all(side % stride == 0 for side in chosen.size):
        return replace(chosen, stride=stride)
    return chosen


def _head_table(config: Config) -> HeadTable:
    values, where = dict(config.head), "The config's [head]"
    kind = values.pop("kind", None)
    require(kind, f"{where} needs a 'kind': one of {', '.join(KINDS)}.")
    require(kind in tuple(KINDS), f"{where}: 'kind' must be one of {', '.join(KINDS)}, not {kind!r}.")
    if kind == "region" and config.output:
        values.setdefault("output", config.output)
    schema = KINDS[kind]
    if schema.map_table and isinstance(maps := values.get("maps"), list):
        for number, table in enumerate(maps, 1):
            if isinstance(table, dict):
                _convert(table, schema.map_table, f"The config's [[head.maps]] number {number}")
    return _convert(values, schema, where)


def _convert[T: Struct](values: Mapping[str, Any], schema: type[T], where: str) -> T:
    for field in structs.fields(schema):
        wanted = "a [[head.maps]] table for each feature map" if field.name == "maps" else repr(field.name)
        require(field.name in values or not field.required, f"{where} needs {wanted}.")
    return convert_table(values, schema, where)
