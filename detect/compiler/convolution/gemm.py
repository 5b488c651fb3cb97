"""A convolution as the implicit GEMM that both GPU kernels compute. See kernels/conv/implicit_gemm.h."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import mul
from typing import NamedTuple, Protocol

import numpy as np

from detect.arrays import Array
from detect.compiler.convolution.layer import ConvLayer
from detect.compiler.emitter import Argument, Grid
from detect.compiler.structs import DIVISOR, GEMM
from detect.compiler.tensor import Storage
from detect.errors import ModelError
from detect.graph.op import ceil_div, round_up

_OVERHANG = 256 * 32  # weights past the last that a tile may read
_SPLITS = (1, 2, 3, 4, 6, 8, 11, 16)
_MAX_SPLIT_GROUPS = 12  # per compute unit; with more than this, splitting never paid


class GemmTile(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def filters(self) -> int: ...
    @property
    def tile_k(self) -> int: ...


class Cost(NamedTuple):
    """What a tile takes, in microseconds on an H200. `python -m bench.tiles` measures them."""

    resident: int
    """Work-groups that a compute unit holds at once."""
    launch: float
    latency: float
    """Per 1,000 of K and round of resident work-groups."""
    work: float
    """Per 1,000 of K and work-group."""
    epilogue: float
    reduction: float
    """Of a split K."""
    per_split: float


class Gemm:
    """`chunk` channels of x are loaded at once; K is padded to a multiple of `k_unit`."""

    def __init__(self, layer: ConvLayer, *, chunk: int, k_unit: int, filter_unit: int) -> None:
        self.layer = layer
        self.chunk = chunk
        self.padded_depth = round_up(layer.depth, chunk)
        # Taking all taps of a few channels in turn finds the inputs still in the first-level cache.
        self.slab = next((slab for slab in (64, 32) if layer.depth % slab == 0), self.padded_depth)
        self.k = self.padded_depth * layer.taps
        self.padded_k = round_up(self.k, k_unit)
        self.padded_filters = round_up(layer.filters, filter_unit)
        self.rows = layer.pixels * (4 if layer.op.pool else 1)

    def tiles(self, rows: int, filters: int) -> tuple[int, int]:
        return ceil_div(self.rows, rows), self.layer.op.groups * ceil_div(self.layer.filters, filters)

    def grid(self, rows: int, filters: int, group_size: int, split_k: int) -> Grid:
        down, across = self.tiles(rows, filters)
        return Grid((down * group_size, across, split_k), (group_size, 1, 1))

    def split(self, tile_k: int, wanted: int) -> tuple[int, int]:
        """The length of each split and their number, for at most `wanted` splits of whole tiles."""
        length = ceil_div(self.k, tile_k * wanted) * tile_k
        return length, ceil_div(self.k, length)

    def amounts(self, tile: GemmTile, split_k: int, resident: int) -> tuple[float, ...]:
        """How much the busiest compute unit has of each thing that a Cost prices."""
        down, across = self.tiles(tile.rows, tile.filters)
        length, split_k = self.split(tile.tile_k, split_k)
        groups = ceil_div(down * across * split_k, self.layer.emitter.traits.compute_units)
        depth, is_split = length / 1000, split_k > 1
        return 1, ceil_div(groups, resident) * depth, groups * depth, groups, is_split, is_split * split_k

    def split_choices(self, tile: GemmTile) -> list[int]:
        down, across = self.tiles(tile.rows, tile.filters)
        most = _MAX_SPLIT_GROUPS * self.layer.emitter.traits.compute_units // (down * across)
        return [split_k for split_k in _SPLITS if split_k == 1 or split_k <= min(most, self.k // 128)]

    def cheapest[AnyTile: GemmTile](self, costs: Mapping[AnyTile, Cost]) -> tuple[AnyTile, int]:
        """A tile, and into how many splits K goes."""

        def price(choice: tuple[AnyTile, int]) -> float:
            resident, *prices = costs[choice[0]]
            return float(sum(map(mul, prices, self.amounts(*choice, resident))))

        return min(((tile, split_k) for tile in costs for split_k in self.split_choices(tile)), key=price)

    def arguments(self, filters: int, k_per_split: int) -> tuple[Argument, ...]:
        """CONV_ARGUMENTS and the Gemm struct."""
        layer = self.layer
        layer = replace(layer, x=layer.emitter.channels_last(layer.x, alignment=self.chunk))
        gemm = GEMM(
            columns=_divisor(layer.y.shape[3]),
            rows=_divisor(layer.y.shape[2]),
            slab_k=_divisor(self.slab * layer.taps),
            slab=_divisor(self.slab),
            window_width=_divisor(layer.op.kernel[1]),
            filter_tiles=_divisor(ceil_div(layer.filters, filters)),
            filters=layer.filters,
            padded_filters=self.padded_filters,
            depth=layer.depth,
            k=self.k,
            padded_k=self.padded_k,
            k_per_split=k_per_split,
            split_k=ceil_div(self.k, k_per_split),
            aligned=layer.filters % 4 == 0 and layer.y.has_aligned_pixels(4),
        )
        return *layer.arguments, gemm

    def partials(self, rows: int, filters: int, split_k: int) -> Storage | None:
        down, across = self.tiles(rows, filters)
        sums = down * across * split_k * rows * filters
        return self.layer.emitter.scratch(sums).storage if split_k > 1 else None

    def constants(self, name: str, arrange: Callable[[Array], Array]) -> tuple[Storage, Storage]:
        """Weights and biases. `arrange` orders the axes of weights given as (groups, padded filters, K)."""
        layer, groups = self.layer, self.layer.op.groups
        dtype = layer.emitter.target.float_type

        def fill(packed: Array) -> None:
            matrix = np.zeros((groups, self.padded_filters, self.padded_k), dtype)
            used = matrix[:, : layer.filters, : self.k]
            target = used.reshape(groups, layer.filters, -1, layer.taps, self.slab).swapaxes(3, 4)
            source = layer.scaled_weights(slice(None)).reshape(
                groups, layer.filters, target.shape[2], -1, layer.taps
            )
            try:
                with np.errstate(over="raise"):
                    target[:, :, :, : source.shape[3]] = source
            except FloatingPointError:
                raise ModelError(
                    "This model's weights are too large for float16. Run it without --half."
                ) from None
            arranged = arrange(matrix)
            packed[: matrix.size].reshape(arranged.shape)[...] = arranged

        size = groups * self.padded_filters * self.padded_k + _OVERHANG
        weights = layer.emitter.constant((name, self.chunk), (size,), fill, dtype)
        return weights.storage, layer.biases(groups, self.padded_filters)


def _divisor(divisor: int) -> bytes:
    """The kernels' Divisor: exact for every dividend below 2³¹."""
    shift = (divisor - 1).bit_length()
    return DIVISOR(divisor=divisor, multiplier=ceil_div(1 << (31 + shift), divisor), shift=shift)
