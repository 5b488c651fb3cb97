"""Each layer's stored arrays, from a caffemodel or from an .npz keyed "<layer>/0", "<layer>/1"."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from detect.arrays import Array, Floats
from detect.errors import ModelError
from detect.graph.op import require

Weights = Callable[[str], list[Floats]]
"""From a layer's name to its arrays of floats, none if it is absent. Only what is asked for is decoded."""

MAX_CAFFEMODEL_BYTES = (1 << 31) - 1
"""Protobuf's own limit."""

# Forks number their parameters differently, so only names and arrays are read. Every field is declared as
# repeated. A packed run of floats is read as bytes, which NumPy takes whole.
_SCHEMA = {
    "Net": {"layers": (100, "Layer"), "old_layers": (2, "OldLayer")},
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "OldLayer": {"name": (4, "bytes"), "blobs": (6, "Blob")},
    "Blob": {"floats": (5, "bytes"), "shape": (7, "Shape"), "doubles": (8, "bytes")}
    | {"num": (1, "int64"), "channels": (2, "int64"), "height": (3, "int64"), "width": (4, "int64")},
    "Shape": {"sizes": (1, "int64")},
    "Numbers": {"floats": (5, "float"), "doubles": (8, "double")},
}


@contextmanager
def open_weights(path: Path) -> Iterator[Weights]:
    if path.suffix.lower() != ".npz":
        yield _read_caffemodel(path)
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


def _read_caffemodel(path: Path) -> Weights:
    from google.protobuf.message import DecodeError  # slower to import than a small model is to read

    require(path.stat().st_size <= MAX_CAFFEMODEL_BYTES, f"{path} is over a caffemodel's limit of 2 GB.")
    try:
        net = _messages()["Net"].FromString(path.read_bytes())
    except DecodeError:
        raise ModelError(f"{path} is cut short or damaged, or is not a caffemodel.") from None
    stored = {
        layer.name[-1]: layer.blobs for layer in (*net.old_layers, *net.layers) if layer.name and layer.blobs
    }
    require(stored, f"{path} holds no weights, or is not a caffemodel.")

    def arrays(layer: str) -> list[Floats]:
        try:
            return [_array(blob) for blob in stored.get(layer.encode(), ())]
        except (ValueError, DecodeError):
            raise ModelError(f"has damaged weights in {path}") from None

    return arrays


def _array(blob: Any) -> Floats:
    legacy = [side[-1] for side in (blob.num, blob.channels, blob.height, blob.width) if side]
    shape = legacy or [size for shape in blob.shape for size in shape.sizes]
    if not blob.floats and not blob.doubles:
        # Numbers stored one by one are unknown fields of a Blob; writing them again packs them.
        numbers = _messages()["Numbers"].FromString(blob.SerializeToString())
        blob = blob.FromString(numbers.SerializeToString())
    values = np.frombuffer(b"".join(blob.doubles or blob.floats), "<f8" if blob.doubles else "<f4")
    return values.astype(np.float32, copy=False).reshape(shape)


@cache
def _messages() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            typed: Any = {"type_name": f".{kind}"} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label="LABEL_REPEATED", **typed)
    return message_factory.GetMessages([file])
