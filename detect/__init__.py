"""Object detection on any OpenCL device."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import detect.ops as ops
    from detect.detections import Detections
    from detect.detector import Detector
    from detect.errors import DetectError
    from detect.outputs.draw import draw
    from detect.outputs.result import Result
    from detect.pipeline.job import Job
    from detect.pipeline.stages import stream
    from detect.tracking.tracker import Tracker

__version__ = "0.1.0"
__all__ = ["DetectError", "Detections", "Detector", "Job", "Result", "Tracker", "draw", "ops", "stream"]

_HOMES = {
    "DetectError": "errors",
    "Detections": "detections",
    "Detector": "detector",
    "Job": "pipeline.job",
    "Result": "outputs.result",
    "Tracker": "tracking.tracker",
    "draw": "outputs.draw",
    "stream": "pipeline.stages",
}


def __getattr__(name: str) -> object:
    # Imported on demand, so that `detect --help` is quick and works without OpenCL.
    if name == "ops":
        return import_module("detect.ops")
    if name in _HOMES:
        return getattr(import_module(f"detect.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'detect' has no attribute {name!r}")
