"""Convolution on NVIDIA's tensor cores."""

from typing import NamedTuple

import numpy as np

from detect.arrays import Array
from detect.runtime.convolution.job import ConvJob
from detect.runtime.convolution.product import Cost, Product
from detect.runtime.device import Program


class Tile(NamedTuple):
    """The build options of conv_nvidia.cl. Stages fill the 48 KiB of local memory that OpenCL grants."""

    row_warps: int
    filter_warps: int
    bands: int
    vectors: int
    step: int
    stages: int

    @property
    def rows(self) -> int:
        return 32 * self.row_warps * self.bands

    @property
    def filters(self) -> int:
        return 16 * self.filter_warps * self.vectors

    @property
    def items(self) -> int:
        return 32 * self.row_warps * self.filter_warps


COSTS = {
    Tile(1, 2, 1, 1, 64, 6): Cost(4, 5.31, 2.26, 1.09, 0.50, 1.54, 0.07),  # 32 rows × 32 filters
    Tile(2, 2, 1, 2, 64, 3): Cost(4, 5.34, 2.96, 2.96, 1.02, 1.80, 0.19),  # 64 × 64
    Tile(4, 1, 1, 2, 32, 3): Cost(4, 4.99, 5.72, 3.37, 0.95, 2.16, 0.20),  # 128 × 32
    Tile(2, 2, 2, 2, 32, 4): Cost(3, 5.63, 6.31, 4.31, 1.77, 2.47, 0.23),  # 128 × 64
    Tile(1, 4, 2, 2, 32, 4): Cost(3, 5.76, 5.32, 4.35, 1.57, 2.28, 0.28),  # 64 × 128
    Tile(2, 2, 2, 4, 32, 3): Cost(2, 6.51, 6.76, 7.76, 2.84, 4.15, 0.26),  # 128 × 128
}


def choose_tile(product: Product) -> tuple[Tile, int]:
    # conv_nvidia.cl copies eight lines or more at once.
    return product.cheapest({t: cost for t, cost in COSTS.items() if t.items * product.chunk >= 8 * t.step})


def tensor_cores(job: ConvJob) -> None:
    product = Product(job, chunk=4 if job.depth <= 4 else 8, length_unit=64, filter_unit=16)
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
