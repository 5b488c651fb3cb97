"""An ONNX file as plain Python values."""

from functools import cache
from graphlib import CycleError, TopologicalSorter
from math import prod
from os.path import realpath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.protobuf import message_classes
from detect.graph.op import require

MAX_NODES = 20_000
MAX_BYTES = 1 << 32
"""Of all the weights together."""

MESSAGES = {
    "Model": "Graph graph 7, Opset[] opset_import 8, Entry[] metadata_props 14",
    "Opset": "string domain 1, int64 version 2",
    "Entry": "string key 1, string value 2",
    "Graph": "Node[] node 1, Tensor[] initializer 5, Value[] input 11, Value[] output 12",
    "Node": "string[] input 1, string[] output 2, string op_type 4, Attribute[] attribute 5, string domain 7",
    "Attribute": """string name 1, float f 2, int64 i 3, bytes s 4, Tensor t 5, float[] floats 7,
        int64[] ints 8, int32 type 20""",
    "Tensor": """int64[] dims 1, int32 data_type 2, float[] float_data 4, int32[] int32_data 5,
        int64[] int64_data 7, string name 8, bytes raw_data 9, double[] double_data 10,
        uint64[] uint64_data 11, Entry[] external_data 13, int32 data_location 14""",
    "Value": "string name 1, Type type 2",
    "Type": "TensorType tensor_type 1",
    "TensorType": "int32 elem_type 1, Shape shape 2",
    "Shape": "Dimension[] dim 1",
    "Dimension": "int64 dim_value 1",
}
"""The protobuf fields that we read, as type, name and number. Importing `onnx` would slow each run."""

STANDARD_DOMAINS = ("", "ai.onnx")
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
DTYPES |= {12: "u4", 13: "u8"}
DATA_FIELDS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}
"""Where each of ONNX's element types lies when it is not raw. The others are in int32_data."""
ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 6: "floats", 7: "ints"}


class OnnxNode(NamedTuple):
    """An input or output that is left out has an empty name."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class OnnxInput(NamedTuple):
    sizes: tuple[int | None, ...]
    """None where the size is dynamic."""
    is_float: bool


class OnnxFile(NamedTuple):
    nodes: tuple[OnnxNode, ...]
    constants: dict[str, Array]
    inputs: dict[str, OnnxInput]
    outputs: tuple[str, ...]
    opset: int
    metadata: dict[str, str]
    data_files: tuple[Path, ...] = ()


@cache
def model_class() -> Any:
    return message_classes(MESSAGES)["Model"]


def read_file(path: Path) -> OnnxFile:
    try:
        model = model_class().FromString(path.read_bytes())
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is cut short.") from None
    require(model.graph.node and model.graph.output, f"{path} is not an ONNX model, or is cut short.")
    return from_proto(model, path.parent)


def from_proto(model: Any, folder: Path) -> OnnxFile:
    """Takes a ModelProto, and the folder that may hold its external data."""
    graph = model.graph
    require(len(graph.node) <= MAX_NODES, f"The model has {len(graph.node)} nodes; the limit is {MAX_NODES}.")
    arrays = _Arrays(folder)
    constants = {str(tensor.name): arrays.read(tensor) for tensor in graph.initializer}
    inputs = {str(entry.name): _input(entry.type.tensor_type) for entry in graph.input}
    return OnnxFile(
        _topologically_sorted([_node(proto, arrays) for proto in graph.node if proto.output]),
        constants,
        {name: declared for name, declared in inputs.items() if name not in constants},
        tuple(str(entry.name) for entry in graph.output),
        max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0),
        {str(entry.key): str(entry.value) for entry in model.metadata_props},
        tuple(arrays.files),
    )


def _topologically_sorted(nodes: list[OnnxNode]) -> tuple[OnnxNode, ...]:
    """Each after those that it reads. The standard demands that, but float16 converters do not keep to it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    needs = {
        index: [makers[name] for name in node.inputs if name in makers] for index, node in enumerate(nodes)
    }
    try:
        return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
    except CycleError:
        raise ModelError("The model is damaged: its nodes read each other in a circle.") from None


def _node(proto: Any, arrays: "_Arrays") -> OnnxNode:
    kind = str(proto.op_type) if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"
    attributes = {str(entry.name): _attribute(entry, arrays) for entry in proto.attribute}
    if kind == "Constant" and len(attributes) == 1:  # whether it is called value, value_int or value_floats
        attributes = {"given": attributes.popitem()[1]}
    return OnnxNode(kind, tuple(map(str, proto.input)), tuple(map(str, proto.output)), attributes)


def _input(tensor_type: Any) -> OnnxInput:
    sizes = tuple(size.dim_value if size.dim_value > 0 else None for size in tensor_type.shape.dim)
    return OnnxInput(sizes, tensor_type.elem_type in (1, 10, 11))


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


class _Arrays:
    """Decodes a model's tensors, and notes the files that they lie in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._bytes = 0
        self.files: dict[Path, None] = {}

    def read(self, tensor: Any) -> Array:
        """Floats of every width become float32."""
        require(
            tensor.data_type in DTYPES,
            f"'{tensor.name}' holds values of ONNX type {tensor.data_type}. "
            "Export the model with float32 or float16 weights.",
        )
        dtype, shape = np.dtype(f"<{DTYPES[tensor.data_type]}"), tuple(tensor.dims)
        damaged = f"'{tensor.name}' is damaged: its data does not fit its shape."
        require(len(shape) <= 32 and all(0 <= size < 1 << 31 for size in shape), damaged)
        self._bytes += prod(size or 1 for size in shape) * dtype.itemsize
        require(self._bytes <= MAX_BYTES, f"The model's weights pass the limit of {MAX_BYTES >> 30} GiB.")
        if tensor.data_location == 1:
            data = self._external(tensor, prod(shape) * dtype.itemsize)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:  # float16 is listed as its bits
            listed = getattr(tensor, DATA_FIELDS.get(tensor.data_type, "int32_data"))
            data = np.array(listed).astype("<u2" if dtype == "<f2" else dtype).tobytes()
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
