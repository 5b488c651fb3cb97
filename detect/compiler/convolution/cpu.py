"""Convolution on a CPU: direct, or by Winograd's method where that takes fewer cycles."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import ceil, prod
from typing import NamedTuple

from detect.compiler.convolution.layer import ConvLayer
from detect.compiler.emitter import Grid
from detect.compiler.tensor import Storage
from detect.graph.op import ceil_div, round_up


class _RegisterTile(NamedTuple):
    """GROUP_TILES, FEW_TILES and SLAB in winograd.cl."""

    group: int
    few: int
    slab: int


# As in the kernels.
_MAX_BLOCK_TILES = 32
_MAX_WINOGRAD_TILES = 54  # with more, nothing was gained on Zen 5
_WEIGHT_SLABS = 11
_WIDE, _NARROW = _RegisterTile(group=9, few=4, slab=32), _RegisterTile(group=5, few=3, slab=64)

_BLOCK_BYTES = 192 << 10  # of inputs: they stay in the second-level cache while the panels pass
_WINOGRAD_BLOCK_BYTES = 3 << 20  # of transformed inputs, which are prefetched from the third


def choose(layer: ConvLayer) -> Callable[[ConvLayer], None]:
    op = layer.op
    if (op.kernel, op.stride, op.groups) != ((3, 3), (1, 1), 1) or (op.pool and op.dilation != (1, 1)):
        return direct
    best = min(_tilings(layer), key=Tiling.cost)
    pixels = layer.y.shape[0] * prod(layer.size)
    direct_cost = pixels * layer.taps * layer.depth * _panels(layer) / layer.emitter.traits.compute_units
    return partial(winograd, tiling=best) if best.cost() < direct_cost else direct


def direct(layer: ConvLayer) -> None:
    emitter, op = layer.emitter, layer.op
    tile = 12 if emitter.traits.width == 16 else 6
    tiles, panels, cores = ceil_div(layer.pixels, tile), _panels(layer), emitter.traits.compute_units
    tile_bytes = 4 * tile * layer.depth * min(layer.taps, op.stride[0] * op.stride[1])
    blocks = ceil_div(tiles, min(max(_BLOCK_BYTES // tile_bytes, 8), _MAX_BLOCK_TILES))
    panels_outside = op.weights.size > layer.x.count and panels >= cores
    if not panels_outside:
        blocks = min(ceil_div(blocks, cores) * cores, tiles)
    block_tiles = ceil_div(tiles, blocks)
    grid = emitter.grid(ceil_div(tiles, block_tiles) * panels)
    emitter.launch("conv_direct", grid, *layer.arguments, *_constants(layer), block_tiles, panels_outside)


class Tiling:
    """How conv_winograd cuts a layer into tiles of up to size × size outputs, and those into blocks."""

    def __init__(self, layer: ConvLayer, size: int, finer: float = 1) -> None:
        """`finer` multiplies the number of blocks that suits the caches."""
        self.layer, self.size = layer, size
        self.registers = _WIDE if layer.emitter.traits.width == 16 else _NARROW
        self.positions = (size + 2) ** 2
        self.phases = layer.y.shape[0] * prod(layer.op.dilation)
        self.phase_size = tuple(map(ceil_div, layer.size, layer.op.dilation))
        tiles = self.phases * prod(ceil_div(length, size) for length in self.phase_size)
        cached = _WINOGRAD_BLOCK_BYTES // (4 * self.positions * layer.depth)
        most = min(max(cached, 2 * self.registers.group), _MAX_WINOGRAD_TILES)
        self.blocks = min(ceil(ceil_div(tiles, most) * finer), tiles)
        self.block_tiles = ceil_div(tiles, self.blocks)

    def filled(self, tiles: int) -> int:
        """Tiles that a position's products run over, with those that only fill a group."""
        group, few, _ = self.registers
        return few if tiles <= few else max(tiles, ceil_div(tiles, group) * (group - 1))

    def cost(self) -> int:
        """The busiest core's, in multiply-adds of a panel. The transforms' weights are from profiles on Zen 5."""
        layer, traits = self.layer, self.layer.emitter.traits
        units = ceil_div(self.blocks * _panels(layer), traits.compute_units)
        each_tile = 10 * units + 4 * ceil_div(units, _panels(layer)) * ceil_div(layer.depth, traits.width)
        steps = layer.depth + 4  # starting and ending a pass, which counts when there are few channels
        total = 0
        for (down, rows), (across, columns) in product(*map(self._points, self.phase_size)):
            if tiles := ceil_div(self.phases * rows * columns, self.blocks):
                total += down * across * (units * (self.filled(tiles) + 3) * steps + tiles * each_tile)
        return total

    def _points(self, length: int) -> list[tuple[int, int]]:
        """Along an axis: the points that every tile uses, then the rest, each with the tiles that do."""
        cell, count = 2 if self.layer.op.pool else 1, ceil_div(length, self.size)
        cells, larger = divmod(ceil_div(length, cell), count)
        common = max(cells * cell, 4)
        return [(common + 2, count), (max((cells + 1) * cell - common, 0), larger)]


def _tilings(layer: ConvLayer) -> Iterator[Tiling]:
    for size in (4, 6) if layer.op.pool else (4, 5, 6):
        for finer in (1, 1.01, 2, 4):  # 1.01 adds a block, which may share out more evenly
            yield Tiling(layer, size, finer)


def winograd(layer: ConvLayer, tiling: Tiling) -> None:
    emitter, panel, slab = layer.emitter, 2 * layer.emitter.traits.width, tiling.registers.slab
    pitch = tiling.filled(tiling.block_tiles) | 1  # odd, or positions would compete for the same cache lines
    scratch_stride = _WEIGHT_SLABS * slab * panel + tiling.positions * pitch * (
        panel + round_up(layer.depth, slab)
    )
    workers = min(emitter.traits.compute_units, tiling.blocks * _panels(layer))
    settings = (
        emitter.scratch(workers, scratch_stride).storage,
        scratch_stride,
        tiling.size,
        tiling.blocks,
        pitch,
    )
    emitter.launch(
        "conv_winograd", Grid((1, workers), (1, 1)), *layer.arguments, *_constants(layer), *settings
    )


def _panels(layer: ConvLayer) -> int:
    return layer.op.groups * ceil_div(layer.filters, 2 * layer.emitter.traits.width)


def _constants(layer: ConvLayer) -> tuple[Storage, ...]:
    """Weights, biases, and zeros that stand in for padding."""
    zeros = layer.emitter.constant("zeros", (layer.depth * layer.op.kernel[1],))
    return *layer.panels(2 * layer.emitter.traits.width), zeros.storage
