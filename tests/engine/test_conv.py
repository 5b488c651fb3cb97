"""Each convolution kernel against the reference, on awkward shapes."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from detect.compiler.convolution import cpu, gpu, nvidia
from detect.graph.elementwise import RELU, Activation
from detect.graph.spatial import Conv, Pool
from detect.runtime import programs
from detect.runtime.executor import has_tensor_cores
from tests.engine import check_op, kernels_of, noise, standing_in

LEAKY = Activation("leaky", 0.1)
DARKNET_POOL = Pool("max", (2, 2), (2, 2), (0, 0, 1, 1))


def conv(channels, filters, kernel, groups=1, **fields):
    kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
    weights = noise(filters, channels // groups, *kernel)
    fields.setdefault("pads", (kernel[0] // 2, kernel[1] // 2) * 2)
    return Conv(weights / weights[0].size ** 0.5, noise(filters, seed=1), groups=groups, **fields)


def check_conv(device, op, size, batch=2, residual=False, **options):
    x = noise(batch, op.weights.shape[1] * op.groups, *size, seed=2)
    residuals = [noise(*op.shape(x.shape), seed=3)] if residual else []
    return check_op(device, op, x, *residuals, **options)


CASES = {
    "pointwise": (conv(19, 37, 1, activation=LEAKY, scale=noise(37)), (5, 7)),
    "whole panels": (conv(16, 64, 1, activation=RELU), (3, 5)),
    "narrow": (conv(8, 8, 1), (1, 1)),
    "first layer": (conv(3, 16, 3, activation=LEAKY), (5, 29)),
    "strided": (conv(5, 24, 3, stride=(2, 2), activation=Activation("mish")), (9, 8)),
    "lopsided": (conv(4, 5, (2, 5), stride=(3, 1), pads=(0, 3, 2, 1)), (7, 6)),
    "dilated": (conv(8, 4, 3, dilation=(3, 2), pads=(3, 2, 3, 2)), (5, 6)),
    "dilated downwards": (conv(3, 9, 3, dilation=(2, 1), pads=(2, 0, 1, 0)), (7, 5)),
    "padded pointwise": (conv(8, 4, 1, pads=(1, 1, 1, 1)), (2, 3)),
    "grouped": (conv(12, 18, 3, groups=3), (4, 5)),
    "channel multiplier": (conv(3, 6, 3, groups=3), (4, 5)),
    "fully connected": (conv(16, 21, (3, 2), pads=(0, 0, 0, 0)), (3, 2)),
    "pooled": (conv(3, 20, 3, activation=LEAKY, pool=DARKNET_POOL), (6, 16)),
    "pooled, odd": (conv(8, 32, 1, activation=LEAKY, pool=DARKNET_POOL), (5, 7)),
    "pooled, odd, floor": (conv(3, 7, 3, stride=(2, 2), pool=Pool("max", (2, 2), (2, 2))), (9, 13)),
    "depthwise": (conv(19, 19, 3, groups=19, activation=LEAKY, scale=noise(19)), (5, 11)),
    "depthwise, strided": (conv(8, 8, 3, groups=8, stride=(2, 2)), (6, 19)),
    "depthwise 5": (conv(24, 24, 5, groups=24, activation=Activation("silu")), (3, 13)),
    "depthwise, no padding": (conv(40, 40, 3, groups=40, stride=(2, 2), pads=(0, 0, 1, 1)), (4, 24)),
    "depthwise, wide padding": (conv(4, 4, 3, groups=4, pads=(0, 2, 0, 3)), (3, 12)),
    "depthwise, dilated": (conv(5, 5, (2, 3), groups=5, dilation=(2, 2), stride=(1, 3)), (6, 9)),
}


@pytest.mark.parametrize("case", CASES)
def test_against_the_reference(device, case):
    check_conv(device, *CASES[case])


@pytest.mark.parametrize("case", ["pointwise", "whole panels", "grouped", "depthwise"])
def test_residual(device, case):
    op, size = CASES[case]
    check_conv(device, replace(op, final_activation=RELU), size, residual=True)


def test_float16_weights(device):
    op, size = CASES["pointwise"]
    check_conv(
        device, replace(op, weights=op.weights.astype(np.float16), bias=op.bias.astype(np.float16)), size
    )


@pytest.fixture(scope="module", params=[8, 16])
def any_cpu(request, devices):
    """Winograd's groups and slabs differ with the vector width, whatever this machine's is."""
    if "cpu" not in devices:
        pytest.skip("a GPU does not run the CPU kernels")
    return standing_in(devices["cpu"], width=request.param)


@pytest.mark.parametrize("tile", [4, 5, 6])
@pytest.mark.parametrize(
    ("op", "size", "residual"),
    [
        (conv(70, 37, 3, activation=LEAKY), (7, 11), False),
        (conv(5, 16, 3, pads=(0, 2, 1, 0), final_activation=RELU), (19, 23), True),
        (conv(16, 8, 3, activation=LEAKY, pool=DARKNET_POOL), (9, 7), False),
        (conv(16, 8, 3, pool=Pool("max", (2, 2), (2, 2))), (5, 13), False),
        (conv(33, 20, 3), (3, 7), False),
        (conv(3, 5, 3, pool=DARKNET_POOL), (13, 9), False),
        (conv(3, 5, 3), (11, 14), False),
        (conv(5, 9, 3, dilation=(6, 6), pads=(6, 6, 6, 6)), (19, 5), False),
        (conv(3, 5, 3, dilation=(2, 3), pads=(0, 2, 1, 0), final_activation=RELU), (20, 30), True),
    ],
)
def test_winograd(any_cpu, monkeypatch, tile, op, size, residual):
    tile += tile % 2 if op.pool else 0  # a tile never splits a pooling window
    monkeypatch.setattr(cpu, "choose", lambda layer: partial(cpu.winograd, tiling=cpu.Tiling(layer, tile, 2)))
    assert "conv_winograd" in kernels_of(check_conv(any_cpu, op, size, residual=residual))


@pytest.mark.parametrize(("pool", "kernel"), [(None, "conv_winograd"), (DARKNET_POOL, "conv_direct")])
def test_dilated_layers_use_winograd_unless_pooled(any_cpu, pool, kernel):
    op = conv(24, 16, 3, dilation=(2, 2), pads=(2, 2, 2, 2), pool=pool)
    assert kernel in kernels_of(check_conv(any_cpu, op, (15, 16)))


HALF_TOLERANCE = 2e-3  # inputs and weights are each rounded to 11 bits
TILE_CASES = {
    "tails": (conv(20, 150, 3, activation=Activation("silu"), final_activation=RELU), (3, 5), True),
    "slabs": (conv(64, 16, (2, 1), pads=(0, 0, 1, 0), activation=LEAKY, pool=DARKNET_POOL), (7, 11), False),
    "image": (conv(3, 6, 5, stride=(2, 2)), (5, 6), False),
    "groups": (conv(16, 8, 3, groups=2), (2, 3), True),
}


@pytest.mark.parametrize("case", CASES)
def test_half(devices, case):
    check_conv(devices["gpu"], *CASES[case], half=True, tolerance=HALF_TOLERANCE)


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize("tile", [*gpu.COSTS, gpu.SMALLEST], ids=str)
def test_portable_tiles(devices, monkeypatch, tile, splits):
    monkeypatch.setattr(gpu, "choose_tile", lambda gemm: (tile, splits))
    for op, size, residual in TILE_CASES.values():
        check_conv(devices["gpu"], op, size, residual=residual)


@pytest.fixture
def tensor_core_device(devices, monkeypatch):
    device = devices["gpu"]
    if (device.traits.nvidia_capability or (0, 0)) >= (8, 0):
        assert has_tensor_cores(device)
        return device
    if not device.name.startswith("Oclgrind"):
        pytest.skip("needs an NVIDIA GPU, or Oclgrind to emulate one")
    read, emulation = programs.read_kernel_file, Path(__file__).with_name("ptx_emulation.h").read_text()
    monkeypatch.setattr(
        programs, "read_kernel_file", lambda name: emulation if name == "conv/ptx.h" else read(name)
    )
    return device


@pytest.mark.parametrize(("case", "splits"), [("tails", 1), ("slabs", 2), ("image", 1), ("groups", 2)])
@pytest.mark.parametrize("tile", nvidia.COSTS, ids=str)
def test_tensor_core_tiles(tensor_core_device, monkeypatch, tile, case, splits):
    monkeypatch.setattr(nvidia, "choose_tile", lambda gemm: (tile, splits))
    if case == "image" and tile.items < 128:  # never chosen for three channels
        case = "tails"
    op, size, residual = TILE_CASES[case]
    options = {"half": True, "tensor_cores": True, "tolerance": HALF_TOLERANCE}
    assert "conv_nvidia" in kernels_of(check_conv(tensor_core_device, op, size, residual=residual, **options))
