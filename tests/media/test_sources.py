import pytest

from detect.media.sources import find_sources
from detect.media.urls import without_secrets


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
        ("rtsp://admin:s3cret@cam.test:554/a?channel=1", "rtsp://cam.test:554/a?channel=1"),
        ("rtsp://admin:s3@c/r#et@cam.test/a", "rtsp://cam.test/a"),
        ("rtsp://admin:s3/cr?pw=et@cam.test/a", "rtsp://cam.test/a"),
        ("http://cam.test/v?user=a&pwd=s3cret&size=2", "http://cam.test/v?user=a&pwd=***&size=2"),
        ("http://cam.test/v?password=s3@cret", "http://cam.test/v?password=***"),
        ("rtsp://cam.test/user=a_password=s3cret_channel=1", "rtsp://cam.test/user=a_password=***"),
        ("rtsp://cam.test/user=a_password=s3@cret", "rtsp://cam.test/user=a_password=***"),
    ],
)
def test_passwords_are_left_out(url, expected):
    assert without_secrets(url) == expected
    assert "s3" not in repr(list(find_sources(url)))
