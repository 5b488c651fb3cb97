"""Measures the costs by which GPU convolutions choose their tiles: python -m bench.tiles MODEL...

It times every layer with every tile and number of splits, and fits the prices of a Cost to the times.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from unittest.mock import patch

import numpy as np

from detect import Detector
from detect.compiler.convolution import gpu, nvidia
from detect.compiler.convolution.gemm import Cost, Gemm, GemmTile
from detect.graph.passes import optimised
from detect.model import Model
from detect.zoo.load import load_model
from detect.zoo.seeded import with_seeded_weights

_BATCHES = (1, 4, 16)
_SPLITS = (1, 2, 4, 8)
_RUNS = 5
_NEAR_BEST = 1.6  # a choice slower than this times the best is never made, so its price may be wrong

Sample = tuple[object, GemmTile, tuple[float, ...], float]
"""A layer, a tile, the amounts that a Cost prices, and microseconds."""


def _samples(kernel: ModuleType, model: Model, batch: int, tile: GemmTile, splits: int) -> Iterator[Sample]:
    amounts = {}

    def forced(usual: object, gemm: Gemm) -> tuple[GemmTile, int]:
        if gemm.layer.depth <= 4:  # not every tile can read an image
            return usual(gemm)
        choice = max(count for count in gemm.split_choices(tile) if count <= splits)
        amounts[gemm.layer.emitter.name] = gemm.amounts(tile, choice, kernel.COSTS[tile].resident)
        return tile, choice

    with patch.object(kernel, "choose_tile", partial(forced, kernel.choose_tile)):
        # `map` sends its first batch when it is half full.
        detector = Detector(model, device="gpu", half=kernel is nvidia, batch=2 * batch, timing=True)
        for _ in range(_RUNS):
            list(detector.map([np.zeros((480, 640, 3), np.uint8)] * batch))
    for node in optimised(model.graph).nodes:
        name, amount = node.parts[0][0], amounts.get(node.name)
        if amount:
            yield (model.name, batch, name), tile, amount, 1e6 * detector.timing.ops[name].seconds / _RUNS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--half", action="store_true", help="the tensor-core kernel, not the portable one")
    options = parser.parse_args()
    kernel = nvidia if options.half else gpu
    models = [load_model(name, weights="if_present") for name in options.models]
    samples = [
        sample
        for model in [model if model.has_weights else with_seeded_weights(model) for model in models]
        for batch in _BATCHES
        for tile in kernel.COSTS
        for splits in _SPLITS
        for sample in _samples(kernel, model, batch, tile, splits)
    ]
    best: dict[object, float] = defaultdict(lambda: np.inf)
    for layer, _, _, time in samples:
        best[layer] = min(best[layer], time)
    for tile, cost in kernel.COSTS.items():
        rows = [
            np.divide(a, time)
            for layer, t, a, time in samples
            if t == tile and time < _NEAR_BEST * best[layer]
        ]
        prices = np.linalg.lstsq(np.array(rows), np.ones(len(rows)))[0]
        print(tile, Cost(cost.resident, *prices.round(2).tolist()))


if __name__ == "__main__":
    main()
