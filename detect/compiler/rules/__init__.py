"""Launch rules: how each op becomes kernel launches."""

from collections.abc import Mapping
from typing import Any

from detect.compiler import convolution
from detect.compiler.emitter import Rule
from detect.compiler.rules import algebra, boxes, grid, nms, roi, spatial

RULES: Mapping[Any, Rule] = {
    op: rule
    for module in (algebra, boxes, convolution, grid, nms, roi, spatial)
    for op, rule in module.RULES.items()
}
"""By the op's class. Ops that only move values have none: layout.py makes them views."""
