"""Our graph in the form that other runtimes' converters give: batch norm folded, and nothing else fused."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from detect.graph.elementwise import LINEAR, Binary
from detect.graph.graph import Graph, Node
from detect.graph.op import Shape
from detect.graph.passes import optimised
from detect.graph.spatial import Conv, Pads, Pool


def lowered(graph: Graph, outputs: Sequence[str] | None = None, given: Sequence[str] = ()) -> Graph:
    """The part of a graph that leads from its inputs, or the `given` tensors, to these outputs."""
    part = optimised(graph.rebuilt(outputs=outputs).pruned(given))
    return part.rebuilt(piece for node in part.nodes for piece in _unfused(node))


def _unfused(node: Node) -> Iterator[Node]:
    if not isinstance(conv := node.op, Conv):
        yield node
        return
    weights = np.ascontiguousarray(conv.weights, np.float32)
    if conv.scale is not None:
        weights = weights * conv.scale.astype(np.float32)[:, None, None, None]
    bias = conv.bias.astype(np.float32)
    plain = replace(conv, weights=weights, bias=bias, scale=None, final_activation=LINEAR, pool=None)
    pieces = [Node(f"{node.name}:conv", plain, node.inputs[:1])]
    if residual := node.inputs[1:]:
        pieces.append(
            Node(f"{node.name}:add", Binary("add", conv.final_activation), (pieces[-1].name, *residual))
        )
    if conv.pool:
        pieces.append(Node(node.name, conv.pool, (pieces[-1].name,)))
    yield from pieces[:-1]
    yield replace(pieces[-1], name=node.name)


def floor_pads(pool: Pool, source: Shape) -> Pads:
    """The padding that gives the pool's output when its size is rounded down."""
    size = pool.shape(source)[2:]
    bottom, right = (
        max((size[axis] - 1) * pool.stride[axis] + pool.kernel[axis] - source[2 + axis] - pool.pads[axis], 0)
        for axis in (0, 1)
    )
    return *pool.pads[:2], max(bottom, pool.pads[2]), max(right, pool.pads[3])


def is_dense(conv: Conv, source: Shape) -> bool:
    """Whether it is a fully connected layer, which peers run faster as a matrix product."""
    return conv.kernel == source[2:] and conv.groups == 1 and not any(conv.pads)
