"""One plain NumPy function per op, and a graph runner made of them."""

from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from tests.reference.dispatch import compute

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def run(graph, inputs):
    """Every tensor of the graph, by name."""
    values = {name: np.broadcast_to(np.float32(0), shape) for name, shape in graph.inputs.items()} | inputs
    for node in graph.nodes:
        values[node.name] = np.asarray(compute(node.op, *(values[name] for name in node.inputs)), np.float32)
    return values
