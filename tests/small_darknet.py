"""A small Darknet model of our own, for tests that need no outside files."""

import numpy as np

from tests.reference import kept_rows, run
from tests.reference.resize import network_image
from tests.seeded_darknet import write_seeded_weights

CFG = """\
[net]
batch=1
width=64
height=32
channels=3

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=14
size=1
activation=linear

[yolo]
mask=0,1
anchors=10,14,23,27,37,58
classes=2
num=3
"""
PHOTO = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8).repeat(8, 0).repeat(8, 1)


def write_model(folder, stem="small", cfg=CFG):
    """Returns the path of the weights."""
    (folder / f"{stem}.cfg").write_text(cfg)
    return write_seeded_weights(folder / f"{stem}.cfg", folder / f"{stem}.weights")


def tensors(model, photo=PHOTO):
    return run(model.graph, {"image": network_image(model.preprocessing, photo)})


def result(model):
    """The kept rows, as a list."""
    return kept_rows(tensors(model)).tolist()
