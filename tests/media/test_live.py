import json
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import islice, pairwise

import av
import numpy as np
import pytest

from detect import Job, stream
from detect.media import urls
from detect.pipeline import live
from tests.media.servers import RATE, Server, file, mjpeg, refuse, rtsp
from tests.samples import BOX, RedDetector, files, photo, played, scene, video


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(live, "FIRST_DELAY", 0.05)


def until(job, is_enough, detector=None):
    results = []
    for result in job.run(detector or RedDetector()):
        results.append(result)
        if is_enough(result):
            job.stop()
    return results


def assert_found_the_box(results):
    assert results
    for result in results:
        assert result.error is None
        np.testing.assert_allclose(result.detections.xyxy, [BOX], atol=2)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("how", ["hang up", "reset", "stall"])
@pytest.mark.parametrize(("scheme", "camera"), [("http", mjpeg), ("rtsp", rtsp)])
def test_a_camera_that_breaks_off_is_reconnected(tmp_path, monkeypatch, caplog, scheme, camera, how):
    if how == "stall":
        monkeypatch.setattr(urls, "NETWORK_TIMEOUT", 2.0)
    with Server(camera(30, how), camera()) as server:
        results = until(Job(server.url(scheme=scheme), "out"), lambda result: result.frame >= 40)
    assert_found_the_box(results)
    assert all(a.frame < b.frame and a.time < b.time for a, b in pairwise(results))
    assert "broke off" in caplog.messages[0] and "reconnecting in" in caplog.messages[0]
    assert caplog.messages[-1].endswith("reconnected")
    (recording,) = (tmp_path / "out").glob("*.mp4")
    times = [float(moment) for moment, _ in played(recording)]
    expected = [result.time for result in results]
    # The first frame also shows during the sound encoder's lead-in.
    np.testing.assert_allclose(np.diff(times[1:]), np.diff(expected[1:]), atol=1e-3)


def test_attempts_back_off_and_name_no_secret(caplog):
    with Server(mjpeg(5), refuse, refuse, mjpeg()) as server:
        url = server.url("/private?jwt=s3cret", login="me:s3cret@")
        until(Job(url), lambda result: result.frame >= 8)
    assert [message.partition("reconnecting in ")[2] for message in caplog.messages] == [
        "0.05 s",
        "0.1 s",
        "0.2 s",
        "",
    ]
    assert "s3cret" not in caplog.text


def test_a_camera_that_stays_away_can_be_stopped(caplog):
    with Server(mjpeg(5), refuse) as server:
        job = Job(server.url())
        threading.Thread(target=lambda: (eventually(lambda: len(caplog.messages) > 1), job.stop())).start()
        assert_found_the_box(list(job.run(RedDetector())))
    assert job.is_complete


def test_the_sound_carries_on_after_a_reconnection(tmp_path):
    with Server(rtsp(RATE), rtsp()) as server:
        results = until(Job(server.url(scheme="rtsp"), "out"), lambda result: result.frame >= 2 * RATE)
    with av.open(str(next((tmp_path / "out").glob("*.mp4")))) as recording:
        sound = list(recording.decode(audio=0))
    wave = np.concatenate([frame.to_ndarray()[0] for frame in sound])
    assert len(wave) / 48_000 > 1.8
    assert np.abs(np.fft.rfft(wave[-24_000:], 48_000)).argmax() == pytest.approx(400, abs=3)
    assert sound[-1].time == pytest.approx(results[-1].time, abs=0.5)


def test_two_cameras_and_a_photo_share_the_model(tmp_path):
    seen = Counter()

    def have_all_had_a_turn(result):
        seen[result.width] += 1
        return min(seen[128], seen[160]) >= 10

    with Server(rtsp()) as one, Server(mjpeg(pixels=scene(160))) as other:
        sources = [one.url(scheme="rtsp"), other.url(), photo(tmp_path / "x.png", scene(100))]
        assert_found_the_box(until(Job(sources, "out"), have_all_had_a_turn))
    recorded = [played(path) for path in (tmp_path / "out").glob("*.mp4")]
    assert {frames[0][1].shape[1]: len(frames) for frames in recorded} | {100: 1} == seen


def test_the_newest_frame_wins_and_nothing_is_recorded_unasked(tmp_path):
    with Server(mjpeg()) as server:
        began = time.monotonic()
        results = until(Job(server.url()), lambda result: result.frame >= 30, RedDetector(delay=0.1))
    assert len(results) <= 15
    assert results[-1].time <= time.monotonic() - began
    assert not (tmp_path / "detections").exists()


def test_leaving_the_loop_closes_the_connection():
    with Server(mjpeg()) as server:
        with closing(stream(RedDetector(), server.url())) as results:
            assert_found_the_box(list(islice(results, 3)))
        eventually(lambda: not server.open_connections)


def test_no_secret_is_in_any_result_name_or_file(tmp_path):
    with Server(mjpeg()) as server:
        url = server.url("/private?loginpas=s3cret&u=s3user&p=s3pass&s3token", login="me:s3cret@")
        results = until(Job(url, "out", save=["csv", "coco", "voc"]), lambda result: result.frame >= 3)
    assert_found_the_box(results)
    everything = json.dumps([result.as_json() for result in results]) + repr(
        files(tmp_path / "out", record=True)
    )
    assert not any(secret in everything for secret in ("s3cret", "s3user", "s3pass", "s3token", "me:", "me@"))


@pytest.mark.parametrize("path", ["/private", "/private.jpg"])
def test_a_refusal_is_an_error_without_the_password(path):
    with Server(mjpeg()) as server:
        (result,) = stream(RedDetector(), server.url(path, login="me:s3wrong@"))
    assert "401" in result.error
    assert "s3" not in repr(result)


@pytest.mark.parametrize(
    ("path", "name", "sized"),
    [
        ("/private/x.png?size=2", "x.png", True),
        ("/snapshot.cgi", "x.jpg", True),
        ("/snapshot.cgi", "x.jpg", False),
        ("/photo/7", "x.png", False),
        ("/photo/7", "x.webp", True),
        ("/photo/7", "x.avif", True),
    ],
)
def test_the_address_of_a_photo_gives_a_photo(tmp_path, path, name, sized):
    with Server(file(photo(tmp_path / name, quality=95).read_bytes(), sized)) as server:
        results = list(Job(server.url(path, login="me:s3cret@"), "out").run(RedDetector()))
    assert_found_the_box(results)
    assert [result.time for result in results] == [None]
    (copy,) = (tmp_path / "out").glob("[!.]*")
    assert copy.suffix == (".png" if ".png" in path else ".jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "options"), [("v.mp4", {"movflags": "faststart"}), ("v.ts", {})])
def test_a_file_at_an_address_loses_no_frame_and_ends(tmp_path, name, options):
    with Server(file(video(tmp_path / name, container_options=options).read_bytes())) as server:
        results = list(stream(RedDetector(delay=0.01), server.url()))
    assert [(result.frame, result.error) for result in results] == [(number, None) for number in range(12)]
