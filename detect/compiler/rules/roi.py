"""ROI pooling and ROI align."""

from dataclasses import replace
from functools import partial

from detect.compiler import structs
from detect.compiler.emitter import Emitter, Grid, Program, Rule
from detect.compiler.rules.spatial import pool
from detect.compiler.tensor import Tensor
from detect.graph.graph import MAX_ELEMENTS
from detect.graph.op import ceil_div
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.spatial import Pool

_GPU_BLOCK = 64  # channels: two 128-byte lines of each cell
_GPU_WIDTH = 8  # channels per item, which share the work of finding the cells
_GPU_GROUP = 200  # two rounds cover the 7×7 bins of a block
_MAX_GPU_GROUPS = 65535
_CPU_PACKED_VALUES = 1 << 20
"""What is packed at a time, so that it is still in a cache when it is read."""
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
    block = emitter.traits.width if emitter.traits.is_cpu else _GPU_BLOCK
    width = emitter.traits.width if emitter.traits.is_cpu else _GPU_WIDTH
    batch, channels, rows, columns = x.shape
    planes = x.reshaped((batch, channels, rows * columns))
    block_values = batch * rows * columns * block
    is_aligned = emitter.traits.is_cpu or x.has_aligned_pixels(width)
    is_dense = x.is_innermost(1) and is_aligned and x.storage.has_slack
    packs = (
        not is_dense
        and planes is not None
        and y.count // channels * _CELLS_PER_BIN * min(channels, block) > block_values
        and block_values <= MAX_ELEMENTS // 2
    )
    program = Program.of(f"boxes/{op.kind}.cl", dense=is_dense or packs, block=block, width=width)
    aligned, ratio = (op.aligned, max(op.sampling_ratio, 0)) if isinstance(op, RoiAlign) else (False, 0)
    params = partial(
        structs.ROI_PARAMS,
        scale=op.spatial_scale,
        acl=op.convention == "acl",
        aligned=aligned,
        sampling_ratio=ratio,
    )

    def launch_on(patches: Tensor, source: Tensor, block_stride: int, squares: int = 0) -> None:
        grid = _grid(emitter, rois.shape[0] * ceil_div(patches.shape[1], block))
        arguments = patches, source, block_stride, rois, params(squares=squares)
        emitter.launch(
            op.kind, grid, *arguments, *((source, 0) if emitter.traits.is_cpu else ()), program=program
        )

    if planes is None or not packs:
        launch_on(y, x, block * x.strides[1] if channels > block else 0)
        return
    cores = emitter.traits.compute_units
    if emitter.traits.is_cpu and _suits_own_packing(planes, block, cores):
        strides = rows * columns * block, 1, columns * block, block
        rooms = replace(emitter.scratch(cores, block_values), shape=x.shape, strides=strides)
        arguments = y, rooms, 0, rois, params(squares=0), planes, block_values
        emitter.launch(op.kind, Grid((1, cores), (1, 1)), *arguments, program=program)
        return
    # Pooling on a GPU is bound by reading cells, and a second map with the maxima of 2×2 squares reads a quarter.
    has_squares = isinstance(op, RoiPool) and not emitter.traits.is_cpu and y.count * 2 > x.count
    room = _CPU_PACKED_VALUES if emitter.traits.is_cpu else MAX_ELEMENTS // 2
    blocks = min(max(room // block_values, 1), ceil_div(channels, block))
    shape = ((1 + has_squares) * batch, blocks, block, rows * columns)
    both = Tensor.new(shape, (0, 1, 3, 2), "float32" if emitter.traits.is_cpu else x.dtype)
    packed = both.sliced(0, range(batch))
    source = replace(packed, shape=x.shape, strides=(packed.strides[0], 1, columns * block, block))
    as_map = replace(
        source, shape=(batch * blocks, block, rows, columns), strides=(both.strides[1], *source.strides[1:])
    )
    squares = batch * both.strides[0] if has_squares else 0
    for first in range(0, channels, blocks * block):
        part = range(first, min(first + blocks * block, channels))
        _pack(emitter, planes.sliced(1, part), packed)
        if has_squares:
            pool(Pool("max", (2, 2), (1, 1), (0, 0, 1, 1)), emitter, replace(as_map, offset=squares), as_map)
        launch_on(y.sliced(1, part), source, packed.strides[1], squares)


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
    return Grid((min(jobs, _MAX_GPU_GROUPS) * group,), (group,))


RULES = {
    RoiPool: Rule(roi, "like_input"),
    RoiAlign: Rule(roi, "like_input"),
}
