"""The ways to run a convolution, and which one a layer gets."""

from collections.abc import Callable
from dataclasses import replace

from detect.runtime.convolution import cpu, depthwise, gpu, nvidia
from detect.runtime.convolution.job import ConvJob

__all__ = ["ConvJob", "choose_method"]


def choose_method(job: ConvJob) -> Callable[[ConvJob], None]:
    if job.op.is_depthwise:
        return depthwise.depthwise
    if job.step.traits.is_cpu:
        return cpu.choose(job)
    if job.op.groups > 1 and (job.depth % 8 or job.filters % 4):
        return group_by_group
    return nvidia.tensor_cores if job.step.resources.tensor_cores else gpu.tiled


def group_by_group(job: ConvJob) -> None:
    """GPU kernels need each group's channels to start on a vector's boundary. These do not."""
    op = job.op
    for group in range(op.groups):
        inputs = range(group * job.depth, (group + 1) * job.depth)
        outputs = range(group * job.filters, (group + 1) * job.filters)
        own = slice(outputs.start, outputs.stop)
        scale = None if op.scale is None else op.scale[own]
        part = ConvJob(
            replace(op, weights=op.weights[own], bias=op.bias[own], scale=scale, groups=1),
            job.step.part(group),
            job.y.sliced(1, outputs),
            job.x.sliced(1, inputs),
            job.residual and job.step.channels_last(job.residual.sliced(1, outputs)),
        )
        choose_method(part)(part)
