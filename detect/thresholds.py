"""Puts the user's thresholds into a model's graph. They win over the model file's own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import PurePath

from detect.errors import InputError
from detect.graph.graph import Graph, Node
from detect.graph.nms import Nms
from detect.graph.yolo import Region


def with_thresholds(
    graph: Graph, *, conf: float, iou: float | None, classes: tuple[int, ...] | None, max_det: int
) -> Graph:
    for name, value in (("confidence", conf), ("IoU", iou or 0)):
        if not 0 <= value <= 1:
            raise InputError(f"The {name} threshold must be from 0 to 1, not {value}.")
    if max_det < 1:
        raise InputError(f"The most detections to keep must be 1 or more, not {max_det}.")

    def changed(node: Node) -> Node:
        op = node.op
        if isinstance(op, Region):
            return replace(node, op=replace(op, threshold=conf))
        if isinstance(op, Nms) and node.name in graph.outputs:
            top_k = None if op.top_k is None else max(op.top_k, max_det)
            op = replace(op, confidence=conf, max_kept=max_det, top_k=top_k, classes=classes)
            return replace(node, op=op if iou is None else replace(op, iou=iou))
        return node

    return graph.rebuilt(map(changed, graph.nodes))


def class_ids(classes: Iterable[str | int] | str, labels: Sequence[str]) -> tuple[int, ...]:
    """The classes with these names, in any case, or these numbers."""
    chosen: set[int] = set()
    for wanted in classes.split(",") if isinstance(classes, str) else classes:
        text = str(wanted).strip()
        named = [
            i
            for i, label in enumerate(labels)
            if isinstance(wanted, str) and label.casefold() == text.casefold()
        ]
        if named:
            chosen.update(named)
        elif text.isdecimal() and int(text) < len(labels):
            chosen.add(int(text))
        elif PurePath(text).suffix in (".names", ".txt"):
            raise InputError(
                f"'{text}' looks like a names file: give it to --names. --classes picks among the names."
            )
        else:
            close = get_close_matches(text, labels, 1)
            shown = ", ".join(labels[:100]) + (", ..." if len(labels) > 100 else "")
            hint = f"Did you mean '{close[0]}'?" if close else f"Its classes are: {shown}."
            raise InputError(f"The model has no class '{text}'. {hint}")
    return tuple(sorted(chosen))
