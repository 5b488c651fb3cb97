"""The ways to run a convolution, and which one a layer gets."""

from collections.abc import Callable

from detect.engine.convolution import cpu, portable
from detect.engine.convolution.job import ConvJob

__all__ = ["ConvJob", "choose_method"]


def choose_method(job: ConvJob) -> Callable[[ConvJob], None]:
    if job.op.is_depthwise:
        return portable.depthwise
    if job.step.traits.is_cpu:
        return cpu.choose(job)
    return portable.plain
