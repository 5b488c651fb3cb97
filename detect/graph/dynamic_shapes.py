"""Whether a network that was read for one shape of input is still right for others."""

from collections.abc import Sequence

from detect.graph.algebra import Attention, MatMul, Reduce
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate, Affine, Binary, Softmax
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.nms import GatherKept
from detect.graph.normalize import LayerNorm
from detect.graph.rcnn import Rois
from detect.graph.resample import GridSample, Resample
from detect.graph.roi import RoiOp
from detect.graph.spatial import Conv, GlobalPool, Pool, Upsample
from detect.graph.ssd import PriorBox


def takes_any_batch(image: Symbol, ends: Sequence[Symbol]) -> bool:
    """True if every tensor made from the photos holds them one after another, along its first axis alone."""
    batch = image.shape[0]
    from_photo = {image}
    for tensor in upstream(ends):
        if not from_photo.isdisjoint(tensor.inputs) and not isinstance(tensor.op, PriorBox):
            if not (tensor.ndim and tensor.shape[0] % batch == 0 and _keeps_apart(tensor, from_photo)):
                return False
            from_photo.add(tensor)
    return all(end in from_photo and end.shape[0] == batch for end in ends)


def _keeps_apart(tensor: Symbol, from_photo: set[Symbol]) -> bool:
    match tensor.op:
        case Binary() | MatMul():
            if isinstance(tensor.op, MatMul) and tensor.ndim < 3:
                return False
            return all(
                (source.ndim, source.shape[0]) == (tensor.ndim, tensor.shape[0])
                if source in from_photo
                else source.ndim < tensor.ndim or source.shape[0] == 1
                for source in tensor.inputs
            )
        case (
            Concat(axis=axis)
            | LayerNorm(axis=axis)
            | Reduce(axis=axis)
            | Resample(axis=axis)
            | Slice(axis=axis)
            | Softmax(axis=axis)
        ):
            return axis != 0 and from_photo.issuperset(tensor.inputs)
        case Attention() | GatherKept() | GridSample():
            return from_photo.issuperset(tensor.inputs)
        case Transpose(order):
            return order[0] == 0
        case Reshape(sizes):
            return sizes[0] in (0, -1)
        case RoiOp():
            return isinstance(tensor.inputs[1].op, Rois)  # which number their photos
    return True


def takes_any_size(maps: Sequence[Symbol]) -> bool:
    """True if nothing on the way to these feature maps holds their height or width."""
    return all(map(_is_sizeless, upstream(maps)))


def _is_sizeless(tensor: Symbol) -> bool:
    match tensor.op:
        case Constant(value):
            return set(value.shape[-2:]) <= {1}
        case Concat(axis=axis) | Reduce(axis=axis) | Slice(axis=axis) | Softmax(axis=axis):
            return axis == 1 and tensor.ndim == 4
        case Pool(kernel=kernel):
            return kernel != tensor.inputs[0].shape[2:] or tensor.shape[2:] != (1, 1)
    return isinstance(tensor.op, Activate | Affine | Attention | Binary | Conv | GlobalPool | Upsample | None)
