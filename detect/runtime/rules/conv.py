"""Chooses a convolution kernel."""

from detect.graph.spatial import Conv
from detect.runtime.convolution import ConvJob, choose_method
from detect.runtime.step import Step, rule
from detect.runtime.tensor import Tensor


@rule(Conv, "channels_last")
def conv(op: Conv, step: Step, y: Tensor, x: Tensor, residual: Tensor | None = None) -> None:
    x = step.channels_last(x, half=step.resources.half)
    job = ConvJob(op, step, y, x, residual and step.channels_last(residual))
    choose_method(job)(job)
