"""What Ultralytics' exporters write into a model about itself."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from detect.errors import ModelError
from detect.graph.op import Pair, require

MAX_ENTRY = 1 << 20
"""Characters."""
TASKS = {
    "classify": "a classifier",
    "obb": "an oriented-box model",
    "semantic": "a segmentation model",
}


class Metadata(NamedTuple):
    is_ultralytics: bool = False
    names: tuple[str, ...] | None = None
    size: Pair | None = None
    stride: int | None = None
    is_end_to_end: bool = False
    keypoints: Pair | None = None
    """Points, and values for each."""


def read_metadata(entries: Mapping[str, str]) -> Metadata:
    if not {"names", "stride"} <= entries.keys():
        return Metadata()
    task = entries.get("task", "detect")
    require(
        task in ("detect", "pose", "segment"),
        f"This is {TASKS.get(task, f'a {task} model')}; detect runs box detectors only.",
    )
    stride = _literal(entries, "stride")
    return Metadata(
        is_ultralytics=True,
        names=_names(_literal(entries, "names")),
        size=_pair(entries, "imgsz"),
        stride=stride if type(stride) is int and stride > 0 else None,
        is_end_to_end=entries.get("end2end") == "True",
        keypoints=_pair(entries, "kpt_shape"),
    )


def _literal(entries: Mapping[str, str], key: str) -> Any:
    text = entries.get(key, "None")
    require(len(text) <= MAX_ENTRY, f"The model's '{key}' is over {MAX_ENTRY} characters long.")
    try:
        return ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise ModelError(f"The model's metadata '{key}' is damaged.") from None


def _pair(entries: Mapping[str, str], key: str) -> Pair | None:
    match _literal(entries, key):
        case None:
            return None
        case [int(first), int(second)] if min(first, second) > 0:
            return first, second
    raise ModelError(f"The model's metadata '{key}' is damaged.")


def _names(names: Any) -> tuple[str, ...] | None:
    if isinstance(names, dict):
        names = [names.get(index) for index in range(len(names))]
    if names is None:
        return None
    require(
        isinstance(names, list) and names and all(isinstance(name, str | int) for name in names),
        "The model's metadata 'names' is damaged.",
    )
    return tuple(str(name).encode(errors="replace").decode() for name in names)
