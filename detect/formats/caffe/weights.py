"""Each layer's stored arrays, from a caffemodel or from an .npz keyed "<layer>/0", "<layer>/1"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from detect.arrays import Array, Floats
from detect.errors import ModelError

Weights = Callable[[str], list[Floats]]
"""From a layer's name to its arrays of floats, none if it is absent. Only what is asked for is decoded."""


@contextmanager
def open_weights(path: Path) -> Iterator[Weights]:
    if path.suffix.lower() != ".npz":
        # Importing protobuf takes longer than reading a small model.
        from detect.formats.caffe.caffemodel import read_caffemodel

        yield read_caffemodel(path)
        return

    def arrays(layer: str) -> list[Floats]:
        keys = takewhile(stored.__contains__, (f"{layer}/{index}" for index in count()))
        try:
            return [_as_floats(archive[key]) for key in keys]
        except Exception:  # zipfile, zlib and NumPy's header parser each raise several kinds
            raise ModelError(f"has damaged weights in {path}") from None

    with path.open("rb") as file:
        try:
            archive = NpzFile(file)
        except Exception:
            raise ModelError(f"{path} is cut short, or is not an .npz file.") from None
        stored = set(archive.files)
        yield arrays


def _as_floats(array: Array) -> Floats:
    """Filters stay float16: converting them is slow, and is done as they are packed."""
    return array if array.dtype == np.float16 and array.squeeze().ndim > 1 else np.asarray(array, np.float32)
