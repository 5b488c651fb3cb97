from fractions import Fraction

import av
import numpy as np
import pytest

from detect import Job
from tests.samples import BOX, RedDetector, files, played, scene, shown, video


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def run(*arguments, **options):
    return list(Job(*arguments, **options).run(RedDetector()))


def assert_found_the_box(results):
    assert results
    for result in results:
        assert result.error is None
        np.testing.assert_allclose(result.detections.xyxy, [BOX], atol=2)


@pytest.mark.parametrize(
    ("name", "sound"), [("v.mp4", "aac"), ("v.mov", "pcm_s16le"), ("v.mkv", "libopus"), ("v.ts", "aac")]
)
def test_the_copy_is_h264_with_the_sound(name, sound):
    assert_found_the_box(run(video(name, sound=sound)))
    with av.open("detections/v.mp4") as copy:
        assert [track.codec_context.name for track in copy.streams] == ["h264", "aac"]
        assert copy.streams.video[0].codec_context.pix_fmt == "yuv420p"
        wave = np.concatenate([frame.to_ndarray()[0] for frame in copy.decode(audio=0)])
    assert len(wave) / 48_000 == pytest.approx(12 / 25, abs=0.06)
    assert np.abs(np.fft.rfft(wave, 48_000)).argmax() == pytest.approx(440, abs=2)
    frames = played("detections/v.mp4")
    assert len(frames) == 12
    np.testing.assert_allclose(frames[5][1][70, 100], scene()[70, 100], atol=5)
    assert np.abs(frames[5][1][48, 16].astype(int) - scene()[48, 16]).max() > 50


def test_the_index_comes_first_so_that_browsers_can_stream_it(tmp_path):
    run(video("v.mp4"))
    data = (tmp_path / "detections/v.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


@pytest.mark.parametrize("turns", [1, 2, -1])
def test_a_phone_clip_is_upright(turns):
    assert_found_the_box(run(video("v.mov", pixels=np.rot90(scene(), -turns), rotation=90 * turns)))
    assert played("detections/v.mp4")[0][1].shape == scene().shape


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("ticks", [range(10), [0, 1, 2, 9, 10, 30, 31, 33, 60, 61]])
def test_every_frame_keeps_its_time(ticks, stride):
    times = [Fraction(tick * 1001, 30_000) for tick in ticks]
    results = run(video("v.mp4", times, rate=Fraction(30_000, 1001)), stride=stride)
    assert [(r.frame, r.time) for r in results] == list(enumerate(map(float, times)))[::stride]
    assert [moment for moment, _ in played("detections/v.mp4")] == times[::stride]
    with av.open("v.mp4") as source, av.open("detections/v.mp4") as copy:
        assert copy.duration == source.duration


def test_odd_sides_lose_nothing():
    results = run(video("v.mkv", pixels=scene(129, 97)))
    assert {(result.width, result.height) for result in results} == {(129, 97)}
    assert [pixels.shape for _, pixels in played("detections/v.mp4")] == [(98, 130, 3)] * 12


@pytest.mark.parametrize("format", ["mpegts", "h264"])
def test_a_change_of_size_loses_no_frame(tmp_path, format):
    parts = [
        video(tmp_path / "part", pixels=pixels, format=format).read_bytes()
        for pixels in (scene(), scene(256, 128))
    ]
    (tmp_path / "v.ts").write_bytes(b"".join(parts))
    results = run("v.ts")
    assert [result.width for result in results] == [128] * 12 + [256] * 12
    times = [moment for moment, _ in played("detections/v.mp4")]
    assert len(set(times)) == 24 and times == sorted(times)


@pytest.mark.parametrize(
    ("name", "options"), [("v.mp4", {"movflags": "faststart"}), ("v.mkv", {}), ("v.ts", {})]
)
def test_a_cut_clip_keeps_its_frames_and_is_reported(tmp_path, name, options):
    path = video(tmp_path / name, [n / 25 for n in range(50)], container_options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    *frames, last = run(name)
    assert "cut short" in last.error
    assert 15 < len(frames) == len(played("detections/v.mp4")) < 30


def test_a_stopped_clip_is_playable_and_resume_replaces_it(tmp_path):
    job = Job(video("v.mp4", [n / 25 for n in range(150)], sound="aac"), save=["csv"])
    for _ in job.run(RedDetector()):
        job.stop()
    assert not job.is_complete
    assert shown(tmp_path / "detections") == ["detections.csv", "v.mp4.partial.mp4"]
    assert 0 < len(played("detections/v.mp4.partial.mp4")) < 150
    assert len(run("v.mp4", save=["csv"], resume=True)) == 150
    assert shown(tmp_path / "detections") == ["detections.csv", "v.mp4"]


def test_a_video_that_cannot_be_written_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    noise = np.random.default_rng(0).integers(0, 100, (960, 1280, 3), np.uint8)
    video("v.mp4", [n / 25 for n in range(10)], sound="aac", pixels=noise)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        last = run("v.mp4")[-1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not be written" in last.error
    assert not files(tmp_path / "detections")


def test_a_tag_that_is_not_utf8(tmp_path):
    whole = video(tmp_path / "v.mp4").read_bytes()
    assert b"Lavf" in whole
    (tmp_path / "tagged.mp4").write_bytes(whole.replace(b"Lavf", b"caf\xe9"))
    assert [result.error for result in run("tagged.mp4")] == [None] * len(run("v.mp4"))
