"""The structs and enums that kernels take from the host. Their C declarations are made from these."""

from typing import Any, get_args

import numpy as np

from detect.graph.algebra import Reduction
from detect.graph.elementwise import Activation, ActivationName, Function, UnaryFunction
from detect.graph.graph import MAX_RANK
from detect.graph.grid import GridCoding
from detect.graph.op import Pair
from detect.graph.spatial import Pads
from detect.graph.ssd import BoxCoding
from detect.graph.yolo import ClassActivation

_C_TYPES = {"int": "i4", "uint": "u4", "long": "i8", "ulong": "u8", "float": "f4"}
_declarations = [f"#define MAX_RANK {MAX_RANK}"]


class Struct:
    """Each field is a C type's name, a name with an array's length, or a Struct. Calling it packs values."""

    def __init__(self, name: str, /, **fields: "str | tuple[str, int] | Struct") -> None:
        self.name: str = name
        self.fields = tuple(fields)
        members: list[tuple[Any, ...]] = []
        lines = []
        for field, kind in fields.items():
            if isinstance(kind, Struct):
                members.append((field, f"V{kind.dtype.itemsize}"))
                lines.append(f"{kind.name} {field};")
            elif isinstance(kind, tuple):
                members.append((field, _C_TYPES[kind[0]], kind[1]))
                lines.append(f"{kind[0]} {field}[{kind[1]}];")
            else:
                members.append((field, _C_TYPES[kind]))
                lines.append(f"{kind} {field};")
        self.dtype: np.dtype[np.void] = np.dtype(members)
        # Drivers disagree on whether an argument's size counts its padding.
        assert self.dtype.itemsize == np.dtype(members, align=True).itemsize, f"{name} would be padded"
        _declarations.append(f"typedef struct {{ {' '.join(lines)} }} {name};")

    def __call__(self, **values: object) -> bytes:
        return np.array(tuple(values[field] for field in self.fields), self.dtype).tobytes()


def enum(prefix: str, names: tuple[str, ...]) -> dict[str, int]:
    """The number of each name, which kernels know as PREFIX_NAME."""
    _declarations.append(f"enum {{ {', '.join(f'{prefix}_{name}'.upper() for name in names)} }};")
    return {name: number for number, name in enumerate(names)}


def header() -> str:
    """What kernels include as structs.h."""
    return "\n".join(_declarations)


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


ACTIVATIONS = enum("activation", get_args(ActivationName))
FUNCTIONS = enum("binary", get_args(Function))
UNARY_FUNCTIONS = enum("unary", get_args(UnaryFunction))
REDUCTIONS = enum("reduce", get_args(Reduction))
BOX_CODINGS = enum("coding", get_args(BoxCoding))
GRID_CODINGS = enum("grid", get_args(GridCoding))
CLASS_ACTIVATIONS = enum("classes", get_args(ClassActivation))
CPU_CONVOLUTIONS = enum("conv", ("depthwise", "direct", "winograd"))

TENSOR = Struct("Tensor", offset="int", is_half="int", size=("int", MAX_RANK), stride=("int", MAX_RANK))
ACTIVATION = Struct("Activation", name="int", slope="float", low="float", high="float")
WINDOW = Struct(
    "Window", **_all("int", "rows columns row_stride column_stride top left row_dilation column_dilation")
)
CONV = Struct(
    "Conv",
    window=WINDOW,
    **_all("int", "rows columns"),  # of the output, before pooling
    **_all("int", "groups has_residual pooled"),
    **_all(ACTIVATION, "activation final_activation"),
)
SEQUENCE_LAYER = Struct(  # the parameters of any CPU convolution kernel, with addresses for its buffers
    "SequenceLayer",
    **_all("ulong", "y_data x_data residual_data overflow weights bias zeros scratch"),
    **_all(TENSOR, "y x residual"),
    conv=CONV,
    **_all("int", "kernel_id shares block_tiles panels_outside scratch_stride m blocks pitch unused"),
)
DIVISOR = Struct("Divisor", **_all("uint", "divisor multiplier shift"))  # known to the host in advance
GEMM = Struct(
    "Gemm",
    **_all(DIVISOR, "columns rows"),  # of y
    **_all(DIVISOR, "slab_k slab window_width"),  # K runs over slabs of channels, then taps, then channels
    filter_tiles=DIVISOR,  # per group
    **_all("int", "filters padded_filters depth"),  # per group
    **_all("int", "k padded_k k_per_split split_k"),
    aligned="int",  # y and the residual can be reached a whole vec at a time
)
RESIZE = Struct(
    "Resize",
    **_all("long", "row_start row_step column_start column_step"),  # in fixed point
    **_all("long", "offset pitch"),  # bytes to the rectangle's first pixel, and from row to row
    **_all("int", "rows columns"),  # of the rectangle
    row_pairs="int",  # the buffer holds only the two rows that each output row needs
    **_all("int", "top left height width"),  # where it lands
    **_all("int", "swaps_red_and_blue gray"),
    fill="float",
    **_all(("float", 3), "mean scale"),
)
THRESHOLDS = Struct("Thresholds", confidence="float", iou="float")  # then an int per class: is it wanted?
NMS_PARAMS = Struct(
    "NmsParams", **_all("float", "eta diou_beta inclusive"), **_all("int", "centred top_k agnostic")
)
ROI_PARAMS = Struct(
    "RoiParams",
    scale="float",
    **_all("int", "acl aligned sampling_ratio"),
    squares="int",  # from a cell to the maximum of the 2×2 square that it starts, or 0 if there are none
)
PRIOR_GRID = Struct(
    "PriorGrid",
    **_all("int", "columns boxes_per_cell clip"),
    **_all("float", "offset step_y step_x height width"),
    variances=("float", 4),
)
LEVEL = Struct("Level", end="int", columns="int", stride="float")  # `end` counts earlier maps' cells too


def activation_struct(activation: Activation) -> bytes:
    return ACTIVATION(**vars(activation) | {"name": ACTIVATIONS[activation.name]})


def window_struct(kernel: Pair, stride: Pair, pads: Pads, dilation: Pair = (1, 1)) -> bytes:
    return WINDOW(**dict(zip(WINDOW.fields, (*kernel, *stride, *pads[:2], *dilation), strict=True)))


def thresholds_struct(
    confidence: float, iou: float = 0, wanted: tuple[int, ...] | None = None, classes: int = 0
) -> bytes:
    """A decoder's ends before the classes."""
    is_wanted = np.ones(classes, np.int32) if wanted is None else np.isin(range(classes), wanted)
    return THRESHOLDS(confidence=confidence, iou=iou) + is_wanted.astype(np.int32).tobytes()
