"""Videos are read as a player shows them."""

import shutil
import subprocess

import av
import numpy as np
import pytest

from detect import Job, stream
from detect.media.photos import read_photo
from tests.samples import ASTRONAUT, RedDetector, played, scene, video


def ffmpeg(*words):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, words)], check=True)


def first_frame(path):
    return next(iter(stream(RedDetector(), path))).pixels.astype(int)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_all_eight_display_matrices_are_as_ffmpeg_shows_them(tmp_path, degrees, mirror):
    video(tmp_path / "v.mp4", [0], pixels=scene(box=[8, 8, 40, 24]), rotation=degrees, mirror=mirror)
    ffmpeg("-i", tmp_path / "v.mp4", "-frames:v", 1, tmp_path / "shown.png")
    assert np.abs(first_frame(tmp_path / "v.mp4") - read_photo(tmp_path / "shown.png").pixels).mean() < 2


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_gives_back_the_picture_that_zimg_made_it_from(tmp_path, transfer):
    source = "rin=pc:min=gbr:tin=bt709:pin=bt709"
    target = f"r=tv:m=bt2020nc:t={transfer}:p=bt2020:npl=203"
    chain = f"scale=128:128,format=gbrp,zscale={source}:{target},format=yuv444p10le"
    ffmpeg("-i", ASTRONAUT, "-vf", chain, "-c:v", "ffv1", tmp_path / "hdr.mkv")
    ffmpeg("-i", ASTRONAUT, "-vf", "scale=128:128", tmp_path / "sdr.png")
    sdr = read_photo(tmp_path / "sdr.png").pixels
    error = np.abs(first_frame(tmp_path / "hdr.mkv") - sdr)
    assert error[sdr.max(axis=2) < 190].mean() < 4  # above that, highlights are rolled off
    assert error.mean() < 6
    list(Job(tmp_path / "hdr.mkv", tmp_path / "out").run(RedDetector()))
    with av.open(str(tmp_path / "out/hdr.mp4")) as copy:
        frame = next(copy.decode(video=0))
        assert (frame.color_trc, frame.color_primaries) == (1, 1)


def test_colours_that_cannot_be_converted_fail_that_file_alone(tmp_path):
    good = video(tmp_path / "b.mp4")
    ffmpeg("-i", good, "-c", "copy", "-bsf:v", "h264_metadata=matrix_coefficients=8", tmp_path / "a.mp4")
    failure, *frames = Job([tmp_path / "a.mp4", good], tmp_path / "out").run(RedDetector())
    assert failure.source.endswith("a.mp4") and "colours" in failure.error
    assert len(frames) == len(played(tmp_path / "out/b.mp4")) == 12
