import os
from collections import Counter
from io import BytesIO

import pytest

from detect.errors import InputError
from detect.media.sources import find_sources, read_paths
from detect.media.urls import without_secrets
from tests.samples import photo, video


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [
        "b/x.JPG",
        "a/x.png",
        "a/c/v.mov",
        "[1].jpg",
        ".DS_Store",
        "._x.jpg",
        "notes.txt",
        ".git/x.jpg",
        "a/@eaDir/x.png/SYNOPHOTO_THUMB_M.jpg",
        "b/@eaDir/x.JPG",
    ]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    (tmp_path / "in/a/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in/a/up").symlink_to(tmp_path)
    (tmp_path / "in/self.jpg").symlink_to("self.jpg")
    (tmp_path / "far").mkdir()
    (tmp_path / "far/y.jpg").touch()
    (tmp_path / "in/linked").symlink_to(tmp_path / "far")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("in", ["in/[1].jpg", "in/a/c/v.mov", "in/a/x.png", "in/b/x.JPG", "in/linked/y.jpg"]),
        ("in/[1].jpg", ["in/[1].jpg"]),
        ("in/*/x.*", ["in/a/x.png", "in/b/x.JPG"]),
        ("in/**/*.png", ["in/a/x.png"]),
        ("**/*.mov", ["in/a/c/v.mov"]),
    ],
)
def test_folders_and_wildcards(tree, spec, expected):
    sources = list(find_sources(spec))
    assert [source.name for source in sources] == expected
    assert not any(source.error for source in sources)


@pytest.mark.parametrize("spec", ["nope.jpg", "in/*.bmp", "in/.git/../nope", "nul\0.jpg", ""])
def test_what_is_not_there_is_an_error(tree, spec):
    (source,) = find_sources([spec])
    assert source.name == spec
    assert source.error


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:s3cret@cam.test:554/a?channel=1", "rtsp://cam.test:554/a?channel=***"),
        ("rtsp://admin:s3@c/r#et@cam.test/a", "rtsp://cam.test/a"),
        ("rtsp://admin:s3/cr?pw=et@cam.test/a", "rtsp://cam.test/a"),
        ("http://cam.test/v?user=a&pwd=s3cret&size=2", "http://cam.test/v?user=***&pwd=***&size=***"),
        ("http://cam.test/v?jwt=s3.cr.et&s3cret", "http://cam.test/v?jwt=***&***"),
        ("http://cam.test/v?password=s3@cret", "http://cam.test/v?password=***"),
        ("rtsp://cam.test/user=a_password=s3cret_channel=1", "rtsp://cam.test/user=***"),
        ("rtsp://cam.test/user=a_password=s3@cret", "rtsp://cam.test/user=***"),
    ],
)
def test_passwords_are_left_out(url, expected):
    assert without_secrets(url) == expected
    assert "s3" not in repr(list(find_sources(url)))


def test_addresses_that_differ_only_in_secrets_have_names_of_their_own():
    names = [source.name for source in find_sources([f"rtsp://cam.test/a?channel={n}" for n in (1, 2, 1)])]
    assert names[0] == names[2] != names[1]


def test_what_might_have_been_a_photo_is_counted(tmp_path):
    for name in ("a.jpg", "a.CR3", "b.nef", "c.jxl", "IMG_7", "d.pdf", "a.xmp", "notes.txt", ".hidden"):
        (tmp_path / name).touch()
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    passed_over = Counter()
    assert len(list(find_sources(tmp_path, passed_over))) == 1
    assert passed_over == {
        "RAW photo": 2,
        "JPEG XL photo": 1,
        "extensionless file": 1,
        ".pdf file": 1,
        "dead link": 1,
    }


@pytest.mark.parametrize("spec", ["trip [2024]/*.jpg", "*/*.jpg", "trip [2024]/**/*.jpg"])
def test_brackets_in_a_folder_name_are_no_wildcard(tmp_path, monkeypatch, spec):
    monkeypatch.chdir(tmp_path)
    photo(tmp_path / "trip [2024]/x.jpg")
    assert [source.name for source in find_sources([spec, "trip [2024]/[xy].jpg"])] == [
        "trip [2024]/x.jpg"
    ] * 2


@pytest.mark.parametrize(
    "data",
    [b"a b.jpg\nc.jpg", b"\xef\xbb\xbfa b.jpg \r\n\r\nc.jpg\r\n", b"a b.jpg\0c.jpg\0", b"a b.jpg\rc.jpg"],
)
def test_a_list_of_paths(data):
    assert list(read_paths(BytesIO(data))) == ["a b.jpg", "c.jpg"]


def test_a_path_is_given_before_the_list_ends():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb", 0) as writer:
        writer.write(b"a.jpg\nb")
        assert next(read_paths(pipe)) == "a.jpg"


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "webp", "gif", "bmp", "tif", "avif", "ppm", "mp4", "mkv", "ts"]
)
def test_a_picture_is_no_list_of_paths(tmp_path, suffix):
    path = (video if suffix in ("mp4", "mkv", "ts") else photo)(tmp_path / f"x.{suffix}")
    with path.open("rb") as file, pytest.raises(InputError, match="list of paths"):
        next(read_paths(file))
