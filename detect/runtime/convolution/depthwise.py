"""Depthwise convolution, on any device."""

from detect.graph.op import ceil_div
from detect.runtime.convolution.job import ConvJob


def depthwise(job: ConvJob) -> None:
    step, (batch, channels, rows, columns) = job.step, job.y.shape
    strips = ceil_div(columns, 10 if step.traits.is_cpu else 4)
    grid = step.vector_grid(batch * rows * strips, channels)
    step.launch("conv_depthwise", grid, *job.arguments, *job.panels(step.traits.width, groups=1))
