"""Detector families. Each file says how to recognise one, what input it takes, and how it is decoded."""

from collections.abc import Callable
from contextlib import suppress

from detect.errors import ModelError
from detect.graph.editor import refuse_foreign
from detect.graph.op import require, show
from detect.graph.tracing import Mismatch
from detect.heads import ultralytics
from detect.heads.head import Backbone, Head

FAMILIES: list[Callable[[Backbone], Head]] = [ultralytics.recognise]
"""Each raises Mismatch for a network of another family."""


def recognise(backbone: Backbone) -> Head:
    for family in FAMILIES:
        with suppress(Mismatch):
            return family(backbone)
    refuse_foreign(backbone.outputs.values())
    shapes = [output.shape for output in backbone.outputs.values()]
    listed = ", ".join(f"'{name}' ({show(output.shape)})" for name, output in backbone.outputs.items())
    require(
        any(sum(side > 1 for side in shape[1:]) > 1 or shape[:1] > (1,) for shape in shapes),
        f"This looks like a classifier, since its output is {listed}; detect runs box detectors only.",
    )
    require(
        all(shape[-2:] != backbone.size for shape in shapes),
        f"This looks like a segmentation model, since its output is {listed}; detect runs box detectors only.",
    )
    raise ModelError(
        f"The model does not say how its outputs become boxes: {listed}. "
        "Describe it in a .toml config with a [head] table (see docs/onnx.md), and give that to -m."
    )
