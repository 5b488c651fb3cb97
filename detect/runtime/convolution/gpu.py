"""Convolution in standard OpenCL C, for any GPU."""

from typing import NamedTuple

from detect.runtime.convolution.job import ConvJob
from detect.runtime.convolution.product import Cost, Product
from detect.runtime.device import Program, Traits


class Tile(NamedTuple):
    """The build options of conv_gpu.cl."""

    spread: int
    filter_lanes: int
    bands: int
    vectors: int
    step: int

    @property
    def rows(self) -> int:
        return 4 * self.spread * self.bands

    @property
    def filters(self) -> int:
        return 4 * self.filter_lanes * self.vectors

    @property
    def items(self) -> int:
        return self.spread * self.filter_lanes

    def fits(self, traits: Traits) -> bool:
        return (
            self.items <= traits.max_group
            and 4 * self.step * (self.rows + 2 + self.filters) <= traits.local_memory
        )


COSTS = {
    Tile(8, 16, 2, 1, 16): Cost(4, 6.27, 25.0, 23.3, 0.74, 5.55, 0.12),  # 64 rows × 64 filters
    Tile(16, 8, 1, 1, 16): Cost(4, 8.75, 16.6, 13.8, 0.14, 4.23, 0.08),  # 64 × 32
    Tile(8, 8, 1, 1, 32): Cost(4, 8.62, 5.55, 8.59, 0.05, 4.23, 0.08),  # 32 × 32
}
SMALLEST = Tile(1, 1, 1, 1, 4)
"""For a device whose work-groups cannot hold 64 items."""


def choose_tile(product: Product) -> tuple[Tile, int]:
    fitting = {tile: cost for tile, cost in COSTS.items() if tile.fits(product.job.step.traits)}
    return product.cheapest(fitting) if fitting else (SMALLEST, 1)


def tiled(job: ConvJob) -> None:
    product = Product(job, chunk=4, length_unit=32, filter_unit=4)
    tile, wanted = choose_tile(product)
    split_length, splits = product.split(tile.step, wanted)
    arguments = (
        *product.arguments(tile.filters, split_length),
        *product.constants("terms by filters", lambda matrix: matrix.swapaxes(1, 2)),
        product.partials(tile.rows, tile.filters, splits),
    )
    program = Program.of("conv_gpu.cl", tile._asdict())
    for adds_splits in (False, True)[:splits]:
        grid = product.grid(tile.rows, tile.filters, tile.items, 1 if adds_splits else splits)
        job.step.launch("conv_gpu", grid, *arguments, adds_splits, program=program)
