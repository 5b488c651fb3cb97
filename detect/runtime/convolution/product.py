"""A convolution as the matrix product that both GPU kernels compute. See kernels/conv_tiles.h."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import mul
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.graph.op import ceil_div, round_up
from detect.runtime.convolution.job import ConvJob
from detect.runtime.step import Argument, Grid
from detect.runtime.structs import pack
from detect.runtime.tensor import Storage

_OVERHANG = 256 * 32  # weights past the last that a tile may read
_SPLITS = (1, 2, 3, 4, 6, 8, 11, 16)
_MAX_SPLIT_GROUPS = 12  # per compute unit; with more than this, splitting never paid


class Tile(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def filters(self) -> int: ...
    @property
    def step(self) -> int: ...


class Cost(NamedTuple):
    """What a tile takes, in microseconds on an H200. `python -m bench.tiles` measures them."""

    resident: int
    """Work-groups that a compute unit holds at once."""
    launch: float
    latency: float
    """Per 1,000 terms and round of resident work-groups."""
    work: float
    """Per 1,000 terms and work-group."""
    ending: float
    joining: float
    """For a sum that is split."""
    each_split: float


AnyTile = TypeVar("AnyTile", bound=Tile)


class Product:
    """`chunk` channels of x are loaded at once; the sum is padded to a multiple of `length_unit`."""

    def __init__(self, job: ConvJob, *, chunk: int, length_unit: int, filter_unit: int) -> None:
        self.job = job
        self.chunk = chunk
        self.padded_depth = round_up(job.depth, chunk)
        # Taking all taps of a few channels in turn finds the inputs still in the first-level cache.
        self.slab = next((slab for slab in (64, 32) if job.depth % slab == 0), self.padded_depth)
        self.length = self.padded_depth * job.taps
        self.padded_length = round_up(self.length, length_unit)
        self.padded_filters = round_up(job.filters, filter_unit)
        self.rows = job.pixels * (4 if job.op.pool else 1)

    def tiles(self, rows: int, filters: int) -> tuple[int, int]:
        return ceil_div(self.rows, rows), self.job.op.groups * ceil_div(self.job.filters, filters)

    def grid(self, rows: int, filters: int, group_size: int, splits: int) -> Grid:
        down, across = self.tiles(rows, filters)
        return Grid((down * group_size, across, splits), (group_size, 1, 1))

    def split(self, step: int, wanted: int) -> tuple[int, int]:
        """The length of each split and their number, for at most `wanted` splits of whole steps."""
        length = ceil_div(self.length, step * wanted) * step
        return length, ceil_div(self.length, length)

    def amounts(self, tile: Tile, splits: int, resident: int) -> tuple[float, ...]:
        """How much the busiest compute unit has of each thing that a Cost prices."""
        down, across = self.tiles(tile.rows, tile.filters)
        length, splits = self.split(tile.step, splits)
        groups = ceil_div(down * across * splits, self.job.step.traits.compute_units)
        terms = length / 1000
        return (
            1,
            ceil_div(groups, resident) * terms,
            groups * terms,
            groups,
            splits > 1,
            (splits > 1) * splits,
        )

    def split_choices(self, tile: Tile) -> list[int]:
        down, across = self.tiles(tile.rows, tile.filters)
        most = _MAX_SPLIT_GROUPS * self.job.step.traits.compute_units // (down * across)
        return [splits for splits in _SPLITS if splits == 1 or splits <= min(most, self.length // 128)]

    def cheapest(self, costs: Mapping[AnyTile, Cost]) -> tuple[AnyTile, int]:
        """A tile, and into how many splits the sum goes."""

        def price(choice: tuple[AnyTile, int]) -> float:
            resident, *prices = costs[choice[0]]
            return float(sum(map(mul, prices, self.amounts(*choice, resident))))

        return min(((tile, splits) for tile in costs for splits in self.split_choices(tile)), key=price)

    def arguments(self, filters: int, split_length: int) -> tuple[Argument, ...]:
        """CONV_ARGUMENTS and the Product struct."""
        job = self.job
        job = replace(job, x=job.step.channels_last(job.x, alignment=self.chunk))
        divisors = (*job.y.shape[:1:-1], self.slab * job.taps, self.slab, job.op.kernel[1])
        product = b"".join(map(_divisor, (*divisors, ceil_div(job.filters, filters)))) + pack(
            *(job.filters, self.padded_filters, job.depth, self.length, self.padded_length),
            *(
                split_length,
                ceil_div(self.length, split_length),
                job.filters % 4 == 0 and job.y.has_aligned_pixels(4),
            ),
        )
        return *job.arguments, product

    def partials(self, rows: int, filters: int, splits: int) -> Storage | None:
        down, across = self.tiles(rows, filters)
        return self.job.step.scratch(down * across * splits * rows * filters).storage if splits > 1 else None

    def constants(self, name: str, arrange: Callable[[Array], Array]) -> tuple[Storage, Storage]:
        """Weights and biases. `arrange` orders the axes of weights given as (groups, padded filters, length)."""
        job, groups = self.job, self.job.op.groups
        dtype = np.float16 if job.step.resources.half else np.float32

        def fill(packed: Array) -> None:
            matrix = np.zeros((groups, self.padded_filters, self.padded_length), dtype)
            used = matrix[:, : job.filters, : self.length]
            target = used.reshape(groups, job.filters, -1, job.taps, self.slab).swapaxes(3, 4)
            source = job.scaled_weights(slice(None)).reshape(
                groups, job.filters, target.shape[2], -1, job.taps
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

        size = groups * self.padded_filters * self.padded_length + _OVERHANG
        weights = job.step.constant((name, self.chunk), (size,), fill, dtype)
        return weights.storage, job.biases(groups, self.padded_filters)


def _divisor(divisor: int) -> bytes:
    """The kernels' Divisor: exact for every dividend below 2³¹."""
    shift = (divisor - 1).bit_length()
    return struct.pack("3I", divisor, ceil_div(1 << (31 + shift), divisor), shift)
