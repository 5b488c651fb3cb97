"""The ONNX reader."""

from pathlib import Path

from detect.errors import ModelError
from detect.formats.config import Config
from detect.formats.heads import attach_head
from detect.formats.onnx.file import OnnxFile, read_file
from detect.formats.onnx.quantised import dequantised
from detect.formats.onnx.translate import translate
from detect.formats.onnx.values import as_symbol, editing, transposed
from detect.graph.editor import Symbol
from detect.graph.fuse_attention import fuse_attention
from detect.graph.fuse_elementwise import fuse_activations, fuse_affines
from detect.graph.graph import MAX_ELEMENTS, Graph
from detect.graph.op import Pair, require, show
from detect.graph.preprocessing import IMAGE
from detect.heads.head import Backbone
from detect.heads.metadata import Metadata, read_metadata
from detect.model import Model

DEFAULT_SIZE = (640, 640)
PASSES = (fuse_activations, fuse_affines, fuse_attention)
"""They undo what exporters do to the ops that we have kernels for."""


def read(network: Path, weights: Path | None, config: Config) -> Model:
    """An ONNX file holds its own weights, or names the files that do."""
    file = read_file(network)
    return attach_head(read_backbone(file, config.size), config, file.data_files)


def read_backbone(file: OnnxFile, wanted_size: Pair | None = None) -> Backbone:
    file, metadata = dequantised(file), read_metadata(file.metadata)
    require(
        len(file.inputs) == 1,
        f"The model has {len(file.inputs)} inputs ({', '.join(file.inputs)}); "
        "a detector needs just one, the image.",
    )
    ((name, declared),) = file.inputs.items()
    require(
        len(declared.sizes) == 4 and (declared.sizes[1] in (1, 3) or declared.sizes[3] in (1, 3)),
        f"The model's input '{name}' is not a batch of images with one channel or three.",
    )
    require(
        declared.is_float, "The model takes integers, and does not say their scale. Export it as float32."
    )
    order = (0, 1, 2, 3) if declared.sizes[1] in (1, 3) else (0, 2, 3, 1)
    batch, depth, height, width = (declared.sizes[order.index(axis)] for axis in range(4))
    size = _input_size(height, width, wanted_size, metadata)
    shape = batch or 1, depth or 3, *size
    require(
        shape[0] * shape[1] * size[0] * size[1] <= MAX_ELEMENTS, f"An input of {show(shape)} is too large."
    )

    with editing(Graph({IMAGE: shape})) as editor:
        image = Symbol(editor, IMAGE)
        values = translate(file, {name: transposed(image, *order)})
        for name in file.outputs:
            require(name in values, f"The model has no tensor '{name}' that detect can compute.")
        outputs = {name: as_symbol(values[name]) for name in file.outputs}
    for rewrite in PASSES:
        rewrite(editor)
    tensors = {name: value for name, value in values.items() if isinstance(value, Symbol)}
    return Backbone(image, outputs, tensors | outputs, metadata, (height, width))


def _input_size(height: int | None, width: int | None, wanted: Pair | None, metadata: Metadata) -> Pair:
    """`height` and `width` are None where the file leaves them open."""
    size = wanted or ((height, width) if height and width else metadata.size or DEFAULT_SIZE)
    if height not in (None, size[0]) or width not in (None, size[1]):
        raise ModelError(
            f"The model was exported for a size of {width or 'any'}×{height or 'any'}, "
            f"so it cannot run at {show(size[::-1])}. Export it at that size, or with a dynamic one."
        )
    stride = metadata.stride
    if stride and not (height or width) and (size[0] % stride or size[1] % stride):
        raise ModelError(f"This model's input size must be a multiple of {stride}, not {show(size[::-1])}.")
    return size
