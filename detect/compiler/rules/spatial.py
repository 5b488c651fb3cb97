"""Pooling, upsampling, reorg and normalisation."""

from detect.compiler import structs
from detect.compiler.emitter import Emitter, Rule
from detect.compiler.tensor import Tensor
from detect.graph.normalize import Lrn, Normalize
from detect.graph.spatial import GlobalPool, Interleave, Pool, Reorg, Upsample


def pool(op: Pool, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    window = structs.window_struct(op.kernel, op.stride, op.pads)
    grid = emitter.vector_grid(y.pixels, y.shape[1])
    emitter.launch(
        "pool", grid, y, emitter.channels_last(x), window, op.mode == "average", op.count_pads, *op.pads[2:]
    )


def global_pool(op: GlobalPool, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    rows, columns = x.shape[2:]
    if not emitter.traits.is_cpu and rows > 1 and columns > 1:
        # Rows first, or a handful of items would each walk the whole map.
        lines = emitter.feature_map((*x.shape[:3], 1))
        pool(Pool(op.mode, (1, columns), (1, 1)), emitter, lines, x)
        x = lines
    pool(Pool(op.mode, (rows, x.shape[3]), (1, 1)), emitter, y, x)


def upsample(op: Upsample, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    emitter.launch(
        "upsample_nearest", emitter.vector_grid(y.pixels, y.shape[1]), y, emitter.channels_last(x), *op.factor
    )


def interleave(op: Interleave, emitter: Emitter, y: Tensor, *maps: Tensor) -> None:
    grid = emitter.vector_grid(y.pixels, y.shape[1] // 2)
    emitter.launch("interleave", grid, y, *map(emitter.channels_last, maps), emitter.target.overflow)


def reorg(op: Reorg, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    fold = 1 if op.space_to_depth else op.stride**2
    depth = x.shape[1] // fold
    if x.is_contiguous and y.is_contiguous:
        # In this layout it is a plain change in the order of axes.
        rows, columns = y.shape[2:] if op.space_to_depth else x.shape[2:]
        view = x.reshaped((x.shape[0], depth, rows, op.stride, columns, op.stride))
        target = y.reshaped((x.shape[0], op.stride, op.stride, depth, rows, columns))
        assert view and target
        emitter.copy(view.transposed((0, 3, 5, 1, 2, 4)), target)
        return
    emitter.launch("reorg", emitter.grid(y.count // depth, depth), y, x, op.stride, fold)


def normalize(op: Normalize, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    x, pixels = emitter.channels_last(x), x.pixels
    batch, channels, rows, columns = x.shape
    sums = emitter.scratch(pixels).storage
    emitter.launch("cell_squares", emitter.grid(pixels), sums, x)
    if op.across_spatial:
        emitter.launch("reduce_squares", emitter.grid(batch * rows), sums, batch * rows, columns, 1)
        emitter.launch("reduce_squares", emitter.grid(batch), sums, batch, rows, columns)
    cells, scale = rows * columns if op.across_spatial else 1, emitter.table("scale", op.scale)
    emitter.launch(
        "normalize_cells", emitter.vector_grid(pixels, channels), y, x, sums, cells, scale, float(op.eps)
    )


def lrn(op: Lrn, emitter: Emitter, y: Tensor, x: Tensor) -> None:
    alpha = op.alpha / op.size ** (2 if op.within_channel else 1)
    settings = op.size // 2, op.within_channel, float(alpha), float(op.beta), float(op.bias)
    emitter.launch("lrn", emitter.vector_grid(y.pixels, y.shape[1]), y, emitter.channels_last(x), *settings)


RULES = {
    Pool: Rule(pool, "channels_last"),
    GlobalPool: Rule(global_pool, "channels_last"),
    Upsample: Rule(upsample, "channels_last"),
    Interleave: Rule(interleave, "channels_last"),
    Reorg: Rule(reorg, "like_input"),
    Normalize: Rule(normalize, "channels_last"),
    Lrn: Rule(lrn, "channels_last"),
}
