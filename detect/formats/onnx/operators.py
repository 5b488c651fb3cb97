"""The register of ONNX ops that the reader knows.

Each is a function whose parameters are the node's inputs in order, and its attributes by name. Newer opsets
turned many attributes into inputs; one parameter takes either. Its annotation says what is accepted: all but
`Value` must be known at load. A function may also ask for `opset`, and for `outputs`, their number.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx.values import Value
from detect.graph.editor import Symbol
from detect.graph.op import require

Ints = tuple[int, ...]
type Translator = Callable[..., Value | list[Value]]

MAX_LIST = 4096
"""Sizes, axes and the like in one argument."""


class Operator(NamedTuple):
    function: Translator
    at_load_only: bool
    """Whether it serves shape arithmetic alone, having no kernel."""

    def __call__(
        self, inputs: Sequence[Value | None], attributes: dict[str, Any], **context: int
    ) -> list[Value]:
        signature = _signature(self.function)
        parameters = signature.parameters
        for name in attributes:
            require(
                name in parameters and name not in context, f"has attribute '{name}', which is not supported"
            )
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        asked = {name: value for name, value in context.items() if name in parameters}
        bound = signature.bind(*inputs, **attributes, **asked)
        for name, given in bound.arguments.items():
            parameter = parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = [_checked(name, parameter.annotation, value) for value in given]
            else:
                bound.arguments[name] = _checked(name, parameter.annotation, given)
        result = self.function(*bound.args, **bound.kwargs)
        return result if isinstance(result, list) else [result]


_signature = cache(inspect.signature)
OPERATORS: dict[str, Operator] = {}


def operator[F: Translator](*kinds: str, at_load_only: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(kinds, Operator(function, at_load_only)))
        return function

    return register


def _checked(name: str, annotation: Any, value: Any) -> Any:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kind = kinds[0]
    if value is None:
        require(NoneType in kinds, f"lacks its '{name}'")
        return None
    if get_origin(kind) is Literal:
        require(
            isinstance(value, str | int) and value in get_args(kind),
            f"has {name}={value}; supported are {', '.join(map(str, get_args(kind)))}",
        )
        return value
    if isinstance(value, Symbol):
        require(kind is Symbol, f"computes its '{name}' from the photo; only a constant is supported")
        return value
    array = np.asarray(value)
    if array.dtype.kind in "biuf" and kind in (Symbol, Array):
        return array
    if array.dtype.kind in "iuf" and kind is float and array.size == 1:
        return float(array.item())
    if array.dtype.kind in "iu" and kind is int and array.size == 1:
        return int(array.item())
    if (array.dtype.kind in "iu" or array.size == 0) and kind == Ints and array.size <= MAX_LIST:
        return tuple(array.ravel().tolist())
    raise ModelError(f"has an unusable '{name}'")
