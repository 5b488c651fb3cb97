"""Whatever Python code may pass as an image becomes 8-bit colour pixels."""

import os
from typing import TYPE_CHECKING, Literal

import numpy as np

from detect.arrays import Array, Pixels
from detect.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

type Order = Literal["bgr", "rgb"]
type ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Array


def load_image(image: ImageLike, order: Order = "bgr") -> tuple[Pixels, Order]:
    """(height, width, 3) uint8 pixels as a viewer shows them, and the order of their channels.

    `order` describes a colour array, and one of uint8 is returned as it is. All else comes out as BGR.
    """
    if order not in ("bgr", "rgb"):
        raise InputError(f"The order of channels must be 'bgr' or 'rgb', not {order!r}.")
    if isinstance(image, np.ndarray):
        return _from_array(image), order
    from detect.media import photos

    if isinstance(image, str | os.PathLike):
        return photos.read_photo(image).pixels, "bgr"
    if isinstance(image, bytes | bytearray | memoryview):
        return photos.decode_photo(bytes(image)).pixels, "bgr"
    from PIL import Image

    if isinstance(image, Image.Image):
        from detect.media import pillow

        return pillow.to_photo(image).pixels, "bgr"
    raise InputError(
        f"An image must be a path, bytes, a PIL image or a NumPy array, not {type(image).__name__}."
    )


def _from_array(array: Array) -> Pixels:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels > 4 or not array.size or array.dtype.kind not in "buif":
        raise InputError(
            "An image array must hold numbers, as height × width, or height × width × 1 to 4 channels,"
            f" not {array.shape} of {array.dtype}."
        )
    if channels == 3 and array.dtype == np.uint8:
        return array
    from detect.media.pixels import to_bgr

    if array.dtype == bool:
        array = array * np.uint8(255)
    if channels == 2:  # grey and alpha
        array = array[..., [0, 0, 0, 1]]
    return to_bgr(np.ascontiguousarray(array.reshape(array.shape[:2]) if channels == 1 else array))
