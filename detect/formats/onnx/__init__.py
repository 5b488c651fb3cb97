"""The ONNX reader."""

from math import prod
from pathlib import Path

from detect.errors import UnknownHeadError
from detect.formats.config import Config
from detect.formats.heads import attach_head, choose_head, headless
from detect.formats.onnx.file import OnnxFile, read_file
from detect.formats.onnx.inputs import extra_input, image_input, input_size
from detect.formats.onnx.quantised import dequantised
from detect.formats.onnx.translate import translate
from detect.formats.onnx.values import as_symbol, editing, transposed
from detect.graph.editor import Symbol
from detect.graph.fuse_attention import fuse_attention
from detect.graph.fuse_elementwise import fuse_activations, fuse_affines
from detect.graph.fuse_tokens import fuse_layer_norms, fuse_token_attention, lift_to_maps
from detect.graph.graph import MAX_ELEMENTS, Graph
from detect.graph.op import Pair, require, show
from detect.graph.preprocessing import IMAGE
from detect.heads.head import Backbone
from detect.heads.metadata import read_metadata
from detect.model import Model

PASSES = (
    fuse_activations,
    fuse_layer_norms,
    fuse_affines,
    fuse_attention,
    fuse_token_attention,
    lift_to_maps,
)
"""They undo what exporters do to the ops that we have kernels for."""


def read(network: Path, weights: Path | None, config: Config) -> Model:
    """An ONNX file holds its own weights, or names the files that do."""
    file = read_file(network)
    backbone = read_backbone(file, config.size)
    try:
        backbone, head = choose_head(backbone, config)
    except UnknownHeadError:
        if not config.is_timed:
            raise
        return headless(backbone, config)
    is_open = not (config.size or backbone.metadata.size or any(backbone.fixed_size))
    if is_open and head.input.size not in (None, backbone.size):
        backbone, head = choose_head(read_backbone(file, head.input.size), config)
    return attach_head(backbone, head, config, file.data_files)


def read_backbone(file: OnnxFile, wanted_size: Pair | None = None) -> Backbone:
    file, metadata = dequantised(file), read_metadata(file.metadata)
    name, order = image_input(file)
    declared = file.inputs[name]
    require(
        declared.is_float, "The model takes integers, and does not say their scale. Export it as float32."
    )
    batch, depth, height, width = (declared.sizes[order.index(axis)] for axis in range(4))
    size = input_size(height, width, wanted_size, metadata)
    shape = batch or 1, depth or 3, *size
    require(prod(shape) <= MAX_ELEMENTS, f"An input of {show(shape)} is too large.")
    extras = {other: extra_input(other, file.inputs[other], shape) for other in file.inputs if other != name}

    with editing(Graph({IMAGE: shape})) as editor:
        image = Symbol(editor, IMAGE)
        values = translate(file, {name: transposed(image, *order), **extras})
        for name in file.outputs:
            require(name in values, f"The model has no tensor '{name}' that detect can compute.")
        outputs = {name: as_symbol(values[name]) for name in file.outputs}
    for rewrite in PASSES:
        rewrite(editor)
    tensors = {name: value for name, value in values.items() if isinstance(value, Symbol)}
    return Backbone(image, outputs, tensors | outputs, metadata, (height, width))
