"""Convolution on NVIDIA's tensor cores."""

from typing import NamedTuple

from detect.arrays import Array
from detect.compiler.convolution.gemm import Cost, Gemm
from detect.compiler.convolution.layer import ConvLayer
from detect.compiler.emitter import Program


class TensorCoreTile(NamedTuple):
    """The build options of conv/nvidia.cl. Stages fill the 48 KiB of local memory that OpenCL grants."""

    row_warps: int
    filter_warps: int
    bands: int
    vectors: int
    tile_k: int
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
    # (warps down, across, bands, vectors, tile_k, stages):
    #     (resident, launch, latency, work, epilogue, reduction, per_split)
    TensorCoreTile(1, 2, 1, 1, 64, 6): Cost(4, 5.31, 2.26, 1.09, 0.50, 1.54, 0.07),  # 32 rows × 32 filters
    TensorCoreTile(2, 2, 1, 2, 64, 3): Cost(4, 5.34, 2.96, 2.96, 1.02, 1.80, 0.19),  # 64 × 64
    TensorCoreTile(4, 1, 1, 2, 32, 3): Cost(4, 4.99, 5.72, 3.37, 0.95, 2.16, 0.20),  # 128 × 32
    TensorCoreTile(2, 2, 2, 2, 32, 4): Cost(3, 5.63, 6.31, 4.31, 1.77, 2.47, 0.23),  # 128 × 64
    TensorCoreTile(1, 4, 2, 2, 32, 4): Cost(3, 5.76, 5.32, 4.35, 1.57, 2.28, 0.28),  # 64 × 128
    TensorCoreTile(2, 2, 2, 4, 32, 3): Cost(2, 6.51, 6.76, 7.76, 2.84, 4.15, 0.26),  # 128 × 128
}


def choose_tile(gemm: Gemm) -> tuple[TensorCoreTile, int]:
    # conv/nvidia.cl copies eight lines or more at once.
    return gemm.cheapest({t: cost for t, cost in COSTS.items() if t.items * gemm.chunk >= 8 * t.tile_k})


def tensor_cores(layer: ConvLayer) -> None:
    gemm = Gemm(layer, chunk=4 if layer.depth <= 4 else 8, k_unit=64, filter_unit=16)
    tile, wanted = choose_tile(gemm)
    k_per_split, split_k = gemm.split(tile.tile_k, wanted)
    down, across = gemm.tiles(tile.rows, tile.filters)
    arrivals = (
        layer.emitter.constant("arrivals", (down * across,), dtype="int32").storage if split_k > 1 else None
    )
    is_ragged = layer.depth % gemm.chunk > 0
    layer.emitter.launch(
        "conv_nvidia",
        gemm.grid(tile.rows, tile.filters, tile.items, split_k),
        *gemm.arguments(tile.filters, k_per_split),
        *gemm.constants("tensor cores", _arrange),
        gemm.partials(tile.rows, tile.filters, split_k),
        arrivals,
        program=Program.of("conv/nvidia.cl", **tile._asdict(), chunk=gemm.chunk, ragged=is_ragged),
    )


def _arrange(matrix: Array) -> Array:
    """Filter 4c + 2h + e of each 16 becomes column 2c + e of the instruction's half h."""
    groups, filters, length = matrix.shape
    return matrix.reshape(groups, filters // 16, 4, 2, 2, length // 32, 32).transpose(0, 5, 1, 3, 2, 4, 6)
