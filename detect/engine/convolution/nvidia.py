"""Convolution on NVIDIA's tensor cores."""

from typing import NamedTuple

import numpy as np

from detect.arrays import Array
from detect.engine.convolution.job import ConvJob
from detect.engine.convolution.product import Product
from detect.engine.device import Program


class Tile(NamedTuple):
    """The build options of conv_nvidia.cl. Stages fill the 48 KiB of local memory that OpenCL grants."""

    row_warps: int
    filter_warps: int
    bands: int
    vectors: int
    step: int
    stages: int
    sum_warps: int = 1

    @property
    def rows(self) -> int:
        return 32 * self.row_warps * self.bands

    @property
    def filters(self) -> int:
        return 16 * self.filter_warps * self.vectors

    @property
    def items(self) -> int:
        return 32 * self.row_warps * self.filter_warps * self.sum_warps


SQUARE = Tile(2, 2, 1, 2, 64, 3)


def choose_tile(product: Product) -> tuple[Tile, int]:
    """A tile, and into how many splits the sum goes."""
    return SQUARE, 1


def tensor_cores(job: ConvJob) -> None:
    product = Product(job, chunk=4 if job.depth <= 4 else 8, length_unit=128, filter_unit=16)
    tile, wanted = choose_tile(product)
    split_length, splits = product.split(tile.step, wanted)
    down, across = product.tiles(tile.rows, tile.filters)
    arrivals = (
        job.step.constant("arrivals", (down * across,), lambda _: None, np.int32).storage
        if splits > 1
        else None
    )
    job.step.launch(
        "conv_nvidia",
        product.grid(tile.rows, tile.filters, tile.items, splits),
        *product.arguments(tile.filters, split_length),
        *product.constants("tensor cores", _arrange),
        product.partials(tile.rows, tile.filters, splits),
        arrivals,
        program=Program.of(
            "conv_nvidia.cl",
            {**tile._asdict(), "chunk": product.chunk, "ragged": job.depth % product.chunk > 0},
        ),
    )


def _arrange(matrix: Array) -> Array:
    """Filter 4c + 2h + e of each 16 becomes column 2c + e of the instruction's half h."""
    groups, filters, length = matrix.shape
    return matrix.reshape(groups, filters // 16, 4, 2, 2, length // 32, 32).transpose(0, 5, 1, 3, 2, 4, 6)
