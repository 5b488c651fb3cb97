"""What a layer's converter works with."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from detect.arrays import Floats
from detect.formats.caffe.prototxt import Block
from detect.formats.caffe.weights import Weights
from detect.formats.caffe.wiring import MAX_LAYERS, Layer
from detect.graph.graph import MAX_ELEMENTS, Graph
from detect.graph.op import Op, Shape, require, show

MAX_CHANNELS = 1 << 15


@dataclass(frozen=True)
class LayerBuilder:
    """One layer on its way into the graph."""

    graph: Graph
    layer: Layer
    name: str
    """For the node that gives its result."""
    inputs: list[str]
    stored: Weights | None

    def parameters(self, key: str) -> Block:
        return self.layer.block.block(f"{key}_param")

    def takes(self, *counts: int) -> list[str]:
        """The inputs, which must be one of so many."""
        count = len(self.inputs)
        require(count in counts, f"needs {' or '.join(map(str, counts))} bottoms, but has {count}")
        return self.inputs

    @property
    def source(self) -> str:
        return self.takes(1)[0]

    @property
    def shape(self) -> Shape:
        """Of the first input."""
        return self.graph.shapes[self.inputs[0]]

    def add(self, op: Op, *inputs: str, part: str = "") -> str:
        """Append the layer's result, or a `part` of the work. The input defaults to the layer's only one."""
        require(len(self.graph.nodes) < 2 * MAX_LAYERS, f"takes the network past {2 * MAX_LAYERS} operations")
        name = unused_name(self.graph, f"{self.name}/{part}") if part else self.name
        return self.graph.add(name, op, *(inputs or [self.source]))

    def weights(self, *shapes: Shape, placeholders: tuple[float, ...] = (0, 0)) -> list[Floats]:
        """The layer's arrays, which must have these shapes; `placeholders` fill them when there is no file."""
        for shape in shapes:
            require(
                min(shape) > 0 and shape[0] <= MAX_CHANNELS and prod(shape) <= MAX_ELEMENTS,
                f"would have weights of {show(shape)}, which is empty or beyond the limit",
            )
        if self.stored is None:
            pairs = zip(placeholders, shapes, strict=False)
            return [np.broadcast_to(np.float32(value), shape) for value, shape in pairs]
        arrays = self.stored(self.layer.name)
        require(arrays, "has no weights in the weights file, which may belong to another network")
        require(
            [_squeezed(array.shape) for array in arrays] == list(map(_squeezed, shapes)),
            f"needs weights of {' and '.join(map(show, shapes))}, but the weights file has "
            + " and ".join(show(array.shape) for array in arrays[:4]),
        )
        return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]


Converter = Callable[[LayerBuilder], str | list[str]]
"""Appends a layer's nodes, and gives the tensor of each top."""


def unused_name(graph: Graph, name: str) -> str:
    """Caffe lets layers share a name."""
    while name in graph.shapes:
        name = f"{name}#{len(graph.nodes)}"
    return name


def _squeezed(shape: Shape) -> Shape:
    """Old files pad every shape to four axes."""
    return tuple(size for size in shape if size != 1)
