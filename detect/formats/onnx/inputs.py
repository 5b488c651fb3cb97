"""Which of a model's inputs is the image, at what size, and what to give the others."""

import numpy as np

from detect.arrays import Array
from detect.errors import ModelError
from detect.formats.onnx.file import OnnxFile, OnnxInput
from detect.formats.onnx.values import foldable
from detect.graph.op import Pair, Shape, require, show
from detect.heads.metadata import Metadata

DEFAULT_SIZE = (640, 640)


def image_input(file: OnnxFile) -> tuple[str, tuple[int, ...]]:
    """Its name, and the order in which it has the batch, channels, rows and columns."""
    images = {
        name: (0, 1, 2, 3) if declared.sizes[1] in (1, 3) else (0, 2, 3, 1)
        for name, declared in file.inputs.items()
        if len(declared.sizes) == 4 and (declared.sizes[1] in (1, 3) or declared.sizes[3] in (1, 3))
    }
    names = ", ".join(f"'{name}'" for name in images or file.inputs)
    require(images, f"The model's input {names} is not a batch of images with one channel or three.")
    require(len(images) == 1, f"The model takes several images ({names}); a detector needs just one.")
    return images.popitem()


def input_size(height: int | None, width: int | None, wanted: Pair | None, metadata: Metadata) -> Pair:
    """`height` and `width` are None where the file leaves them open."""
    default = metadata.size or DEFAULT_SIZE
    size = wanted or (height or default[0], width or default[1])
    if height not in (None, size[0]) or width not in (None, size[1]):
        raise ModelError(
            f"The model was exported for a size of {width or 'any'}×{height or 'any'}, "
            f"so it cannot run at {show(size[::-1])}. Export it at that size, or with a dynamic one."
        )
    stride = metadata.stride
    if stride and not (height or width) and (size[0] % stride or size[1] % stride):
        raise ModelError(f"This model's input size must be a multiple of {stride}, not {show(size[::-1])}.")
    return size


def extra_input(name: str, declared: OnnxInput, image: Shape) -> Array:
    """What the input would be for a photo that fills the network's image, so that boxes come in its pixels."""
    batch, _, height, width = image
    word, sizes = name.lower(), declared.sizes
    dtype = np.float32 if declared.is_float else np.int64
    if "mask" in word and len(sizes) == 3:
        return np.ones(foldable((batch, sizes[1] or height, sizes[2] or width)), dtype)
    if "scale" in word and len(sizes) in (1, 2) and sizes[-1] in (1, 2, 4):
        row = [1] * (sizes[-1] or 1)
    elif "info" in word and sizes[-1:] == (3,):
        row = [height, width, 1]
    elif ("size" in word or "shape" in word) and sizes[-1:] == (2,):
        # RT-DETR and D-FINE alone put the width first.
        row = [width, height] if "orig_target" in word else [height, width]
    else:
        raise ModelError(
            f"The model has an input '{name}' beside the image. "
            "detect can only fill in a pixel mask, a scale factor or the image's size."
        )
    return np.array(row if len(sizes) == 1 else [row] * batch, dtype)
