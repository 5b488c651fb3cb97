"""One plain NumPy function per op, and a graph runner made of them."""

from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from detect.graph.nms import BOXES, COUNT, INDICES, SCORES
from tests.reference.dispatch import compute

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def run(graph, inputs):
    """Every tensor of the graph, by name."""
    values = {name: np.broadcast_to(np.float32(0), shape) for name, shape in graph.inputs.items()} | inputs
    for node in graph.nodes:
        results = compute(node.op, *(values[name] for name in node.inputs))
        for name, result in zip(node.outputs, results if node.op.extra_outputs else [results], strict=True):
            values[name] = np.asarray(result, graph.dtypes[name])
    return values


def kept_rows(outputs):
    """A model's outputs for its first image, as rows of x1, y1, x2, y2, score and class."""
    kept = 0, slice(outputs[COUNT][0])
    return np.column_stack([outputs[BOXES][kept], outputs[SCORES][kept], outputs[INDICES][kept][:, 1]])
