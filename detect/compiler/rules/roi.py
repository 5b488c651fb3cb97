"""ROI pooling and ROI align."""

from dataclasses import replace

from detect.compiler import structs
from detect.compiler.emitter import MAX_GROUPS, Emitter, Grid, Program, Rule
from detect.compiler.rules.spatial import pool
from detect.compiler.tensor import Tensor
from detect.graph.graph import MAX_ELEMENTS
from detect.graph.op import ceil_div
from detect.graph.roi import RoiAlign, RoiPool, RoisOnMap
from detect.graph.spatial import Pool

_GPU_BLOCK = 64  # channels: two 128-byte lines of each cell
_GPU_WIDTH = 8  # channels per item, which share the work of finding the cells
_GPU_GROUP = 200  # two rounds cover the 7×7 bins of a block
_CELLS_PER_BIN = 24
"""Packing this many cells takes about as long as gathering one bin's from an unpacked map."""


def roi(op: RoiPool | RoiAlign, emitter: Emitter, y: Tensor, x: Tensor, rois: Tensor) -> None:
    """Kernels work across channels, so a channels-first map is packed in blocks of them, if that pays."""
    bins = y.reshaped((*y.shape[:2], y.shape[2] * y.shape[3]))
    if bins is None:
        patches = emitter.feature_map(y.shape, y.dtype)
        roi(op, emitter, patches, x, rois)
        emitter.copy(patches, y)
        return
    y = replace(y, strides=(*y.strides[:2], bins.strides[2] * y.shape[3], bins.strides[2]))
    cores = emitter.traits.compute_units
    block = emitter.traits.width if emitter.traits.is_cpu else _GPU_BLOCK
    width = emitter.traits.width if emitter.traits.is_cpu else _GPU_WIDTH
    batch, channels, rows, columns = x.shape
    planes = x.reshaped((batch, channels, rows * columns))
    block_values = batch * rows * columns * block
    is_aligned = emitter.traits.is_cpu or x.has_aligned_pixels(width)
    is_dense = x.is_innermost(1) and is_aligned and x.storage.has_slack
    packing_pays = y.count // channels * _CELLS_PER_BIN * min(channels, block) > block_values
    can_pack = planes is not None and block_values * ceil_div(channels, block) <= MAX_ELEMENTS // 2
    packs = not is_dense and can_pack and packing_pays
    program = Program.of(f"boxes/{op.kind}.cl", dense=is_dense or packs, block=block, width=width)
    aligned, ratio = (op.aligned, max(op.sampling_ratio, 0)) if isinstance(op, RoiAlign) else (False, 0)
    settings = {"scale": op.spatial_scale, "acl": op.convention == "acl", "aligned": aligned}

    def launch_on(source: Tensor, block_stride: int, squares: int = 0, own_room: int = 0) -> None:
        params = structs.ROI_PARAMS(**settings, sampling_ratio=ratio, squares=squares)
        jobs = rois.shape[0] * ceil_div(channels, block)
        grid = _grid(emitter, cores if own_room else jobs)
        packing = (planes or source, own_room) if emitter.traits.is_cpu else ()
        emitter.launch(op.kind, grid, y, source, block_stride, rois, params, *packing, program=program)

    if planes is None or not packs:
        launch_on(x, block * x.strides[1] if channels > block else 0)
        return
    if emitter.traits.is_cpu and _suits_own_packing(planes, block, cores):
        strides = rows * columns * block, 1, columns * block, block
        rooms = replace(emitter.scratch(cores, block_values), shape=x.shape, strides=strides)
        launch_on(rooms, 0, own_room=block_values)
        return
    # Pooling on a GPU is bound by reading cells, and a second map with the maxima of 2×2 squares reads a quarter.
    has_squares = isinstance(op, RoiPool) and not emitter.traits.is_cpu and y.count * 2 > x.count
    blocks = ceil_div(channels, block)
    shape = ((1 + has_squares) * batch, blocks, block, rows * columns)
    both = Tensor.new(shape, (0, 1, 3, 2), "float32" if emitter.traits.is_cpu else x.dtype)
    packed = both.sliced(0, range(batch))
    source = replace(packed, shape=x.shape, strides=(packed.strides[0], 1, columns * block, block))
    as_map = replace(
        source, shape=(batch * blocks, block, rows, columns), strides=(both.strides[1], *source.strides[1:])
    )
    squares = batch * both.strides[0] if has_squares else 0
    _pack(emitter, planes, packed)
    if has_squares:
        pool(Pool("max", (2, 2), (1, 1), (0, 0, 1, 1)), emitter, replace(as_map, offset=squares), as_map)
    launch_on(source, packed.strides[1], squares)


def _suits_own_packing(planes: Tensor, block: int, cores: int) -> bool:
    """Whether each core can pack blocks for itself. Reading what another core packed can take twice as long."""
    batch, channels, cells = planes.shape
    fits = cores * batch * cells * block <= MAX_ELEMENTS
    return fits and planes.is_innermost(2) and cells >= block and ceil_div(channels, block) >= cores


def _pack(emitter: Emitter, planes: Tensor, packed: Tensor) -> None:
    """Copy (batch, channels, cells) into (batch, blocks, block, cells), whose last block may stay part full."""
    batch, channels, cells = planes.shape
    block = packed.shape[2]
    whole, rest = divmod(channels, block)
    for blocks, size in ((range(whole), block), (range(whole, whole + 1), rest)):
        if blocks and size:
            first = blocks.start * block
            source = planes.sliced(1, range(first, first + len(blocks) * size))
            grouped = source.reshaped((batch, len(blocks), size, cells))
            assert grouped
            emitter.copy(grouped, packed.sliced(1, blocks).sliced(2, range(size)))


def _grid(emitter: Emitter, jobs: int) -> Grid:
    if emitter.traits.is_cpu:
        return emitter.grid(jobs)
    group = min(_GPU_GROUP, emitter.traits.max_group)
    return Grid((min(jobs, MAX_GROUPS) * group,), (group,))


def rois_on_map(op: RoisOnMap, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    boxes, count, info, map, image = inputs
    emitter.launch(
        "rois_on_map", emitter.grid(y.shape[0]), y, boxes, count, info, *op.scales(map.shape, image.shape)
    )


RULES = {
    RoisOnMap: Rule(rois_on_map, "rows"),
    RoiPool: Rule(roi, "like_input"),
    RoiAlign: Rule(roi, "like_input"),
}
