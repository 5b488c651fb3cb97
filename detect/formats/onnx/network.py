"""An ONNX file as plain Python values."""

import importlib.util
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from math import prod
from os.path import realpath
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from detect.arrays import Array
from detect.errors import ModelError
from detect.graph.op import require

MAX_NODES = 20_000
MAX_BYTES = 1 << 32
"""Of all the weights together."""

STORAGE = {
    1: ("<f4", "float_data"),
    2: ("u1", "int32_data"),
    3: ("i1", "int32_data"),
    4: ("<u2", "int32_data"),
    5: ("<i2", "int32_data"),
    6: ("<i4", "int32_data"),
    7: ("<i8", "int64_data"),
    9: ("?", "int32_data"),
    10: ("<f2", "int32_data"),
    11: ("<f8", "double_data"),
    12: ("<u4", "uint64_data"),
    13: ("<u8", "uint64_data"),
}
"""For each of ONNX's element types, NumPy's, and the field that holds it when it is not raw."""

ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints"}
CONSTANT_TYPES = {
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass(frozen=True)
class Step:
    """An ONNX node. An input or output that is left out has an empty name."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Input:
    sizes: tuple[int | None, ...]
    """None where the size is dynamic."""
    is_float: bool


@dataclass(frozen=True)
class Network:
    steps: tuple[Step, ...]
    constants: dict[str, Array]
    inputs: dict[str, Input]
    outputs: tuple[str, ...]
    opset: int
    metadata: dict[str, str]
    data_files: tuple[Path, ...] = ()

    def producers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs if name}

    def up_to(self, outputs: Iterable[str]) -> "Network":
        """Only the steps that these tensors need."""
        outputs = tuple(outputs)
        needed, steps = set(outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                steps.append(step)
                needed.update(filter(None, step.inputs))
        return replace(self, steps=tuple(reversed(steps)), outputs=outputs)


@cache
def _schema() -> ModuleType:
    """The onnx package's protobuf classes alone: `import onnx` takes half a second longer."""
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    spec = importlib.util.spec_from_file_location("onnx_ml", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read_network(path: Path) -> Network:
    try:
        model = _schema().ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is cut short.") from None
    require(model.graph.node and model.graph.output, f"{path} is not an ONNX model, or is cut short.")
    return as_network(model, path.parent)


def as_network(model: Any, folder: Path) -> Network:
    """Takes a ModelProto, and the folder that may hold its external data."""
    graph = model.graph
    require(len(graph.node) <= MAX_NODES, f"The model has {len(graph.node)} nodes; the limit is {MAX_NODES}.")
    kinds = [_kind(node) for node in graph.node]
    if quantised := sorted({kind for kind in kinds if _is_quantised(kind)}):
        raise ModelError(
            f"This is a quantised model ({', '.join(quantised)}). Export it with float32 or float16 weights."
        )
    arrays = _Arrays(folder)
    constants = {str(tensor.name): arrays.read(tensor) for tensor in graph.initializer}
    steps = []
    for kind, node in zip(kinds, graph.node, strict=True):
        attributes = {str(entry.name): _attribute(entry, arrays) for entry in node.attribute}
        step = Step(kind, tuple(map(str, node.input)), tuple(map(str, node.output)), attributes)
        if (value := _constant(step)) is None:
            steps.append(step)
        else:
            constants[step.outputs[0]] = value
    return Network(
        _in_order(steps),
        constants,
        {
            str(entry.name): _input(entry.type.tensor_type)
            for entry in graph.input
            if entry.name not in constants
        },
        tuple(str(entry.name) for entry in graph.output),
        max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0),
        {str(entry.key): str(entry.value) for entry in model.metadata_props},
        tuple(arrays.files),
    )


def _in_order(steps: list[Step]) -> tuple[Step, ...]:
    """Each after those that it reads. The standard demands that, but float16 converters do not keep to it."""
    makers = {name: index for index, step in enumerate(steps) for name in step.outputs if name}
    needs = {
        index: [makers[name] for name in step.inputs if name in makers] for index, step in enumerate(steps)
    }
    try:
        return tuple(steps[index] for index in TopologicalSorter(needs).static_order())
    except CycleError:
        raise ModelError("The model is damaged: its nodes read each other in a circle.") from None


def _kind(node: Any) -> str:
    return str(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _is_quantised(kind: str) -> bool:
    return any(mark in kind.lower() for mark in ("quantize", "qlinear", "convinteger", "matmulinteger"))


def _input(tensor_type: Any) -> Input:
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor_type.shape.dim)
    return Input(sizes, tensor_type.elem_type in (1, 10, 11))


def _attribute(entry: Any, arrays: "_Arrays") -> Any:
    """None stands for the kinds that no supported op takes, such as subgraphs."""
    match ATTRIBUTE_FIELDS.get(entry.type):
        case None:
            return None
        case "s":
            return entry.s.decode(errors="replace")
        case "t":
            return arrays.read(entry.t)
        case "floats" | "ints" as field:
            return tuple(getattr(entry, field))
        case field:
            return getattr(entry, field)


def _constant(step: Step) -> Array | None:
    if step.kind != "Constant" or len(step.attributes) != 1 or len(step.outputs) != 1:
        return None
    ((name, value),) = step.attributes.items()
    if name not in CONSTANT_TYPES or value is None or isinstance(value, str):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(CONSTANT_TYPES[name] or np.asarray(value).dtype, copy=False)


class _Arrays:
    """Decodes a model's tensors, and notes the files that they lie in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._bytes = 0
        self.files: dict[Path, None] = {}

    def read(self, tensor: Any) -> Array:
        """Floats of every width become float32."""
        require(
            tensor.data_type in STORAGE,
            f"'{tensor.name}' holds values of ONNX type {tensor.data_type}. "
            "Export the model with float32 or float16 weights.",
        )
        code, field = STORAGE[tensor.data_type]
        dtype, shape = np.dtype(code), tuple(tensor.dims)
        damaged = f"'{tensor.name}' is damaged: its data does not fit its shape."
        require(len(shape) <= 32 and all(0 <= size < 1 << 31 for size in shape), damaged)
        self._bytes += prod(size or 1 for size in shape) * dtype.itemsize
        require(self._bytes <= MAX_BYTES, f"The model's weights pass the limit of {MAX_BYTES >> 30} GiB.")
        if tensor.data_location == 1:
            data = self._external(tensor, prod(shape) * dtype.itemsize)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:  # float16 is listed as its bits
            data = np.array(getattr(tensor, field)).astype("<u2" if code == "<f2" else dtype).tobytes()
        require(len(data) == prod(shape) * dtype.itemsize, damaged)
        array = np.frombuffer(data, dtype).reshape(shape)
        with np.errstate(all="ignore"):
            return array.astype(np.float32, copy=False) if dtype.kind == "f" else array

    def _external(self, tensor: Any, length: int) -> bytes:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), entries.get("offset", "0")
        require(
            location.isprintable() and offset.isdecimal() and len(offset) < 16,
            f"'{tensor.name}' is damaged: it does not say where its data lies.",
        )
        path = Path(realpath(self._folder / location))  # Path.resolve raises on a loop of links
        require(
            path.is_relative_to(self._folder),
            f"The model keeps weights in '{location}', which leads outside its folder. That is not allowed.",
        )
        require(path.is_file(), f"The model keeps weights in '{location}', which is not in {self._folder}.")
        require(int(offset) + length <= path.stat().st_size, f"{path} is cut short.")
        self.files[path] = None
        with path.open("rb") as file:
            file.seek(int(offset))
            return file.read(length)
