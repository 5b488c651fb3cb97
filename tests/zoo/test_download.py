import hashlib
import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from detect.errors import ModelError
from detect.zoo import manifest, named
from detect.zoo.load import load_model
from detect.zoo.manifest import Entry
from detect.zoo.named import list_models
from tests.small_darknet import result, write_model

DATA = bytes(range(256)) * 1000


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + (100 if self.path == "/cut" else 0)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A loopback server, and a manifest that lists only what the test offers on it."""
    entries = {}
    monkeypatch.setattr(manifest, "entries", lambda: entries)
    monkeypatch.delenv("DETECT_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:

        def offer(name, data, *paths):
            urls = [f"http://127.0.0.1:{server.server_port}{path}" for path in paths]
            server.files[f"/{name}"] = data
            entries[name] = Entry(name, "MIT", urls, size=len(data), checksum=sha256(data))

        server.offer, server.entries, server.requests = offer, entries, []
        server.files = {
            "/cut": DATA[:-100],
            "/short": DATA[:-100],
            "/long": DATA * 2,
            "/page": b"<!DOCTYPE html><p>Sign in",
            "/other": DATA[::-1],
        }
        threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
        yield server
        server.shutdown()


def test_a_name_is_downloaded_once(server, tmp_path, monkeypatch):
    weights = write_model(tmp_path)
    for path in (weights, weights.with_suffix(".cfg")):
        server.offer(path.name, path.read_bytes(), f"/{path.name}")
    (config := tmp_path / "tiny.toml").write_text('network = "small.cfg"\nweights = "small.weights"')
    monkeypatch.setattr(named, "named_configs", lambda: {"tiny": config})

    assert not load_model("tiny", weights="if_present").has_weights
    assert not list_models()[0].present
    progress = []
    assert result(load_model("tiny", on_progress=lambda *step: progress.append(step))) == result(
        load_model(weights)
    )
    size = weights.stat().st_size
    assert (progress[0], progress[-1]) == tuple(("Downloading small.weights", n, size) for n in (0, size))
    assert list_models()[0].present
    assert load_model("tiny", weights="if_present").has_weights
    assert server.requests == ["/small.cfg", "/small.weights"]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("/cut", "the transfer was cut off"),
        ("/short", "it sent 255900 bytes, not 256000"),
        ("/long", "it sent more than 256000 bytes"),
        ("/page", "what it sent is a web page"),
        ("/other", "SHA256 hash of downloaded file (a.weights) does not match"),
        ("/gone", "it answered 404"),
    ],
)
def test_a_bad_address_leaves_nothing_and_the_next_is_tried(server, models_folder, bad, reason):
    server.offer("a.weights", DATA, bad)
    with pytest.raises(ModelError) as raised:
        named.fetch("a.weights")
    assert f"{bad}: {reason}" in str(raised.value)
    assert f"save it as {models_folder / 'a.weights'}" in str(raised.value)
    assert not list(models_folder.iterdir())

    server.offer("a.weights", DATA, bad, "/a.weights")
    assert named.fetch("a.weights").read_bytes() == DATA
    assert list(models_folder.iterdir()) == [models_folder / "a.weights"]


def test_an_interrupted_download_leaves_nothing(server, models_folder):
    def interrupt(what, done, total):
        if done:
            raise KeyboardInterrupt

    server.offer("a.weights", DATA, "/a.weights")
    with pytest.raises(KeyboardInterrupt):
        named.fetch("a.weights", interrupt)
    assert not list(models_folder.iterdir())


def test_what_a_killed_download_left_is_removed_once_it_is_old(server, models_folder):
    for name in ("old", "new"):
        (models_folder / f".detect-partial-{name}").mkdir(parents=True)
    os.utime(models_folder / ".detect-partial-old", (0, 0))
    server.offer("a.weights", DATA, "/a.weights")
    named.fetch("a.weights")
    assert {path.name for path in models_folder.iterdir()} == {".detect-partial-new", "a.weights"}


def test_a_download_has_the_permissions_of_any_new_file(server, tmp_path, capfd):
    server.offer("a.weights", DATA, "/a.weights")
    (tmp_path / "new").touch()
    assert named.fetch("a.weights").stat().st_mode == (tmp_path / "new").stat().st_mode
    assert capfd.readouterr() == ("", "")


def test_offline_asks_no_server(server, monkeypatch):
    monkeypatch.setenv("DETECT_OFFLINE", "1")
    server.offer("a.weights", DATA, "/a.weights")
    with pytest.raises(ModelError, match="DETECT_OFFLINE is set"):
        named.fetch("a.weights")
    assert not server.requests


def test_a_folder_that_cannot_be_made_is_named(server, models_folder):
    models_folder.write_text("a file")
    server.offer("a.weights", DATA, "/a.weights")
    with pytest.raises(ModelError, match="Set DETECT_MODELS_DIR"):
        named.fetch("a.weights")


def test_a_file_placed_by_hand_is_checked_and_never_replaced(server, models_folder):
    server.offer("a.weights", DATA, "/a.weights")
    models_folder.mkdir()
    (path := models_folder / "a.weights").write_bytes(DATA[::-1])
    with pytest.raises(ModelError, match="is not the published"):
        named.fetch("a.weights")
    assert path.read_bytes() == DATA[::-1]

    path.write_bytes(DATA)
    assert named.fetch("a.weights") == path
    assert not server.requests


def offer_archive(server, members):
    """Each member is bytes, or the target of a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    server.offer("all.tgz", buffer.getvalue(), "/all.tgz")
    for name in "ab":
        server.entries[name] = Entry(
            name, "MIT", archive="all.tgz", member=f"in/{name}", checksum=sha256(DATA)
        )


def test_only_the_listed_files_leave_an_archive(server, models_folder):
    home = models_folder.parent
    strays = {"../up": b"x", "../../up": b"x", str(home / "absolute"): b"x", "in": str(home)}
    offer_archive(server, strays | {"in/a": DATA, "./in/b": DATA})
    assert named.fetch("a").read_bytes() == named.fetch("b").read_bytes() == DATA
    assert sorted(home.rglob("*")) == [models_folder, models_folder / "a", models_folder / "b"]
    assert server.requests == ["/all.tgz"]


@pytest.mark.parametrize(("member", "message"), [("../b", "does not hold"), (b"other", "wrong checksum")])
def test_a_link_or_other_content_in_an_archive_is_refused(server, models_folder, member, message):
    offer_archive(server, {"in/a": member})
    with pytest.raises(ModelError, match=message):
        named.fetch("a")
    assert not list(models_folder.iterdir())


def test_an_archive_placed_by_hand_is_unpacked_and_kept(server, models_folder):
    offer_archive(server, {"in/a": DATA})
    models_folder.mkdir()
    (models_folder / "all.tgz").write_bytes(server.files["/all.tgz"])
    assert named.fetch("a").read_bytes() == DATA
    assert (models_folder / "all.tgz").exists()
    assert not server.requests
