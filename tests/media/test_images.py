import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from detect.errors import InputError
from detect.media.images import load_image
from tests.samples import ASTRONAUT, photo, scene

RGB = scene()
GREY = RGB[..., 0]
OPAQUE = np.full_like(GREY, 255)


def as_rgb(image, order="rgb"):
    pixels, order = load_image(image, order)
    assert pixels.dtype == np.uint8
    return pixels if order == "rgb" else pixels[..., ::-1]


def test_a_path_its_bytes_and_its_pil_image_are_upright_alike(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    path = photo(tmp_path / "x.png", np.rot90(RGB), exif=exif)
    with Image.open(path) as opened:
        for image in (path, str(path), path.read_bytes(), memoryview(path.read_bytes()), opened):
            np.testing.assert_array_equal(as_rgb(image), RGB)
        assert opened.size == (96, 128)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.dstack([RGB, OPAQUE]), RGB),
        (np.dstack([RGB, 0 * OPAQUE]), np.full_like(RGB, 255)),
        (RGB / 255, RGB),
        (RGB.astype(np.float16), RGB),
        (RGB.astype(np.int64), RGB),
        (RGB.astype(np.uint16) * 257, RGB),
        (GREY, np.dstack([GREY] * 3)),
        (GREY[..., None], np.dstack([GREY] * 3)),
        (np.dstack([GREY, OPAQUE]), np.dstack([GREY] * 3)),
        (GREY > 100, np.dstack([(GREY > 100) * 255] * 3)),
    ],
)
def test_arrays(array, expected):
    np.testing.assert_array_equal(as_rgb(array), expected)


def test_a_colour_array_is_not_copied():
    assert load_image(RGB, "rgb")[0] is RGB


@pytest.mark.parametrize(
    "image", [None, [[1]], b"", b"text", RGB[None], RGB[:0], RGB.transpose(2, 0, 1), RGB.astype(complex)]
)
def test_what_is_no_image(image):
    with pytest.raises(InputError):
        load_image(image)


def test_a_jpeg_is_read_drawn_and_written_without_pillow_or_pyav():
    script = """
import sys, numpy as np
from detect import Detections, draw
from detect.media.photos import Photo, encode_photo, read_photo
found = Detections(np.float32([[9, 50, 99, 99]]), np.float32([0.5]), np.int64([0]), ["dog"])
encode_photo(Photo(draw(read_photo(sys.argv[1]).pixels, found)), ".jpg")
print(*{"PIL", "av", "requests"} & set(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script, ASTRONAUT]) == b""
