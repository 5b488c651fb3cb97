"""Each layer's stored arrays, from a caffemodel or from an .npz keyed "<layer>/0", "<layer>/1"."""

import struct
import zlib
from collections.abc import Callable
from functools import cache
from io import BytesIO
from itertools import count, takewhile
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from detect.arrays import Array, Floats
from detect.checksums import remembered
from detect.errors import ModelError
from detect.graph.op import require

Weights = Callable[[str], list[Floats]]
"""From a layer's name to its arrays of floats, none if it is absent. Only what is asked for is decoded."""

MAX_BYTES = (1 << 31) - 1
"""Protobuf's own limit, which serves for an .npz too."""

# Forks number their parameters differently, so only names and arrays are read. Every field is declared as
# repeated. A packed run of floats is read as bytes, which NumPy takes whole.
_SCHEMA = {
    "Net": "Layer[] layers 100, OldLayer[] old_layers 2",
    "Layer": "bytes[] name 1, Blob[] blobs 7",
    "OldLayer": "bytes[] name 4, Blob[] blobs 6",
    "Blob": """int64[] num 1, int64[] channels 2, int64[] height 3, int64[] width 4, bytes[] floats 5,
        Shape[] shape 7, bytes[] doubles 8""",
    "Shape": "int64[] sizes 1",
    "Numbers": "float[] floats 5, double[] doubles 8",
}


def open_weights(path: Path) -> Weights:
    with path.open("rb") as file:
        data = memoryview(mmap(file.fileno(), 0, access=ACCESS_READ))
    return _read_npz(path, data) if path.suffix.lower() == ".npz" else _read_caffemodel(path, data)


def _read_npz(path: Path, data: memoryview) -> Weights:
    """np.load would copy and checksum every array at each start."""
    try:
        with ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}
            size = sum(member.file_size for member in archive.infolist())
            damaged = size <= MAX_BYTES and remembered("zip", [path], lambda: ascii(archive.testzip()))
    except Exception:  # zipfile, zlib and NumPy's header parser each raise several kinds
        raise ModelError(f"{path} is damaged or cut short, or is not an .npz file.") from None
    require(size <= MAX_BYTES, f"{path} holds more than the limit of 2 GB.")
    require(damaged == "None", f"{path} is damaged: {damaged} has the wrong checksum.")

    def arrays(layer: str) -> list[Floats]:
        names = takewhile(members.__contains__, (f"{layer}/{index}.npy" for index in count()))
        try:
            return [_as_floats(_npy_array(members[name], data)) for name in names]
        except Exception:
            raise ModelError(f"has damaged weights in {path}") from None

    return arrays


def _npy_array(member: ZipInfo, data: memoryview) -> Array:
    # A member's header has 30 bytes, which end with the lengths of two more fields.
    start = member.header_offset + 30 + sum(struct.unpack_from("<2H", data, member.header_offset + 26))
    content = data[start : start + member.compress_size]
    if member.compress_type != ZIP_STORED:
        content = memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, member.file_size + 1))
    header = BytesIO(content[:4096])
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(header)
    return np.frombuffer(content[header.tell() :], dtype).reshape(shape, order="F" if is_fortran else "C")


def _as_floats(array: Array) -> Floats:
    """Filters stay float16: converting them is slow, and is done as they are packed."""
    return array if array.dtype == np.float16 and array.squeeze().ndim > 1 else np.asarray(array, np.float32)


def _read_caffemodel(path: Path, data: memoryview) -> Weights:
    from google.protobuf.message import DecodeError  # slower to import than a small model is to read

    require(len(data) <= MAX_BYTES, f"{path} is over a caffemodel's limit of 2 GB.")
    try:
        net = _messages()["Net"].FromString(data)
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
    from detect.formats.protobuf import message_classes

    return message_classes(_SCHEMA, "proto3")
