"""Cuts a model's graph at feature maps that were made elsewhere."""

from collections.abc import Mapping

import numpy as np

from detect.arrays import Array
from detect.errors import InputError, ModelError
from detect.graph.elementwise import Activate, Affine, Binary
from detect.graph.graph import Graph
from detect.graph.normalize import Normalize
from detect.graph.op import show
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Conv, Pool
from detect.models.model import Model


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


def graph_from_maps(
    model: Model, graph: Graph, maps: Array | Mapping[str, Array]
) -> tuple[Graph, dict[str, Array]]:
    """The part of the graph that is downstream of the maps, and the maps by its names."""
    usual = head_inputs(graph)
    listed = ", ".join(f"'{name}' ({show(graph.shapes[name])})" for name in usual)
    advice = f"At an input size of {show(graph.inputs[IMAGE][2:])}, the head of {model.name} reads {listed}."
    if not isinstance(maps, Mapping):
        if len(usual) != 1:
            raise InputError(f"This model needs several maps, by name, as in an .npz file. {advice}")
        maps = {usual[0]: maps}
    arrays = {}
    for given, values in maps.items():
        name, array = model.aliases.get(given, given), np.asarray(values)
        if name not in graph.shapes:
            raise InputError(f"The model has no layer '{given}'. {advice}")
        shape = graph.shapes[name]
        if array.shape not in (shape, shape[1:]):
            raise InputError(
                f"'{given}' must be {show(shape)}, not {show(array.shape)}. {advice} "
                "For maps from another input size, set --imgsz."
            )
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise InputError(f"'{given}' must hold finite numbers.")
        arrays[name] = array.reshape(shape)
    graph = graph.pruned(arrays)
    if set(graph.read_inputs()) - {IMAGE_INFO, *arrays}:
        raise InputError(f"The head also depends on layers that these maps do not give. {advice}")
    weighted = [node.name for node in graph.nodes if isinstance(node.op, Conv | Affine | Normalize)]
    if weighted and not model.has_weights:
        raise ModelError(f"Layer '{weighted[0]}' comes after these maps, and needs the model's weights.")
    return graph, {name: arrays[name] for name in graph.read_inputs() if name in arrays}
