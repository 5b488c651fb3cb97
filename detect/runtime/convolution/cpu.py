"""Convolution on a CPU: direct, or by Winograd's method where that takes fewer cycles."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import ceil, prod
from typing import NamedTuple

from detect.graph.op import ceil_div, round_up
from detect.runtime.convolution.job import ConvJob
from detect.runtime.step import Grid
from detect.runtime.tensor import Storage


class _Shape(NamedTuple):
    group: int
    few: int
    slab: int


# As in the kernels.
_MAX_BLOCK_TILES = 32
_MAX_WINOGRAD_TILES = 54  # with more, nothing was gained on Zen 5
_WEIGHT_SLABS = 11
_WIDE, _NARROW = _Shape(9, 4, 32), _Shape(5, 3, 64)

_BLOCK_BYTES = 192 << 10  # of inputs: they stay in the second-level cache while the panels pass
_WINOGRAD_BLOCK_BYTES = 3 << 20  # of transformed inputs, which are prefetched from the third


def choose(job: ConvJob) -> Callable[[ConvJob], None]:
    op = job.op
    if (op.kernel, op.stride, op.groups) != ((3, 3), (1, 1), 1) or (op.pool and op.dilation != (1, 1)):
        return direct
    best = min(_tilings(job), key=Tiling.cost)
    direct_cost = (
        job.y.shape[0] * prod(job.size) * 9 * job.depth * _panels(job) / job.step.traits.compute_units
    )
    return partial(winograd, tiling=best) if best.cost() < direct_cost else direct


def direct(job: ConvJob) -> None:
    step, op = job.step, job.op
    tile = 12 if step.traits.width == 16 else 6
    tiles, panels, cores = ceil_div(job.pixels, tile), _panels(job), step.traits.compute_units
    tile_bytes = 4 * tile * job.depth * min(job.taps, op.stride[0] * op.stride[1])
    blocks = ceil_div(tiles, min(max(_BLOCK_BYTES // tile_bytes, 8), _MAX_BLOCK_TILES))
    panels_outside = op.weights.size > job.x.count and panels >= cores
    if not panels_outside:
        blocks = min(ceil_div(blocks, cores) * cores, tiles)
    block_tiles = ceil_div(tiles, blocks)
    grid = step.grid(ceil_div(tiles, block_tiles) * panels)
    step.launch("conv_direct", grid, *job.arguments, *_constants(job), block_tiles, panels_outside)


class Tiling:
    """How conv_winograd cuts a layer into tiles of up to size × size outputs, and those into blocks."""

    def __init__(self, job: ConvJob, size: int, finer: float = 1) -> None:
        """`finer` multiplies the number of blocks that suits the caches."""
        self.job, self.size = job, size
        self.shape = _WIDE if job.step.traits.width == 16 else _NARROW
        self.positions = (size + 2) ** 2
        self.phases = job.y.shape[0] * prod(job.op.dilation)
        self.phase_size = tuple(map(ceil_div, job.size, job.op.dilation))
        tiles = self.phases * prod(ceil_div(length, size) for length in self.phase_size)
        cached = _WINOGRAD_BLOCK_BYTES // (4 * self.positions * job.depth)
        most = min(max(cached, 2 * self.shape.group), _MAX_WINOGRAD_TILES)
        self.blocks = min(ceil(ceil_div(tiles, most) * finer), tiles)
        self.block_tiles = ceil_div(tiles, self.blocks)

    def filled(self, tiles: int) -> int:
        """Tiles that a position's products run over, with those that only fill a group."""
        group, few, _ = self.shape
        return few if tiles <= few else max(tiles, ceil_div(tiles, group) * (group - 1))

    def cost(self) -> int:
        """The busiest core's, in multiply-adds of a panel. The transforms' weights are from profiles on Zen 5."""
        job, traits = self.job, self.job.step.traits
        units = ceil_div(self.blocks * _panels(job), traits.compute_units)
        each_tile = 10 * units + 4 * ceil_div(units, _panels(job)) * ceil_div(job.depth, traits.width)
        steps = job.depth + 4  # starting and ending a pass, which counts when there are few channels
        total = 0
        for (down, rows), (across, columns) in product(*map(self._points, self.phase_size)):
            if tiles := ceil_div(self.phases * rows * columns, self.blocks):
                total += down * across * (units * (self.filled(tiles) + 3) * steps + tiles * each_tile)
        return total

    def _points(self, length: int) -> list[tuple[int, int]]:
        """Along an axis: the points that every tile uses, then the rest, each with the tiles that do."""
        cell, count = 2 if self.job.op.pool else 1, ceil_div(length, self.size)
        cells, larger = divmod(ceil_div(length, cell), count)
        common = max(cells * cell, 4)
        return [(common + 2, count), (max((cells + 1) * cell - common, 0), larger)]


def _tilings(job: ConvJob) -> Iterator[Tiling]:
    for size in (4, 6) if job.op.pool else (4, 5, 6):
        for finer in (1, 1.01, 2, 4):  # 1.01 adds a block, which may share out more evenly
            yield Tiling(job, size, finer)


def winograd(job: ConvJob, tiling: Tiling) -> None:
    step, panel, slab = job.step, 2 * job.step.traits.width, tiling.shape.slab
    pitch = tiling.filled(tiling.block_tiles) | 1  # odd, or positions would compete for the same cache lines
    each = _WEIGHT_SLABS * slab * panel + tiling.positions * pitch * (panel + round_up(job.depth, slab))
    workers = min(step.traits.compute_units, tiling.blocks * _panels(job))
    settings = step.scratch(workers, each).storage, each, tiling.size, tiling.blocks, pitch
    step.launch("conv_winograd", Grid((1, workers), (1, 1)), *job.arguments, *_constants(job), *settings)


def _panels(job: ConvJob) -> int:
    return job.op.groups * ceil_div(job.filters, 2 * job.step.traits.width)


def _constants(job: ConvJob) -> tuple[Storage, ...]:
    """Weights, biases, and zeros that stand in for padding."""
    zeros = job.step.constant("zeros", (job.depth * job.op.kernel[1],), lambda _: None)
    return *job.panels(2 * job.step.traits.width), zeros.storage
