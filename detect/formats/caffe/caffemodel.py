"""Caffe's binary format. Forks number their parameters differently, so only names and arrays are read."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from detect.arrays import Floats
from detect.errors import ModelError
from detect.graph.op import require

MAX_BYTES = (1 << 31) - 1
"""Protobuf's own limit."""

_Field = descriptor_pb2.FieldDescriptorProto
_BYTES, _INT = _Field.TYPE_BYTES, _Field.TYPE_INT64

# Every field is declared as repeated. A packed run of floats is read as bytes, which NumPy takes whole.
_SCHEMA: dict[str, list[tuple[str, int, Any]]] = {
    "Net": [("layers", 100, "Layer"), ("old_layers", 2, "OldLayer")],
    "Layer": [("name", 1, _BYTES), ("blobs", 7, "Blob")],
    "OldLayer": [("name", 4, _BYTES), ("blobs", 6, "Blob")],
    "Blob": [
        *[(side, number, _INT) for number, side in enumerate(("num", "channels", "height", "width"), 1)],
        ("floats", 5, _BYTES),
        ("shape", 7, "Shape"),
        ("doubles", 8, _BYTES),
    ],
    "Shape": [("sizes", 1, _INT)],
    "Numbers": [("floats", 5, _Field.TYPE_FLOAT), ("doubles", 8, _Field.TYPE_DOUBLE)],
}


def read_caffemodel(path: Path) -> Callable[[str], list[Floats]]:
    require(path.stat().st_size <= MAX_BYTES, f"{path} is too large for a caffemodel: the limit is 2 GB.")
    try:
        net = _message("Net").FromString(path.read_bytes())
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
        blob = blob.FromString(_message("Numbers").FromString(blob.SerializeToString()).SerializeToString())
    values = np.frombuffer(b"".join(blob.doubles or blob.floats), "<f8" if blob.doubles else "<f4")
    return values.astype(np.float32, copy=False).reshape(shape)


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto3")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            described = message.field.add(name=field, number=number, label=_Field.LABEL_REPEATED)
            if isinstance(kind, str):
                described.type, described.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                described.type = kind
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))
