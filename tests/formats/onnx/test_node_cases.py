"""The onnx package's own cases for every op that the reader accepts, run on the device."""

import re
import warnings
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import numpy as np
import onnx
import pytest

from detect.errors import ModelError
from detect.formats.onnx.file import from_proto, model_class
from detect.formats.onnx.operators import OPERATORS
from detect.formats.onnx.translate import FIRST_OPSET, translate
from detect.formats.onnx.values import editing
from detect.graph.editor import Symbol, refuse_foreign
from detect.graph.graph import Graph
from detect.graph.op import require
from detect.runtime.executor import Executor
from tests.conftest import ROOT

EXCLUDED = {
    "pooling and convolution in one or three dimensions": r"(pool|convtranspose)_[13]d",
    "ConvTranspose with padding left to be worked out": r"convtranspose.*(output_shape|kernel_shape|autopad)",
    "dilated pooling": r"pool_2d_dilations",
    "indices from MaxPool, masks from Dropout": r"with_argmax|dropout_default_mask",
    "training mode": r"training",
    "strings, bfloat16, and types of 8 bits or fewer other than int8 and uint8": (
        r"_string|bfloat16|BFLOAT16|FLOAT[468]|INT[24]"
    ),
    "empty operands of Gemm, ReduceMax and ReduceMin": r"gemm.*empty|reduce_m(ax|in)_empty_set",
    "Resize with antialiasing or a crop": r"antialias|tf_crop",
    "RoiAlign in max mode": r"roialign_mode_max",
    "SpaceToDepth in CRD order": r"spacetodepth_crd",
    "CumSum that is exclusive or reversed": r"cumsum.*(exclusive|reverse)",
    "GridSample other than bilinear on a zero-padded map": (
        r"gridsample.*(bicubic|nearest|border|reflection|volumetric)"
    ),
    "ScatterND with a reduction": r"scatternd_(add|multiply|max|min|mean|batched_token_add)",
    "Einsum other than an outer product": r"einsum",
    "GatherElements by indices that no TopK gave": r"gather_elements",
    "TopK of the smallest": r"top_k_smallest",
}
"""Cases that must be refused, by kind. docs/onnx.md gives the reasons."""

PHOTO_INPUTS = dict.fromkeys(
    ["Add", "Concat", "Div", "Gemm", "MatMul", "Max", "Mean", "Min", "Mul", "Pow", "RoiAlign", "Sub", "Sum"],
    9,
)
"""How many of an op's float inputs are fed at run time, where that is not the first alone."""


def node_cases():
    """Importing an op's module makes its cases. Those of all the ops would take half a minute."""
    package = import_module("onnx.backend.test.case.node")
    wanted = {kind.lower() for kind in OPERATORS} | {
        "batchnorm",
        "greaterequal",
        "lessequal",
        "rangeop",
    }
    with warnings.catch_warnings(action="ignore"):
        for module in iter_modules(package.__path__):
            if module.name.replace("_", "") in wanted:
                import_module(f"{package.__name__}.{module.name}")
    return [case for case in package._NodeTestCases if "_expanded" not in case.name]


CASES = node_cases()


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(case, device):
    """Integers and empty arrays exist at load only; floats go through kernels where the op has one."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, FIRST_OPSET)  # Not is from opset 1
    kind = model.graph.node[0].op_type
    fed, given = {}, [as_array(value) for value in case.data_sets[0][0]]
    is_computed = all(
        as_array(value).dtype.kind == "f" and as_array(value).size for value in case.data_sets[0][1]
    )
    for index, (entry, array) in enumerate(zip(model.graph.input, given, strict=True)):
        is_data = index < PHOTO_INPUTS.get(kind, 1) and array.dtype.char in "efd" and array.size
        if is_data and is_computed and not OPERATORS[kind].at_load_only:
            fed[entry.name] = array.astype(np.float32)
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, entry.name))
    file = from_proto(model_class().FromString(model.SerializeToString()), Path())
    with editing(Graph({name: array.shape for name, array in fed.items()})) as editor:
        values = translate(file, {name: Symbol(editor, name) for name in fed})
    results = []
    # LayerNormalization's mean and deviation are for training.
    for name in file.outputs[: 1 if kind == "LayerNormalization" else None]:
        require(name in values, "is left out")
        if isinstance(value := values[name], Symbol):
            refuse_foreign([value])
            graph = editor.extract([value]).pruned()
            (value,) = Executor(graph, device).run({name: fed[name] for name in graph.read_inputs()}).values()
        results.append(value)
    return results


def test_the_manual_lists_the_accepted_ops():
    manual = (ROOT / "docs/onnx.md").read_text(encoding="utf-8")
    anywhere, at_load = re.search(
        r"## Accepted ops(.*?)\.\s+On constants and shapes only:(.*?)\.", manual, re.S
    ).groups()
    listed = {kind: text is at_load for text in (anywhere, at_load) for kind in re.findall(r"\w+", text)}
    assert listed == {kind: known.at_load_only for kind, known in OPERATORS.items()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(devices, case):
    device = next(iter(devices.values()))
    if any(re.search(pattern, case.name) for pattern in EXCLUDED.values()):
        with pytest.raises(ModelError):
            run(case, device)
        return
    outputs = case.data_sets[0][1][: 1 if "layer_normalization" in case.name else None]
    for actual, expected in zip(run(case, device), map(as_array, outputs), strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
