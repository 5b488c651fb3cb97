"""Passes that spare a network the copies that it spells out as slices, reshapes and transposes."""

from dataclasses import replace
from itertools import product

import numpy as np

from detect.graph.editor import GraphEditor, Symbol
from detect.graph.graph import Graph
from detect.graph.movement import Concat, Reshape, Slice, Transpose
from detect.graph.op import Pair
from detect.graph.spatial import Conv, Interleave

_PHASES = list(product((0, 1), repeat=2))


def fuse_movement(graph: Graph) -> Graph:
    editor = GraphEditor(graph)
    changed = [tensor for tensor in editor.symbols() if _fuse_focus(tensor) or _fuse_channel_shuffle(tensor)]
    return editor.extract([Symbol(editor, name) for name in graph.outputs]) if changed else graph


def _fuse_focus(tensor: Symbol) -> bool:
    """A convolution over a map's four phases, stacked, is one of twice the size and stride over the map."""
    match tensor:
        case Symbol(Conv(stride=(1, 1), dilation=(1, 1), groups=1) as conv, [Symbol(Concat(1), parts)]):
            phases = [phase for part in parts if (phase := _phase(part))]
        case _:
            return False
    if len(parts) != 4 or sorted(start for _, start in phases) != _PHASES or len({x for x, _ in phases}) > 1:
        return False
    filters, depth, height, width = conv.weights.shape
    weights = np.empty((filters, depth // 4, 2 * height, 2 * width), conv.weights.dtype)
    for (_, (top, left)), part in zip(phases, np.split(conv.weights, 4, 1), strict=True):
        weights[..., top::2, left::2] = part
    top, left, bottom, right = (2 * pad for pad in conv.pads)
    wider = replace(conv, weights=weights, stride=(2, 2), pads=(top, left, bottom, right))
    tensor.editor.replace(tensor, wider, phases[0][0])
    return True


def _phase(tensor: Symbol) -> tuple[Symbol, Pair] | None:
    """The map of which this is every second row and column, and the first of those."""
    match tensor:
        case Symbol(Slice(step=2) as second, [Symbol(Slice(step=2) as first, [source])]) if {
            first.axis,
            second.axis,
        } == {2, 3} and source.shape[2:] == tuple(2 * side for side in tensor.shape[2:]):
            starts = {cut.axis: cut.indices(source.shape).start for cut in (first, second)}
            return source, (starts[2], starts[3])
    return None


def _fuse_channel_shuffle(tensor: Symbol) -> bool:
    """ShuffleNet's, of two groups."""
    match tensor:
        case Symbol(
            Reshape(),
            [
                Symbol(
                    Transpose((0, 2, 1, 3, 4)),
                    [Symbol(Reshape(), [Symbol(Concat(1), [a, b]) as both]) as groups],
                )
            ],
        ) if (
            a.ndim == 4
            and a.shape == b.shape
            and groups.shape == (a.shape[0], 2, *a.shape[1:])
            and tensor.shape == both.shape
        ):
            tensor.editor.replace(tensor, Interleave(), a, b)
            return True
    return False
