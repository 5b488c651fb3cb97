"""Rewrites that leave a graph's outputs as they are, and make it cheaper to run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detect.graph.elementwise import LINEAR, RELU, Activate, Affine, Binary
from detect.graph.fuse_movement import fuse_movement
from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Slice
from detect.graph.op import Op
from detect.graph.spatial import Conv, Pool


def optimised(graph: Graph) -> Graph:
    graph = fuse_movement(rejoin_slices(graph).pruned())
    graph = graph.rebuilt(fuse(graph))
    return graph.rebuilt(fuse(graph, lower=affine_as_conv))


def rejoin_slices(graph: Graph) -> Graph:
    """Where a Concat takes back all the pieces of a tensor in order, give it the tensor itself."""
    slices = {node.name: node for node in graph.nodes if isinstance(node.op, Slice)}

    def rejoined(node: Node) -> Node:
        if not isinstance(node.op, Concat):
            return node
        axis = node.op.axis % len(graph.shapes[node.name])
        inputs: list[str] = []
        source, first, covered = "", 0, 0
        for name in node.inputs:
            inputs.append(name)
            piece = slices.get(name)
            if not piece or not isinstance(piece.op, Slice):
                source = ""
                continue
            shape = graph.shapes[piece.inputs[0]]
            taken = piece.op.indices(shape)
            if taken.start == 0:
                source, first, covered = piece.inputs[0], len(inputs) - 1, 0
            is_next = (piece.inputs[0], taken.start, taken.step) == (source, covered, 1)
            if not is_next or piece.op.axis % len(shape) != axis:
                source = ""
            elif (covered := taken.stop) == shape[axis]:
                inputs[first:] = [source]
        return replace(node, inputs=tuple(inputs))

    return graph.rebuilt(map(rejoined, graph.nodes))


def fuse(graph: Graph, lower: Callable[[Op], Op] = lambda op: op) -> list[Node]:
    """Merge each node into the one that feeds it, where nothing else reads what lies between them."""
    readers = graph.reader_counts()
    for node in graph.nodes:
        readers.update(node.inputs[i] for i in node.op.shape_only_inputs if i < len(node.inputs))
    nodes: dict[str, Node] = {}
    places = {node.name: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        node = replace(node, op=lower(node.op), fused=node.parts)
        # The latest input first: merging into it keeps the order in which the layers run.
        for name in sorted(set(node.inputs) & nodes.keys(), key=places.__getitem__, reverse=True):
            others = tuple(other for other in node.inputs if other != name)
            same_shapes = all(graph.shapes[other] == graph.shapes[name] for other in others)
            if readers[name] == 1 and same_shapes and (op := _merged(nodes[name], node.op)):
                first = nodes.pop(name)
                node = Node(node.name, op, first.inputs + others, first.parts + node.parts)
                break
        nodes[node.name] = node
    return list(nodes.values())


def affine_as_conv(op: Op) -> Op:
    """A batch norm with no convolution before it is a 1×1 depthwise convolution."""
    if not isinstance(op, Affine):
        return op
    return Conv(op.scale.reshape(-1, 1, 1, 1), op.shift, groups=op.scale.size)


def _merged(first: Node, then: Op) -> Op | None:
    match first.op, then:
        case Conv(pool=None) as conv, _ if len(first.inputs) == 1:
            return _conv_ending(conv, then)
        case Conv(final_activation=final) as conv, Activate(activation) if (
            len(first.inputs) == 2 and final == LINEAR and activation.is_piecewise_linear
        ):
            return replace(conv, final_activation=activation)
        case Binary() as binary, Activate(activation) if binary.activation == LINEAR:
            return replace(binary, activation=activation)
        case Affine() as affine, Affine(scale, shift):
            return Affine(affine.scale * scale, affine.shift * scale + shift)
    return None


def _conv_ending(conv: Conv, then: Op) -> Conv | None:
    match then:
        case Affine(scale, shift) if conv.activation == LINEAR:
            total = scale if conv.scale is None else conv.scale * scale
            return replace(conv, scale=total, bias=conv.bias.astype(np.float32) * scale + shift)
        case Affine(scale, shift) if conv.activation == RELU and (scale > 0).all() and not shift.any():
            scaled = _conv_ending(replace(conv, activation=LINEAR), then)
            return scaled and replace(scaled, activation=RELU)
        case Activate(activation) if conv.activation == LINEAR:
            return replace(conv, activation=activation)
        case Binary("add", activation) if activation.is_piecewise_linear:
            return replace(conv, final_activation=activation)
        case Pool("max", (2, 2), (2, 2), (0, 0, 0 | 1, 0 | 1)) if not conv.is_depthwise:
            # Kernels pool before they activate, which needs an activation that never falls.
            rises = conv.activation.is_piecewise_linear and conv.activation.slope >= 0
            return replace(conv, pool=then) if rises else None
    return None
