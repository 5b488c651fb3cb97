"""Turns each node of an ONNX file into our ops, or into a constant."""

from collections.abc import Mapping

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx import arithmetic, layers, movement, resize, tokens  # noqa: F401 (they register)
from detect.formats.onnx.file import OnnxFile, OnnxNode
from detect.formats.onnx.operators import OPERATORS
from detect.formats.onnx.values import EDITOR, MAX_FOLDED, Value, computed
from detect.graph.editor import Foreign, Symbol
from detect.graph.op import require

FIRST_OPSET = 7
MAX_FOLDED_IN_ALL = 8 * MAX_FOLDED


def translate(file: OnnxFile, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Every tensor, by its name in the file. A node that cannot run becomes Foreign, as do its readers."""
    require(
        file.opset >= FIRST_OPSET,
        f"The model is in ONNX opset {file.opset}; export it in opset {FIRST_OPSET} or later.",
    )
    editor = EDITOR.get()
    values: dict[str, Value] = {**file.constants, **inputs}
    from_photo = {name for name, value in inputs.items() if isinstance(value, Symbol)}
    folded = 0
    for node in file.nodes:
        is_computed = node.kind not in ("Shape", "Size") and not from_photo.isdisjoint(node.inputs)
        if is_computed:
            from_photo.update(filter(None, node.outputs))
        editor.scope = f"{node.outputs[0]}/{node.kind}"
        for name, value in zip(node.outputs, _results(node, values, file.opset, is_computed), strict=False):
            if not isinstance(value, Symbol):
                folded += value.size
            elif value.name.startswith(editor.scope) and value.op and not value.op.extra_outputs:
                value = editor.renamed(value, name)
            values[name] = value
        require(folded <= MAX_FOLDED_IN_ALL, f"The model computes over {MAX_FOLDED_IN_ALL} constant values.")
    return values


def _results(node: OnnxNode, values: Mapping[str, Value], opset: int, is_computed: bool) -> list[Value]:
    inputs = [values.get(name) if name else None for name in node.inputs]
    symbols = [value for value in inputs if isinstance(value, Symbol)]
    operator = OPERATORS.get(node.kind)
    is_lacking = operator is None or (is_computed and operator.at_load_only)
    has_shapes = not any(isinstance(symbol.op, Foreign) and not symbol.shape for symbol in symbols)
    problem = ""
    if operator and not is_lacking and has_shapes:
        where = f"The {node.kind} node that makes '{node.outputs[0]}'"
        try:
            for name in filter(None, node.inputs):
                require(name in values, f"reads '{name}', which no earlier node makes in a supported way")
            with np.errstate(all="ignore"):
                return operator(inputs, node.attributes, opset=opset, outputs=len(node.outputs))
        except ModelError as error:
            problem = f"{where} {str(error).rstrip('.')}."
        except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
            problem = f"{where} is malformed: {error}."
    known: dict[int | str, Array] = {name: np.asarray(value) for name, value in node.attributes.items()}
    known |= {index: value for index, value in enumerate(inputs) if isinstance(value, np.ndarray)}
    # These keep their shape, so that translation goes on and a pass can find the mish or GELU that they are part of.
    shape = symbols[0].shape if node.kind in ("Softplus", "Erf") and symbols else ()
    return [computed(Foreign(node.kind, known, is_lacking, problem, shape), *symbols) for _ in node.outputs]
