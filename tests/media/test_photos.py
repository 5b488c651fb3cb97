import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from detect.errors import InputError
from detect.media.photos import encode_photo, read_photo
from tests.samples import ASTRONAUT, photo, scene

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
STORED_AS = {  # what an orientation tag undoes
    2: np.fliplr,
    3: lambda p: np.rot90(p, 2),
    5: lambda p: p.transpose(1, 0, 2),
    6: lambda p: np.rot90(p, 1),
    8: lambda p: np.rot90(p, -1),
}


def assert_shows(path, rgb, tolerance=3):
    pixels = read_photo(path).pixels
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == (rgb.shape, np.uint8, True)
    assert np.abs(pixels[..., ::-1].astype(int) - rgb).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tiff", "png", "avif", "heic"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_photos_are_upright(tmp_path, suffix, orientation):
    stored, path = np.ascontiguousarray(STORED_AS[orientation](scene())), tmp_path / f"x.{suffix}"
    exif = Image.Exif()
    exif[0x112] = orientation
    if suffix == "heic":
        pillow_heif.from_pillow(Image.fromarray(stored)).save(path, exif=exif.tobytes(), quality=90)
    else:
        photo(path, stored, exif=exif.tobytes(), quality=95) if suffix != "tiff" else photo(
            path, stored, exif=exif
        )
    assert_shows(path, scene())


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("x.JPG", "RGB", {"progressive": True}),
        ("x.jpg", "CMYK", {}),
        ("x.tif", "CMYK", {}),
        ("x.png", "P", {"transparency": 0}),
        ("x.png", "RGBA", {}),
        ("x.gif", "P", {}),
        ("x.bmp", "RGB", {}),
        ("png.jpg", "RGB", {"format": "PNG"}),
        ("bench", "RGB", {"format": "WEBP", "lossless": True}),
    ],
)
def test_every_form_gives_the_plain_colours(tmp_path, name, mode, options):
    image = Image.fromarray(scene())
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, **options)
    assert_shows(tmp_path / name, scene())


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_sixteen_bits(tmp_path, name):
    cv2.imwrite(tmp_path / name, scene()[..., ::-1].astype(np.uint16) * 257)
    assert_shows(tmp_path / name, scene(), 0)
    cv2.imwrite(tmp_path / name, scene()[..., 0].astype(np.uint16) * 257)
    assert_shows(tmp_path / name, scene()[..., [0, 0, 0]], 0)


@pytest.mark.parametrize(("name", "mode"), [("x.jpg", "L"), ("x.png", "L"), ("x.png", "LA")])
def test_grey(tmp_path, name, mode):
    Image.fromarray(scene()[..., 0]).convert(mode).save(tmp_path / name)
    assert_shows(tmp_path / name, scene()[..., [0, 0, 0]])


def test_pixels_are_those_of_opencv_and_pillow():
    np.testing.assert_array_equal(read_photo(ASTRONAUT).pixels, cv2.imread(ASTRONAUT))
    np.testing.assert_array_equal(read_photo(ASTRONAUT).pixels[..., ::-1], Image.open(ASTRONAUT))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "bmp", "tif", "avif"])
def test_half_a_file_is_refused(tmp_path, suffix):
    path = photo(tmp_path / f"x.{suffix}", np.asarray(Image.open(ASTRONAUT))[:128, :128])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=rf"x\.{suffix}: .*(damaged|not a readable)"):
        read_photo(path)


@pytest.mark.parametrize(
    ("progressive", "ending"), [(False, b"\xff\xd9"), (False, bytes(99_999)), (True, b"")]
)
def test_half_a_jpeg_is_refused_however_it_ends(tmp_path, progressive, ending):
    path = photo(tmp_path / "x.jpg", np.asarray(Image.open(ASTRONAUT)), progressive=progressive)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + ending)
    with pytest.raises(InputError, match="cut short"):
        read_photo(path)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("trailer", [b"", b"a motion photo's video \xff\xda" + bytes(200)])
def test_a_whole_jpeg_may_be_grey_and_have_a_trailer(tmp_path, progressive, trailer):
    grey = np.full((50, 70, 3), 128, np.uint8)
    path = photo(tmp_path / "x.jpg", grey, progressive=progressive)
    path.write_bytes(path.read_bytes() + trailer)
    assert_shows(path, grey, 0)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>", "not a readable"), (None, "No such")]
)
def test_what_is_no_photo(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "x.jpg").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_photo(tmp_path / "x.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    jpeg, png = (bytearray(photo(tmp_path / name).read_bytes()) for name in ("x.jpg", "x.png"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for data in (jpeg, png):
        (tmp_path / "large").write_bytes(data)
        with pytest.raises(InputError, match="limit of 250 megapixels"):
            read_photo(tmp_path / "large")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
def test_a_copy_keeps_its_colour_profile_and_no_location(tmp_path, suffix):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[1] = "N"
    profile = PROFILE + bytes(70_000)  # more than one JPEG segment holds
    source = photo(tmp_path / "x.jpg", exif=exif, icc_profile=profile, quality=95)
    assert Image.open(source).getexif().get_ifd(0x8825)
    (tmp_path / "copy").write_bytes(encode_photo(read_photo(source), suffix))
    with Image.open(tmp_path / "copy") as copy:
        assert copy.format == Image.registered_extensions()[suffix]
        assert copy.info["icc_profile"] == profile
        assert not copy.getexif().get_ifd(0x8825)
    assert_shows(tmp_path / "copy", scene())


def test_real_files_in_awkward_forms(shared_data):
    formats = shared_data / "formats"
    for path in formats.iterdir():
        assert path.name.startswith("LICENSE") or read_photo(path).pixels.std() > 0
    assert_shows(formats / "Landscape_6.jpg", read_photo(formats / "Landscape_1.jpg").pixels[..., ::-1], 5)
