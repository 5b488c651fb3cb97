import re
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from detect.errors import InputError
from detect.media.exif import capture_time
from detect.media.photos import decode_photo, encode_photo, read_photo
from tests.samples import ASTRONAUT, photo, scene

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
REAL = np.asarray(Image.open(ASTRONAUT))[::4, ::4]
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
        ("x.png", "P", {}),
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


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.ppm"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_fewer_bits_in_a_sixteen_bit_file(tmp_path, name, bits):
    deep = np.round(REAL / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(tmp_path / name, deep[..., ::-1])
    assert_shows(tmp_path / name, REAL, 0)
    if name != "x.ppm":
        cv2.imwrite(tmp_path / name, deep[..., 1])
        assert_shows(tmp_path / name, REAL[..., [1, 1, 1]], 0)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("uint16", 7800, 8400),  # thermal counts
        ("uint16", 29_300, 31_000),  # hundredths of a kelvin
        ("int16", -200, 900),
        ("float32", 0, 1),
        ("float32", 0, 255),
        ("float32", 18, 37),
        ("float32", -15, 30),
        ("float64", 280, 310),
    ],
)
def test_measurements_are_scaled_by_their_range(tmp_path, dtype, black, white):
    cv2.imwrite(tmp_path / "x.tif", (black + REAL[..., 1] / 255 * (white - black)).astype(dtype))
    assert_shows(tmp_path / "x.tif", REAL[..., [1, 1, 1]], 2)


def test_dead_hot_and_missing_pixels_do_not_set_the_range(tmp_path):
    degrees = np.float32(20 + REAL[..., 1] / 25)
    degrees[5, :4] = -273, 5000, np.nan, np.inf
    cv2.imwrite(tmp_path / "x.tif", degrees)
    assert_shows(tmp_path / "x.tif", REAL[..., [1, 1, 1]], 2)


@pytest.mark.parametrize("white", [1, 255])
def test_float_colour(tmp_path, white):
    cv2.imwrite(
        tmp_path / "x.tif", np.float32(REAL[..., ::-1] / 255 * white), (cv2.IMWRITE_TIFF_COMPRESSION, 1)
    )
    assert_shows(tmp_path / "x.tif", REAL, 0)


@pytest.mark.parametrize("name", ["x.png", "x.webp", "x.tif", "deep.png", "x.gif"])
def test_what_was_erased_stays_erased(tmp_path, name):
    alpha = np.full(scene().shape[:2], 255, np.uint8)
    alpha[:, :70], alpha[:, 70:90] = 0, 255 if name == "x.gif" else 128
    cut_out = Image.fromarray(np.dstack([scene(), alpha]))
    cut_out.save(tmp_path / name, lossless=True, exact=True)
    if name == "deep.png":
        cv2.imwrite(tmp_path / name, np.asarray(cut_out)[..., [2, 1, 0, 3]].astype(np.uint16) * 257)
    on_white = Image.alpha_composite(Image.new("RGBA", cut_out.size, "white"), cut_out)
    assert_shows(tmp_path / name, np.asarray(on_white)[..., :3], 0.5)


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


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(tmp_path, options):
    path = photo(tmp_path / "x.jpg", REAL, **options)
    data, whole = path.read_bytes(), read_photo(path).pixels
    for ending in (b"", b"\xff", bytes(500)):
        np.testing.assert_array_equal(decode_photo(data[:-2] + ending).pixels, whole)
    scans = [match.start() for match in re.finditer(b"\xff[\xc4\xda]", data)]
    for length in [*scans, *range(3, len(data) - 8, 97), len(data) - 8]:
        with pytest.raises(InputError, match="cut short"):
            decode_photo(data[:length])


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_large_jpeg_reads_from_its_file_as_from_its_bytes(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    path = photo(tmp_path / "x.jpg", cv2.resize(REAL, (1800, 1200)), exif=exif)
    data = path.read_bytes()
    np.testing.assert_array_equal(read_photo(path).pixels, decode_photo(data).pixels)
    table = data.index(b"\xff\xc4") + 5
    half = data[: len(data) // 2]
    for damaged in (half, half + b"\xff\xd9", data[:table] + b"\xff" * 16 + data[table + 16 :]):
        path.write_bytes(damaged)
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


def with_capture_time(text, offset=None):
    exif = Image.Exif()
    exif[0x8769] = {0x9003: text} | ({0x9011: offset} if offset else {})
    return exif.tobytes()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_the_capture_time(tmp_path, suffix):
    path = photo(tmp_path / f"x.{suffix}", exif=with_capture_time("2024:05:01 06:07:08", "+02:00"))
    assert read_photo(path).captured == "2024-05-01T06:07:08+02:00"
    assert read_photo(photo(path)).captured is None


def test_a_blank_or_damaged_capture_time_is_none():
    whole = with_capture_time("2024:05:01 06:07:08")
    assert {capture_time(whole[:length]) for length in range(len(whole) + 1)} == {None, "2024-05-01T06:07:08"}
    assert capture_time(with_capture_time("0000:00:00 00:00:00")) is None
