"""Elementwise ops, ops along one axis, matrix products and attention."""

from math import prod

import numpy as np

from detect.compiler import structs
from detect.compiler.emitter import MAX_GROUPS, Emitter, Grid, Rule
from detect.compiler.tensor import Tensor, innermost_first
from detect.graph.algebra import Attention, MatMul, Reduce
from detect.graph.elementwise import Activate, Binary, Softmax, Unary
from detect.graph.normalize import LayerNorm
from detect.graph.op import ceil_div
from detect.graph.resample import GridSample, Resample

_MATMUL_ROWS = 8
_ATTENTION_GROUP = _TOKEN_GROUP = 128
_TOKEN_LANES = 32


def activate(op: Activate, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    emitter.elementwise(y, x, x, activation=op.activation)


def binary(op: Binary, emitter: Emitter, y: Tensor, left: Tensor, right: Tensor) -> None:
    emitter.elementwise(y, left, right, op.function, op.activation)


def unary(op: Unary, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    y, x = innermost_first([y, x])
    lines = y.count // y.shape[0]
    emitter.launch(
        "unary", emitter.vector_grid(lines, y.shape[0]), y, x, structs.UNARY_FUNCTIONS[op.function], lines
    )


def layer_norm(op: LayerNorm, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    axis = op.axis % len(x.shape)
    order = [axis, *(other for other in reversed(y.order) if other != axis)]
    x = emitter.with_slack(x) if x.is_innermost(axis) else emitter.copy(x, Tensor.new(x.shape, order[::-1]))
    target = y if y.is_innermost(axis) else Tensor.new(y.shape, order[::-1])
    lines = y.count // y.shape[axis]
    grid = emitter.grid(lines)
    if not emitter.traits.is_cpu:  # its barriers need a place for every line
        size = emitter.group_size(_TOKEN_GROUP)
        lanes = min(size, _TOKEN_LANES)
        groups = ceil_div(lines, size // lanes)
        grid = Grid(
            (lanes, min(groups, MAX_GROUPS) * (size // lanes), ceil_div(groups, MAX_GROUPS)),
            (lanes, size // lanes, 1),
        )
    tables = emitter.table("scale", op.scale).storage, emitter.table("shift", op.shift).storage
    views = target.transposed(order), x.transposed(order)
    emitter.launch("layer_norm", grid, *views, *tables, float(op.eps), lines, emitter.target.overflow)
    if target is not y:
        emitter.copy(target, y)


def grid_sample(op: GridSample, emitter: Emitter, y: Tensor, x: Tensor, grid: Tensor) -> None:
    across, down = ((side - op.align_corners) / 2 for side in (x.shape[3], x.shape[2]))
    settings = across, down, 0.0 if op.align_corners else -0.5, emitter.target.overflow
    emitter.launch(
        "grid_sample", emitter.vector_grid(y.pixels, y.shape[1]), y, emitter.channels_last(x), grid, *settings
    )


def softmax(op: Softmax, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    axis = op.axis % len(x.shape)
    order = [axis, *(other for other in reversed(y.order) if other != axis)]
    lines = y.count // y.shape[axis]
    emitter.launch(
        "softmax", emitter.grid(lines), y.transposed(order), emitter.with_slack(x).transposed(order), lines
    )


def reduce(op: Reduce, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    x = emitter.with_slack(x)
    y_rest, x_rest, lines = _other_axes(y, x, op.axis)
    length, stride = x.shape[op.axis], x.strides[op.axis]
    grid = (emitter.grid if stride == 1 else emitter.vector_grid)(lines, y_rest.shape[0])
    mode = structs.REDUCTIONS[op.mode]
    emitter.launch("reduce", grid, y_rest, x_rest, mode, length, stride, lines, emitter.target.overflow)


def resample(op: Resample, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    y_rest, x_rest, lines = _other_axes(y, x, op.axis)
    length, tap_count = op.taps.shape
    missing = 1 - op.weights.sum(1)
    fills = np.where(missing != 0, op.fill, 0) * missing  # the fill may be infinite
    tables = (
        emitter.table("taps", op.taps, "int32").storage,
        emitter.table("weights", op.weights).storage,
        emitter.table("fills", fills).storage,
    )
    grid = emitter.vector_grid(lines * length, y_rest.shape[0])
    sizes = tap_count, length, y.strides[op.axis], x.strides[op.axis], lines
    emitter.launch("resample", grid, y_rest, x_rest, *tables, *sizes, emitter.target.overflow)


def _other_axes(y: Tensor, x: Tensor, axis: int) -> tuple[Tensor, Tensor, int]:
    """Both tensors without `axis`, and the number of runs along what is then the innermost one."""
    y, x = innermost_first([tensor.sliced(axis % len(y.shape), range(1)) for tensor in (y, x)])
    return y, x, y.count // y.shape[0]


def matmul(op: MatMul, emitter: Emitter, y: Tensor, left: Tensor, right: Tensor) -> None:
    right = emitter.with_slack(right) if right.is_innermost(-1) else emitter.contiguous(right)
    *batch, rows, columns = y.shape
    backwards = range(len(y.shape))[::-1]
    matrices = [
        tensor.broadcast((*batch, *tensor.shape[-2:])).transposed(backwards) for tensor in (y, left, right)
    ]
    grid = emitter.vector_grid(prod(batch) * ceil_div(rows, _MATMUL_ROWS), columns)
    emitter.launch("matmul", grid, *matrices, prod(batch))


def attention(op: Attention, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    def by_head(x: Tensor) -> Tensor | None:
        batch, channels, rows, columns = x.shape
        return x.reshaped((batch, op.heads, channels // op.heads, op.areas, rows * columns // op.areas))

    maps = [emitter.channels_last(x, "float32" if emitter.traits.is_cpu else None) for x in inputs]
    maps = [x if by_head(x) else emitter.copy(x, emitter.feature_map(x.shape)) for x in maps]
    target = y if by_head(y) else emitter.feature_map(y.shape)
    views = [view for x in (target, *maps) if (view := by_head(x))]
    batch, heads, depth, areas, cells = views[0].shape
    width = emitter.traits.width
    tasks = batch * heads * areas * ceil_div(cells, 2 * width if emitter.traits.is_cpu else width)
    group = emitter.group_size(_ATTENTION_GROUP)
    grid = Grid((tasks * group, ceil_div(depth, group * width)), (group, 1))
    if emitter.traits.is_cpu:
        grid = emitter.grid(tasks)
    emitter.launch("attention", grid, *views, float(op.scale), tasks)
    if target is not y:
        emitter.copy(target, y)


RULES = {
    Activate: Rule(activate, "like_input"),
    Binary: Rule(binary, "like_input"),
    Unary: Rule(unary, "rows"),
    LayerNorm: Rule(layer_norm, "like_input"),
    GridSample: Rule(grid_sample, "channels_last"),
    Softmax: Rule(softmax, "like_input"),
    Reduce: Rule(reduce, "like_input"),
    Resample: Rule(resample, "like_input"),
    MatMul: Rule(matmul, "rows"),
    Attention: Rule(attention, "channels_last"),
}
