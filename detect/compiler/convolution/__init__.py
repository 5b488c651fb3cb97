"""The ways to run a convolution, and which one a layer gets."""

from collections.abc import Callable
from dataclasses import replace

from detect.compiler.convolution import cpu, gpu, nvidia
from detect.compiler.convolution.layer import ConvLayer
from detect.compiler.emitter import Emitter, Rule
from detect.compiler.tensor import Tensor
from detect.graph.op import ceil_div
from detect.graph.spatial import Conv


def conv(op: Conv, emitter: Emitter, y: Tensor, x: Tensor, residual: Tensor | None = None) -> None:
    x = emitter.channels_last(x, emitter.target.float_type)
    layer = ConvLayer(op, emitter, y, x, residual and emitter.channels_last(residual))
    choose_method(layer)(layer)


def choose_method(layer: ConvLayer) -> Callable[[ConvLayer], None]:
    if layer.op.is_depthwise:
        return depthwise
    if layer.emitter.traits.is_cpu:
        return cpu.choose(layer)
    if layer.op.groups > 1 and (layer.depth % 8 or layer.filters % 4):
        return group_by_group
    return nvidia.tensor_cores if layer.emitter.target.tensor_cores else gpu.tiled


def depthwise(layer: ConvLayer) -> None:
    emitter, (batch, channels, rows, columns) = layer.emitter, layer.y.shape
    strips = ceil_div(columns, 10 if emitter.traits.is_cpu else 4)
    grid = emitter.vector_grid(batch * rows * strips, channels)
    emitter.launch("conv_depthwise", grid, *layer.arguments, *layer.panels(emitter.traits.width, groups=1))


def group_by_group(layer: ConvLayer) -> None:
    """GPU kernels need each group's channels to start on a vector's boundary. These do not."""
    op = layer.op
    for group in range(op.groups):
        inputs = range(group * layer.depth, (group + 1) * layer.depth)
        outputs = range(group * layer.filters, (group + 1) * layer.filters)
        own = slice(outputs.start, outputs.stop)
        scale = None if op.scale is None else op.scale[own]
        part = ConvLayer(
            replace(op, weights=op.weights[own], bias=op.bias[own], scale=scale, groups=1),
            layer.emitter.part(group),
            layer.y.sliced(1, outputs),
            layer.x.sliced(1, inputs),
            layer.residual and layer.emitter.channels_last(layer.residual.sliced(1, outputs)),
        )
        choose_method(part)(part)


RULES = {Conv: Rule(conv, "channels_last")}
