"""Convolution on a CPU: direct, or by Winograd's method where that takes fewer cycles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from detect.engine.convolution.job import ConvJob
from detect.engine.step import Grid
from detect.engine.tensor import Storage
from detect.graph.op import ceil_div

# As in the kernels.
_MAX_BLOCK_TILES = 32
_SLAB = 32

_BLOCK_BYTES = 192 << 10  # of inputs: they stay in the second-level cache while the panels pass


def choose(job: ConvJob) -> Callable[[ConvJob], None]:
    op = job.op
    if (op.kernel, op.stride, op.dilation, op.groups) != ((3, 3), (1, 1), (1, 1), 1):
        return direct
    best = min((Tiling(job, size) for size in (4, 5, 6) if size % 2 == 0 or not op.pool), key=Tiling.cost)
    direct_cost = job.y.shape[0] * job.size[0] * job.size[1] * 9 * job.depth * _panels(job)
    return partial(winograd, size=best.size) if best.cost() < direct_cost else direct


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


@dataclass
class Tiling:
    """How conv_winograd would cut a layer into tiles of size × size outputs, and those into blocks."""

    job: ConvJob
    size: int

    def __post_init__(self) -> None:
        job = self.job
        self.positions = (self.size + 2) ** 2
        self.tiles = job.y.shape[0] * ceil_div(job.size[0], self.size) * ceil_div(job.size[1], self.size)
        self.group = 9 if job.step.traits.width == 16 else 5
        tile_bytes = 4 * self.positions * (job.depth + 2 * job.step.traits.width)
        most = max((600 << 10) // tile_bytes // self.group, 4) * self.group
        self.blocks = ceil_div(self.tiles, most)
        self.block_tiles = ceil_div(self.tiles, self.blocks)
        self.computed = max(self.block_tiles, ceil_div(self.block_tiles, self.group) * (self.group - 1))
        """Tiles per block that the products run over, with those that only fill a group."""

    def cost(self) -> float:
        """In multiply-adds of a panel. The transforms' weights are from profiles on Zen 5."""
        job = self.job
        products = self.blocks * (self.computed + 3) * job.depth * _panels(job)
        transforms = self.tiles * (4 * ceil_div(job.depth, job.step.traits.width) + 10 * _panels(job))
        return self.positions * (products + transforms)


def winograd(job: ConvJob, size: int) -> None:
    step, tiling, width = job.step, Tiling(job, size), job.step.traits.width
    pitch = tiling.computed | 1  # odd, or the positions would compete for the same cache lines
    slabs = ceil_div(job.depth, _SLAB)
    each = 8 * _SLAB * width + tiling.positions * pitch * (2 * width + slabs * _SLAB)
    workers = min(step.traits.compute_units, tiling.blocks * _panels(job))
    scratch = step.scratch(workers, each).storage
    grid = Grid((1, workers), (1, 1))
    step.launch(
        "conv_winograd", grid, *job.arguments, *_constants(job), scratch, each, size, tiling.blocks, pitch
    )


def _panels(job: ConvJob) -> int:
    return job.op.groups * ceil_div(job.filters, 2 * job.step.traits.width)


def _constants(job: ConvJob) -> tuple[Storage, ...]:
    """Weights, biases, and zeros that stand in for padding."""
    zeros = job.step.constant("zeros", (job.depth * job.op.kernel[1],), lambda _: None)
    return *job.panels(2 * job.step.traits.width), zeros.storage
