"""Writes seeded weights for a cfg in Darknet's format, so that other implementations can run them too."""

import struct
from pathlib import Path

import numpy as np

from detect.formats.config import Config
from detect.formats.darknet import read
from detect.graph.spatial import Conv
from detect.zoo.seeded import with_seeded_weights


def write_seeded_weights(cfg, path, size=None, seed=0):
    """`size` is the (height, width) at which the heads should find a few dozen boxes. Returns the path."""
    graph = with_seeded_weights(read(Path(cfg), None, Config(options={"imgsz": size})), seed).graph
    norms = {node.inputs[0]: node.op for node in graph.nodes if node.op.kind == "affine"}
    rng = np.random.default_rng(seed)
    with Path(path).open("wb") as file:
        file.write(struct.pack("<3iq", 0, 2, 0, 0))
        for node in graph.nodes:
            if not isinstance(conv := node.op, Conv):
                continue
            vectors = [conv.bias]
            if node.name.endswith("/conv") and (norm := norms.get(node.name)):
                mean, variance = rng.normal(0, 0.3, conv.bias.size), rng.uniform(0.5, 2, conv.bias.size)
                beta = norm.shift + norm.scale * (conv.bias + mean)
                vectors = [beta, norm.scale * np.sqrt(variance + 1e-5), mean, variance]
            for array in (*vectors, conv.weights):
                np.asarray(array, "<f4").tofile(file)
    return Path(path)
