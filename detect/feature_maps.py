"""A model's feature maps: taking them out, pooling a vector for each box, and going on from ones made elsewhere."""

from collections.abc import Mapping, Sequence

import numpy as np

from detect.arrays import Array
from detect.errors import InputError, ModelError
from detect.graph.elementwise import Activate, Affine, Binary
from detect.graph.graph import Graph
from detect.graph.movement import Reshape
from detect.graph.nms import BOXES, COUNT, FEATURES
from detect.graph.normalize import Normalize
from detect.graph.op import require, show
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.roi import RoiAlign, RoiPool, RoisOnMap
from detect.graph.spatial import Conv, Pool
from detect.model import Model


def head_inputs(graph: Graph) -> list[str]:
    """The last feature maps before the head."""
    per_region: set[str] = set()
    for node in graph.nodes:
        if isinstance(node.op, RoiPool | RoiAlign) or per_region.intersection(node.reads):
            per_region.add(node.name)
    needed, maps = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.name not in needed:
            continue
        is_layer = isinstance(node.op, Conv | Pool | Activate | Affine | Binary | Normalize)
        if is_layer and len(graph.shapes[node.name]) == 4 and node.name not in per_region:
            maps.append(node.name)
        else:
            needed.update(node.reads)
    return maps[::-1]


def backbone_map(graph: Graph) -> str:
    """The widest of the maps on which every head depends, and of those the last."""
    ancestors = [
        {node.name for node in graph.rebuilt(outputs=[name]).pruned().nodes} for name in head_inputs(graph)
    ]
    shared = set.intersection(*ancestors) if ancestors else set()
    maps = [
        node.name
        for node in reversed(graph.nodes)
        if node.name in shared
        and isinstance(node.op, Activate | Binary)
        and len(graph.shapes[node.name]) == 4
        and min(graph.shapes[node.name][2:]) > 1
    ]
    require(maps, "This model has no convolutional feature map to pool features from.")
    return max(maps, key=lambda name: graph.shapes[name][1])


def with_features(model: Model) -> Graph:
    """The model's graph with the output FEATURES: each kept box's mean over the backbone's map, as a unit vector."""
    source = backbone_map(model.graph)
    graph = model.graph.rebuilt(inputs={IMAGE_INFO: (1, 5)} | model.graph.inputs)
    channels = graph.shapes[source][1]
    rois = graph.add(
        "features/rois", RoisOnMap(model.box_unit == "fraction"), BOXES, COUNT, IMAGE_INFO, source, IMAGE
    )
    means = graph.add("features/means", RoiAlign((1, 1), aligned=True), source, rois)
    units = graph.add("features/units", Normalize(np.ones(channels, np.float32)), means)
    graph.outputs += (graph.add(FEATURES, Reshape((-1, channels)), units),)
    return graph


def tensor_of(model: Model, name: str) -> str:
    """The graph's name for a layer."""
    tensor = model.aliases.get(name, name)
    if tensor not in model.graph.shapes:
        listed = ", ".join(map(repr, head_inputs(model.graph)))
        raise InputError(f"The model has no layer '{name}'. Its head reads {listed}.")
    return tensor


class Cut:
    """The part of a graph that is downstream of the named maps, or of the head's one input."""

    def __init__(self, model: Model, graph: Graph, names: Sequence[str] | None) -> None:
        usual = head_inputs(graph)
        listed = ", ".join(f"'{name}' ({show(graph.shapes[name])})" for name in usual)
        self._advice = (
            f"At an input size of {show(graph.inputs[IMAGE][2:])}, the head of {model.name} reads {listed}."
        )
        if names is None and len(usual) != 1:
            raise InputError(f"This model needs several maps, by name, as in an .npz file. {self._advice}")
        self._tensors = {name: tensor_of(model, name) for name in (usual if names is None else names)}
        self._shapes = graph.shapes
        self.graph = graph.pruned(self._tensors.values())
        self._read = set(self.graph.read_inputs())
        if self._read - {IMAGE_INFO, *self._tensors.values()}:
            raise InputError(f"The head also depends on layers that these maps do not give. {self._advice}")
        weighted = [node.name for node in self.graph.nodes if isinstance(node.op, Conv | Affine | Normalize)]
        if weighted and not model.has_weights:
            raise ModelError(f"Layer '{weighted[0]}' comes after these maps, and needs the model's weights.")

    def inputs(self, maps: Array | Mapping[str, Array], info: tuple[float, ...]) -> dict[str, Array]:
        """What the graph reads, checked. `info` is the photo's IMAGE_INFO row."""
        arrays = {IMAGE_INFO: np.array([info], np.float32)}
        for name, tensor in self._tensors.items():
            array, shape = np.asarray(maps[name] if isinstance(maps, Mapping) else maps), self._shapes[tensor]
            if array.shape not in (shape, shape[1:]):
                raise InputError(
                    f"'{name}' must be {show(shape)}, not {show(array.shape)}. {self._advice} "
                    "For maps from another input size, set --imgsz."
                )
            if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
                raise InputError(f"'{name}' must hold finite numbers.")
            arrays[tensor] = array.reshape(shape)
        return {tensor: array for tensor, array in arrays.items() if tensor in self._read}
