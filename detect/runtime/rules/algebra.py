"""Matrix products and attention."""

from math import prod

from detect.graph.algebra import Attention, MatMul
from detect.graph.op import ceil_div
from detect.runtime.step import Grid, Step, rule
from detect.runtime.tensor import Tensor

_MATMUL_ROWS = 8
_ATTENTION_GROUP = 128


@rule(MatMul, "rows")
def matmul(op: MatMul, step: Step, y: Tensor, left: Tensor, right: Tensor) -> None:
    right = step.owned(right) if right.is_innermost(-1) else step.contiguous(right)
    *batch, rows, columns = y.shape
    backwards = range(len(y.shape))[::-1]
    matrices = [
        tensor.broadcast((*batch, *tensor.shape[-2:])).transposed(backwards) for tensor in (y, left, right)
    ]
    grid = step.vector_grid(prod(batch) * ceil_div(rows, _MATMUL_ROWS), columns)
    step.launch("matmul", grid, *matrices, prod(batch))


@rule(Attention, "channels_last")
def attention(op: Attention, step: Step, y: Tensor, *inputs: Tensor) -> None:
    def by_head(x: Tensor) -> Tensor | None:
        batch, channels, rows, columns = x.shape
        return x.reshaped((batch, op.heads, channels // op.heads, op.areas, rows * columns // op.areas))

    def fresh(x: Tensor) -> Tensor:
        return step.feature_map(x.shape)

    maps = [step.channels_last(x, half=False if step.traits.is_cpu else None) for x in inputs]
    maps = [x if by_head(x) else step.copy(x, fresh(x)) for x in maps]
    target = y if by_head(y) else fresh(y)
    views = [view for x in (target, *maps) if (view := by_head(x))]
    batch, heads, depth, areas, cells = views[0].shape
    width = step.traits.width
    tasks = batch * heads * areas * ceil_div(cells, width)
    group = step.group_size(_ATTENTION_GROUP)
    grid = (
        step.grid(tasks)
        if step.traits.is_cpu
        else Grid((tasks * group, ceil_div(depth, group * width)), (group, 1))
    )
    step.launch("attention", grid, *views, float(op.scale), tasks)
    if target is not y:
        step.copy(target, y)
