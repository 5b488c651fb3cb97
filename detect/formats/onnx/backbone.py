"""The part of a model that an ONNX file holds, from the photo to the tensors that a head reads."""

from collections.abc import Iterable, Sequence
from typing import Literal

from detect.errors import ModelError
from detect.formats.config import Channels
from detect.formats.onnx.attention import fuse_attention
from detect.formats.onnx.freedom import takes_any_batch
from detect.formats.onnx.network import Network
from detect.formats.onnx.tensors import Tensor, as_graph, as_tensor, transposed, upstream
from detect.formats.onnx.translate import translate
from detect.graph.graph import MAX_ELEMENTS, Graph
from detect.graph.nms import add_outputs
from detect.graph.op import Pair, require, show
from detect.graph.preprocessing import IMAGE, Preprocessing
from detect.model import Model


class Backbone:
    """Used in order: `translate`, then `graph`, to which a head is added, then `model`."""

    def __init__(self, network: Network) -> None:
        require(
            len(network.inputs) == 1,
            f"The model has {len(network.inputs)} inputs ({', '.join(network.inputs)}); "
            "a detector needs just one, the image.",
        )
        ((self._input_name, image),) = network.inputs.items()
        require(
            len(image.sizes) == 4 and (image.sizes[1] in (1, 3) or image.sizes[3] in (1, 3)),
            f"The model's input '{self._input_name}' is not a batch of images with one channel or three.",
        )
        require(image.is_float, "The model takes integers, as quantised models do. Export it as float32.")
        self.network = network
        self._order = (0, 1, 2, 3) if image.sizes[1] in (1, 3) else (0, 2, 3, 1)
        self._sizes = [image.sizes[self._order.index(axis)] for axis in range(4)]
        _, depth, height, width = self._sizes
        self.channels: Channels = "gray" if depth == 1 else "rgb"
        self.size: Pair | None = (height, width) if height and width else None
        """None if the file leaves it open."""
        self.is_size_free = not (height or width)

    def translate(self, preprocessing: Preprocessing, names: Iterable[str]) -> list[Tensor]:
        """The named tensors, for images of this size."""
        size = preprocessing.size
        require(preprocessing.fit != "zoom", "An ONNX model runs at one size, so its fit cannot be 'zoom'.")
        if any(fixed not in (None, wanted) for fixed, wanted in zip(self._sizes[2:], size, strict=True)):
            raise ModelError(
                f"The model was exported for a size of {self._sizes[3] or 'any'}×{self._sizes[2] or 'any'}, "
                f"so it cannot run at {size[1]}×{size[0]}. Export it at that size, or with a dynamic one."
            )
        shape = (self._sizes[0] or 1, self._sizes[1] or 3, *size)
        require(
            shape[0] * shape[1] * size[0] * size[1] <= MAX_ELEMENTS,
            f"An input of {show(shape)} is too large.",
        )
        self._preprocessing = preprocessing
        self.image = Tensor(shape, name=IMAGE)
        network = self.network.up_to(names)
        self._values = translate(network, {self._input_name: transposed(self.image, *self._order)})
        ends = [as_tensor(self._values[name]) for name in network.outputs]
        fuse_attention(ends)
        return ends

    def graph(self, ends: Sequence[Tensor]) -> Graph:
        """For one photo, with `ends` as its outputs."""
        batch, *rest = self.image.shape
        require(self.image in upstream(ends), "The model's outputs do not depend on the image.")
        self._batches = takes_any_batch(self.image, ends)
        require(batch == 1 or self._batches, f"The model only takes batches of {batch}. Export it for 1.")
        graph = as_graph([self.image], ends)
        return graph if batch == 1 else graph.rebuilt(inputs={IMAGE: (1, *rest)})

    def model(self, graph: Graph, labels: tuple[str, ...], box_unit: Literal["fraction", "pixel"]) -> Model:
        """`graph` ends in its Nms by now."""
        add_outputs(graph, graph.nodes[-1].name)
        aliases = {
            name: value.name
            for name, value in self._values.items()
            if isinstance(value, Tensor) and value.name in graph.shapes and name not in graph.shapes
        }
        files = self.network.data_files
        return Model(
            "", graph, self._preprocessing, labels, box_unit, self._batches, files=files, aliases=aliases
        )


def free_name(graph: Graph, name: str = "detections") -> str:
    """A name for a head, and a prefix for its parts, that the file has not taken."""
    while any(taken.split("/")[0] == name for taken in graph.shapes):
        name += "_"
    return name
