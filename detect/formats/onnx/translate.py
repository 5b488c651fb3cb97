"""Walks an ONNX network, turning each node into our ops or into a constant."""

from collections.abc import Mapping

import numpy as np

from detect.errors import ModelError
from detect.formats.onnx import arithmetic, constants, layers, movement, resize  # noqa: F401 (they register)
from detect.formats.onnx.activations import with_whole_activations
from detect.formats.onnx.network import Network, Step
from detect.formats.onnx.operators import OPERATORS
from detect.formats.onnx.tensors import MAX_FOLDED, Tensor, Value
from detect.graph.op import require

FIRST_OPSET = 7
MAX_FOLDED_IN_ALL = 8 * MAX_FOLDED


def refuse_unsupported(network: Network) -> None:
    """One message for every op that has no translation, or no kernel where it needs one."""
    from_photo = set(network.inputs)
    unsupported = set()
    for step in network.steps:
        is_computed = step.kind not in ("Shape", "Size") and not from_photo.isdisjoint(step.inputs)
        if is_computed:
            from_photo.update(filter(None, step.outputs))
        if step.kind not in OPERATORS or (is_computed and OPERATORS[step.kind].at_load_only):
            unsupported.add(step.kind)
    require(not unsupported, f"The model uses ONNX ops that detect lacks: {', '.join(sorted(unsupported))}.")


def translate(network: Network, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Every tensor on the way to the network's outputs, by its name in the file."""
    require(
        network.opset >= FIRST_OPSET,
        f"The model is in ONNX opset {network.opset}; export it in opset {FIRST_OPSET} or later.",
    )
    network = with_whole_activations(network)
    refuse_unsupported(network)
    values: dict[str, Value] = {**network.constants, **inputs}
    folded = 0
    for step in network.steps:
        for name, value in zip(step.outputs, _results(step, values, network.opset), strict=False):
            values[name] = value
            if isinstance(value, Tensor):
                value.name = value.name or name
            else:
                folded += value.size
        require(folded <= MAX_FOLDED_IN_ALL, f"The model computes over {MAX_FOLDED_IN_ALL} constant values.")
    for name in network.outputs:
        require(name in values, f"The model has no tensor '{name}' that detect can compute.")
    return values


def _results(step: Step, values: Mapping[str, Value], opset: int) -> list[Value]:
    where = f"The {step.kind} node that makes '{step.outputs[0]}'"
    try:
        for name in filter(None, step.inputs):
            require(name in values, f"reads '{name}', which no earlier node makes in a supported way")
        inputs = [values[name] if name else None for name in step.inputs]
        with np.errstate(all="ignore"):
            return OPERATORS[step.kind](inputs, step.attributes, opset=opset, outputs=len(step.outputs))
    except ModelError as error:
        raise ModelError(f"{where} {error}.") from None
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{where} is malformed: {error}.") from None
