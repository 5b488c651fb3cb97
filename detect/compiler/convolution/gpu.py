"""Convolution in standard OpenCL C, for any GPU."""

from functools import partial
from typing import NamedTuple

from detect.compiler.convolution.gemm import Cost, Gemm
from detect.compiler.convolution.layer import ConvLayer
from detect.compiler.emitter import Program
from detect.compiler.target import Traits


class PortableTile(NamedTuple):
    """The build options of conv/gpu.cl."""

    row_lanes: int
    filter_lanes: int
    bands: int
    vectors: int
    tile_k: int

    @property
    def rows(self) -> int:
        return 4 * self.row_lanes * self.bands

    @property
    def filters(self) -> int:
        return 4 * self.filter_lanes * self.vectors

    @property
    def items(self) -> int:
        return self.row_lanes * self.filter_lanes

    def fits(self, traits: Traits) -> bool:
        return (
            self.items <= traits.max_group
            and 4 * self.tile_k * (self.rows + 2 + self.filters) <= traits.local_memory
        )


COSTS = {
    # (lanes down, across, bands, vectors, tile_k):
    #     (resident, launch, latency, work, epilogue, reduction, per_split)
    PortableTile(8, 16, 2, 1, 16): Cost(4, 6.27, 25.0, 23.3, 0.74, 5.55, 0.12),  # 64 rows × 64 filters
    PortableTile(16, 8, 1, 1, 16): Cost(4, 8.75, 16.6, 13.8, 0.14, 4.23, 0.08),  # 64 × 32
    PortableTile(8, 8, 1, 1, 32): Cost(4, 8.62, 5.55, 8.59, 0.05, 4.23, 0.08),  # 32 × 32
}
SMALLEST = PortableTile(row_lanes=1, filter_lanes=1, bands=1, vectors=1, tile_k=4)
"""For a device whose work-groups cannot hold 64 items."""


def choose_tile(gemm: Gemm) -> tuple[PortableTile, int]:
    fitting = {tile: cost for tile, cost in COSTS.items() if tile.fits(gemm.layer.emitter.traits)}
    return gemm.cheapest(fitting) if fitting else (SMALLEST, 1)


def tiled(layer: ConvLayer) -> None:
    gemm = Gemm(layer, chunk=4, k_unit=32, filter_unit=4)
    tile, wanted = choose_tile(gemm)
    k_per_split, split_k = gemm.split(tile.tile_k, wanted)
    arguments = (
        *gemm.arguments(tile.filters, k_per_split),
        *gemm.constants("K by filters", lambda matrix: matrix.swapaxes(1, 2)),
        gemm.partials(tile.rows, tile.filters, split_k),
    )
    program = Program.of("conv/gpu.cl", **tile._asdict())
    grid = partial(gemm.grid, tile.rows, tile.filters, tile.items)
    layer.emitter.launch("conv_gpu", grid(split_k), *arguments, False, program=program)
    if split_k > 1:  # the same kernel reduces the partial sums
        layer.emitter.launch("conv_gpu", grid(1), *arguments, True, program=program)
