"""The ONNX reader."""

from pathlib import Path
from typing import NoReturn

from detect.errors import ModelError
from detect.formats.config import Config
from detect.formats.onnx.backbone import Backbone
from detect.formats.onnx.heads import read_with_head
from detect.formats.onnx.network import read_network
from detect.formats.onnx.tensors import Tensor
from detect.formats.onnx.ultralytics import (
    DEFAULT_SIZE,
    is_ultralytics,
    known_head,
    read_ultralytics,
    refuse_other_tasks,
)
from detect.graph.op import Pair, require, show
from detect.graph.preprocessing import Preprocessing
from detect.model import Model


def read(network: Path, weights: Path | None, settings: Config) -> Model:
    """An ONNX file holds its own weights, or names the files that do."""
    content = read_network(network)
    refuse_other_tasks(content)
    backbone = Backbone(content)
    if settings.head:
        return read_with_head(backbone, settings)
    if not is_ultralytics(content):
        size = backbone.size or settings.size or DEFAULT_SIZE
        outputs = backbone.translate(Preprocessing(size), content.outputs)
        # Tools that rewrite a model often drop its metadata.
        if len(outputs) > 1 or not known_head(outputs[0], backbone.image):
            _refuse_unknown(dict(zip(content.outputs, outputs, strict=True)), size)
    return read_ultralytics(backbone, settings)


def _refuse_unknown(outputs: dict[str, Tensor], size: Pair) -> NoReturn:
    shapes = [output.shape for output in outputs.values()]
    listed = ", ".join(f"'{name}' ({show(output.shape)})" for name, output in outputs.items())
    require(
        any(sum(side > 1 for side in shape[1:]) > 1 or shape[:1] > (1,) for shape in shapes),
        f"This looks like a classifier, since its output is {listed}; detect runs box detectors only.",
    )
    require(
        all(shape[-2:] != size for shape in shapes),
        f"This looks like a segmentation model, since its output is {listed}; detect runs box detectors only.",
    )
    raise ModelError(
        f"The model does not say how its outputs become boxes: {listed}. "
        "Describe it in a .toml config with a [head] table (see docs/onnx.md), and give that to -m."
    )
