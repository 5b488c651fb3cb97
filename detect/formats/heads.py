"""Makes a Model of a backbone, with the head that its config describes or else that of its family."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from detect.formats.config import Config, convert_table
from detect.graph.dynamic_shapes import takes_any_batch, takes_any_size
from detect.graph.editor import refuse_foreign, upstream
from detect.graph.nms import add_outputs
from detect.graph.op import require
from detect.graph.preprocessing import IMAGE, Preprocessing
from detect.heads import recognise
from detect.heads.configured import KINDS, HeadTable
from detect.heads.head import Backbone, Head
from detect.model import Model

HEAD_NAME = "detections"


def attach_head(backbone: Backbone, config: Config, files: tuple[Path, ...]) -> Model:
    editor = backbone.image.editor
    editor.scope = HEAD_NAME
    head = _head_table(config).build(backbone) if config.head else recognise(backbone)
    ends = [head.boxes, head.scores]
    refuse_foreign(ends)
    require(backbone.image in upstream(ends), "The model's outputs do not depend on the image.")
    batch, *image_shape = backbone.image.shape
    batches = takes_any_batch(backbone.image, ends)
    require(batch == 1 or batches, f"The model only takes batches of {batch}. Export it for 1.")

    nms = editor.add(head.nms, *ends, name=HEAD_NAME)
    graph = editor.extract([nms])
    if batch > 1:
        graph = graph.rebuilt(inputs={IMAGE: (1, *image_shape)})
    add_outputs(graph, nms.name)
    aliases = {
        name: tensor.name
        for name, tensor in backbone.tensors.items()
        if tensor.name in graph.shapes and name not in graph.shapes
    }
    labels = config.labels(head.scores.shape[2], background=head.background, stated=head.labels)
    preprocessing = _preprocessing(backbone, head, config)
    return Model("", graph, preprocessing, labels, head.box_unit, batches, files=files, aliases=aliases)


def _preprocessing(backbone: Backbone, head: Head, config: Config) -> Preprocessing:
    pixels = head.input
    channels = "gray" if backbone.image.shape[1] == 1 else pixels.channels
    size = backbone.size if all(backbone.fixed_size) or pixels.scale else None
    chosen = config.preprocessing(size, channels, pixels.mean, pixels.scale, pixels.fit, pixels.fill)
    require(chosen.fit != "zoom", "An ONNX model runs at one size, so its fit cannot be 'zoom'.")
    if head.maps and not any(backbone.fixed_size) and takes_any_size(head.maps):
        return replace(chosen, stride=backbone.metadata.stride)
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
