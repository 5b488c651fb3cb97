"""Convolution kernels in standard OpenCL C, for any GPU."""

from detect.engine.convolution.job import ConvJob
from detect.graph.op import ceil_div


def depthwise(job: ConvJob) -> None:
    step, (batch, channels, rows, columns) = job.step, job.y.shape
    strips = ceil_div(columns, 8 if step.traits.is_cpu else 4)
    grid = step.vector_grid(batch * rows * strips, channels)
    step.launch("conv_depthwise", grid, *job.arguments, *job.panels(step.traits.width, groups=1))


def plain(job: ConvJob) -> None:
    step = job.step
    grid = step.grid(job.pixels, job.op.groups * ceil_div(job.filters, step.traits.width))
    step.launch("conv_plain", grid, *job.arguments, *job.panels(step.traits.width))
