"""Passes for transformers, whose tensors are (..., tokens, channels).

A linear layer is a 1×1 convolution over a view of the tokens as a one-row feature map. These passes move the rest of
a block onto such maps too, where it fuses as in any other network.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from detect.arrays import Floats
from detect.errors import ModelError
from detect.graph.algebra import Attention, MatMul, Reduce
from detect.graph.editor import GraphEditor, Symbol
from detect.graph.elementwise import Activate, Affine, Binary, Softmax
from detect.graph.fuse_elementwise import scalar_of, unscaled
from detect.graph.movement import Constant, Reshape, Transpose
from detect.graph.normalize import LayerNorm
from detect.graph.op import Shape

_TO_MAP, _TO_TOKENS = (0, 3, 1, 2), (0, 2, 3, 1)


def fuse_layer_norms(editor: GraphEditor) -> None:
    """Before opset 17 it is spelled out, in steps whose squares float16 could not hold."""
    for tensor in editor.symbols():
        match tensor:
            case Symbol(
                Binary("div"),
                [Symbol(Binary("sub"), [x, mean]) as centred, Symbol(Binary("pow"), [padded, half])],
            ):
                if scalar_of(half) == 0.5 and (op := _layer_norm(x, mean, centred, padded)):
                    editor.replace(tensor, op, x)
            case Symbol(Binary("mul" | "add" as function), [Symbol(LayerNorm() as norm, [x]), other]):
                if (values := _along(other, tensor, norm.axis)) is not None and tensor.shape == x.shape:
                    scale, shift = (values, 0) if function == "mul" else (1, values)
                    editor.replace(
                        tensor, replace(norm, scale=norm.scale * scale, shift=norm.shift * scale + shift), x
                    )


def _layer_norm(x: Symbol, mean: Symbol, centred: Symbol, padded: Symbol) -> LayerNorm | None:
    match mean, padded:
        case (
            Symbol(Reduce("mean", axis), [source]),
            Symbol(
                Binary("add"),
                [Symbol(Reduce("mean", same_axis), [Symbol(Binary("pow"), [deviation, two])]), small],
            ),
        ) if (source, axis, scalar_of(two)) == (x, same_axis, 2) and (eps := scalar_of(small)) is not None:
            if (
                deviation.inputs == centred.inputs
                and isinstance(deviation.op, Binary)
                and deviation.op.function == "sub"
            ):
                ones = np.ones(x.shape[axis], np.float32)
                return LayerNorm(axis, ones, 0 * ones, eps)
    return None


def _along(constant: Symbol, like: Symbol, axis: int) -> Floats | None:
    """A constant's values, if they vary along this axis alone."""
    if not isinstance(constant.op, Constant):
        return None
    value, axis = constant.op.value, axis % like.ndim
    sizes = (1,) * (like.ndim - value.ndim) + value.shape
    return np.resize(value, like.shape[axis]) if sizes[axis] == value.size else None


def fuse_token_attention(editor: GraphEditor) -> None:
    """For any heads of (..., tokens, depth). The views that it adds undo the exporter's, and so cost nothing."""
    for product in editor.symbols():
        match product:
            case Symbol(MatMul(), [Symbol(Softmax(axis), [scaled]), values]) if axis == scaled.ndim - 1:
                editor.scope = product.name
                logits, scale = unscaled(scaled)
                if isinstance(logits.op, MatMul) and product.ndim in (3, 4):
                    with suppress(ModelError):
                        _replace_attention(product, logits, values, scale)


def _replace_attention(product: Symbol, logits: Symbol, values: Symbol, scale: float) -> None:
    (queries, query_scale), (keys, key_scale) = map(unscaled, logits.inputs)
    if any(tensor.shape[:-2] != product.shape[:-2] for tensor in (queries, keys, values)):
        return
    heads, tokens, depth = product.shape[-3:]
    swap = Transpose((*range(product.ndim - 2), product.ndim - 1, product.ndim - 2))
    maps = [
        tensor.then(Reshape((-1, heads * tensor.shape[-2], 1, tensor.shape[-1])))
        for tensor in (queries.then(swap), keys, values.then(swap))
    ]
    attended = maps[0].then(Attention(heads, scale * query_scale * key_scale), *maps[1:])
    product.editor.replace(product, swap, attended.then(Reshape((-1, *product.shape[1:-2], depth, tokens))))


def lift_to_maps(editor: GraphEditor) -> None:
    """Biases, activations and residual sums of tokens that a convolution made are done on its map instead."""
    for tensor in editor.symbols():
        editor.scope = tensor.name
        operands = tensor.inputs if isinstance(tensor.op, Activate | Binary) else ()
        is_commutative = isinstance(tensor.op, Binary) and tensor.op.function in ("add", "mul")
        for first, *rest in [operands[::-1], operands] if is_commutative else [operands] * bool(operands):
            source = _map_behind(first)
            if source and first.shape == tensor.shape and (lifted := _on_map(tensor, source, rest)):
                editor.replace(tensor, _reshape(tensor.shape), lifted.then(Transpose(_TO_TOKENS)))
                break


def _map_behind(tokens: Symbol) -> Symbol | None:
    viewed = tokens
    while isinstance(viewed.op, Reshape):
        viewed = viewed.inputs[0]
    match viewed:
        case Symbol(Transpose(order), [source]) if order == _TO_TOKENS and source.shape[2] == 1:
            return source if tokens.shape[-1:] == source.shape[1:2] else None
    return None


def _on_map(tensor: Symbol, source: Symbol, others: list[Symbol]) -> Symbol | None:
    match tensor.op, others:
        case Activate() as op, []:
            return source.editor.add(op, source, name=f"{tensor.name}/{op.kind}")
        case Binary("add" | "mul" as function), [other] if (values := _along(other, tensor, -1)) is not None:
            return source.then(
                Affine(values, 0 * values) if function == "mul" else Affine(np.ones_like(values), values)
            )
        case Binary("add") as op, [other] if other.shape == tensor.shape:
            batch, channels, _, tokens = source.shape
            return source.then(
                op, other.then(_reshape((batch, 1, tokens, channels))).then(Transpose(_TO_MAP))
            )
    return None


def _reshape(shape: Shape) -> Reshape:
    """The first size is left free, so that the graph can take another batch."""
    return Reshape((-1, *shape[1:]))
