"""Convolution on a CPU."""

from detect.engine.convolution.job import ConvJob
from detect.graph.op import ceil_div

_MAX_BLOCK_TILES = 32
_BLOCK_BYTES = 192 << 10  # of inputs: they stay in the second-level cache while the panels pass


def direct(job: ConvJob) -> None:
    step, op = job.step, job.op
    panel, tile = 2 * step.traits.width, 12 if step.traits.width == 16 else 6
    panels = op.groups * ceil_div(job.filters, panel)
    tiles = ceil_div(job.pixels, tile)
    tile_bytes = 4 * tile * job.depth * min(job.taps, op.stride[0] * op.stride[1])
    most = min(max(_BLOCK_BYTES // tile_bytes, 8), _MAX_BLOCK_TILES)
    cores = step.traits.compute_units
    panels_outside = op.weights.size > job.x.count and panels >= cores
    blocks = ceil_div(tiles, most)
    if not panels_outside:
        blocks = min(ceil_div(blocks, cores) * cores, tiles)
    block_tiles = ceil_div(tiles, blocks)
    zeros = step.constant("zeros", (job.depth * op.kernel[1],), lambda _: None).storage
    grid = step.grid(ceil_div(tiles, block_tiles) * panels)
    step.launch("conv_direct", grid, *job.arguments, *job.panels(panel), zeros, block_tiles, panels_outside)
