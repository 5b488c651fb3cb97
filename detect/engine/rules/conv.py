"""Chooses a convolution kernel."""

from detect.engine.convolution import ConvJob, choose_method
from detect.engine.step import Step, rule
from detect.engine.tensor import Tensor
from detect.graph.spatial import Conv


@rule(Conv, "channels_last")
def conv(op: Conv, step: Step, y: Tensor, x: Tensor, residual: Tensor | None = None) -> None:
    x = step.channels_last(x, half=step.resources.half)
    job = ConvJob(op, step, y, x, residual and step.channels_last(residual))
    choose_method(job)(job)
