"""Replaces the attention blocks of YOLO10, 11, 12 and 26 with one op on feature maps.

Exported, such a block is a dozen moves, two matrix products and a softmax whose input is cells × cells.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.graph.algebra import Attention, MatMul
from detect.graph.editor import GraphEditor, Symbol
from detect.graph.elementwise import Softmax
from detect.graph.fuse_elementwise import unscaled
from detect.graph.movement import Slice, Transpose
from detect.graph.spatial import Conv
from detect.graph.tracing import MOVEMENT, Mismatch, expect, origins, trace

_SWAP = (0, 1, 3, 2)


class _Operand(NamedTuple):
    source: Symbol
    numbers: Array
    """Its places in the source, as (batch·areas, heads, cells, depth)."""
    factor: float


def fuse_attention(editor: GraphEditor) -> None:
    tensors = editor.symbols()
    products = [tensor for tensor in tensors if isinstance(tensor.op, MatMul)]
    readers = defaultdict(list)
    for tensor in tensors if products else ():
        for source in tensor.inputs:
            readers[source].append(tensor)

    def maps_from(source: Symbol, like: Symbol) -> list[Symbol]:
        """The tensors of one shape that moves make of `source`."""
        moved = [source]
        for tensor in moved:
            moved += [r for r in readers[tensor] if isinstance(r.op, MOVEMENT) and len(r.inputs) == 1]
        return [tensor for tensor in moved[1:] if tensor.shape == like.shape]

    for product in products:
        editor.scope = product.name
        with suppress(Mismatch, ModelError):
            attended, is_swapped, values = _attention(product)
            assert isinstance(attended.op, Attention)
            order = np.arange(np.prod(product.shape)).reshape(product.shape)
            # The values are also read as a map of their own, for a convolution that encodes position.
            for source, numbers, fused in (
                (product, order.transpose(_SWAP) if is_swapped else order, attended),
                (values.source, values.numbers, attended.inputs[2]),
            ):
                for tensor in reversed(maps_from(source, fused)):
                    if fused.op and np.array_equal(_by_head(trace(tensor)[1], attended.op), numbers):
                        editor.replace(tensor, fused.op, *fused.inputs)


def _attention(product: Symbol) -> tuple[Symbol, bool, _Operand]:
    """What the product comes to as a map, whether it has the cells last, and the values that it weighs."""
    left, right = product.inputs
    is_swapped = isinstance(right.op, Transpose) and right.op.order == _SWAP
    is_swapped = is_swapped and isinstance(right.inputs[0].op, Softmax)
    weights, weighed = (right.inputs[0], left) if is_swapped else (left, right)
    expect(isinstance(weights.op, Softmax) and weights.op.axis == 3 and weights.ndim == 4)
    logits, scale = unscaled(weights.inputs[0])
    expect(isinstance(logits.op, MatMul))
    operands = [
        _operand(*pair) for pair in zip((*logits.inputs, weighed), (False, True, is_swapped), strict=True)
    ]
    queries, keys, values = operands
    source = queries.source
    expect(source == keys.source == values.source and values.factor == 1)
    if not isinstance(conv := source.op, Conv) or conv.groups != 1:
        raise Mismatch

    batch, _, rows, columns = source.shape
    groups, heads, cells, _ = queries.numbers.shape
    expect(groups * cells == batch * rows * columns and groups % batch == 0)
    op = Attention(heads, scale * queries.factor * keys.factor, groups // batch)
    (everything,) = trace(source)[0].values()
    channels = [operand.numbers[0, :, 0].ravel() // (rows * columns) for operand in operands]
    for operand, taken in zip(operands, channels, strict=True):
        expect(operand.numbers.shape[:2] == (groups, heads) and taken.max() < source.shape[1])
        expect(np.array_equal(_by_head(everything[:, taken], op), operand.numbers))

    # With its filters sorted, the convolution puts the queries, keys and values in three runs of channels.
    order = np.concatenate(channels)
    sorted_source = source.inputs[0].then(replace(conv, weights=conv.weights[order], bias=conv.bias[order]))
    ends = np.cumsum([0, *map(len, channels)]).tolist()
    maps = [sorted_source.then(Slice(1, *ends[part : part + 2])) for part in range(3)]
    return source.editor.add(op, *maps), is_swapped, values


def _operand(tensor: Symbol, is_swapped: bool) -> _Operand:
    found = origins(tensor)
    expect(len(found) == 1 and tensor.ndim == 4)
    moved, factor = unscaled(found[0])
    (sources, inner), outer = trace(moved), trace(tensor)[1]
    expect(len(sources) == 1)
    numbers = inner.ravel()[outer]
    return _Operand(next(iter(sources)), numbers.transpose(_SWAP) if is_swapped else numbers, factor)


def _by_head(feature_map: Array, op: Attention) -> Array:
    batch, channels, _, _ = feature_map.shape
    split = feature_map.reshape(batch, op.heads, channels // op.heads, op.areas, -1)
    return split.transpose(0, 3, 1, 4, 2).reshape(batch * op.areas, op.heads, -1, channels // op.heads)
