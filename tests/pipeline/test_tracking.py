"""Tracking, counting and blurring, through whole jobs."""

import csv
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from detect import DetectError, Job
from tests.commands import cli, records
from tests.samples import RedDetector, files, photo, played, scene, shown

OUT = Path("detections")
FRAMES = 30


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    """A red box goes from left to right. It has a green spot, which blurring must wipe out."""
    monkeypatch.chdir(tmp_path)
    with av.open("v.mp4", "w") as container:
        track = container.add_stream(
            "libx264", 25, {"preset": "ultrafast", "crf": "10"}, width=160, height=96
        )
        for number in range(FRAMES):
            pixels = scene(160, box=[4 * number, 30, 4 * number + 36, 66])
            pixels[46:50, 4 * number + 16 : 4 * number + 20] = 0, 255, 0
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(track.encode(None))


class Blinking(RedDetector):
    def __call__(self, image, conf=None):
        found = super().__call__(image)
        return found[:0] if self.calls in (12, 13, 14) else found


def run(sources="v.mp4", output=None, detector=None, **options):
    return list(Job(sources, output, **options).run(detector or Blinking()))


def table(name):
    return list(csv.DictReader((OUT / name).read_text().splitlines()))


def shows_the_spot(pixels):
    return ((pixels[..., 1] > 170) & (pixels[..., 0] < 110)).any()


@pytest.mark.parametrize("stride", [1, 3])
def test_an_object_is_counted_once_and_has_one_row_and_one_crop(stride):
    run(lines=["50%,0,50%,100%", "0,90,160,90"], save=["tracks", "mot", "crops"], stride=stride)
    assert [(row["event"], row["line"], row["direction"]) for row in table("events.csv")] == [
        ("appeared", "", ""),
        ("crossed", "1", "right"),
    ]
    (one,) = table("tracks.csv")
    assert (one["track_id"], one["label"]) == ("1", "red")
    assert shown(OUT / "crops") == ["v/1-red.jpg"]
    assert shows_the_spot(np.asarray(Image.open(OUT / "crops/v/1-red.jpg")))
    frame, track_id, *box = np.loadtxt(OUT / "mot/v.txt", delimiter=",")[-1, :6]
    assert (frame - 1, track_id) == (int(one["last_frame"]), 1)
    np.testing.assert_allclose(box, [4 * (frame - 1) + 1, 31, 36, 36], atol=2)


def test_a_tracked_video_is_drawn_again_from_the_record():
    options = {"lines": ["50%,0,50%,100%"], "save": ["tracks", "crops"]}
    run(annotate=False, lines=options["lines"], save=["csv"])
    run(detector=(detector := Blinking()), resume=True, **options)
    run(output="fresh", **options)
    assert detector.calls == 0
    assert files(Path("fresh")).items() < files(OUT).items()


def test_blur_covers_the_frames_in_which_the_object_was_missed():
    results = run(blur=True, save=["yolo", "coco", "html", "sorted"])
    assert [result.frame for result in results if not len(result.detections)] == [11, 12, 13]
    assert all(shows_the_spot(pixels) for _, pixels in played("v.mp4"))
    assert [shows_the_spot(pixels) for _, pixels in played(OUT / "v.mp4")] == [False] * FRAMES
    assert not any(shows_the_spot(np.asarray(Image.open(path))) for path in OUT.rglob("*.jpg"))


def test_a_blurred_run_leaves_no_clear_pixels_of_its_sources(tmp_path):
    photo(tmp_path / "x.png", played("v.mp4")[5][1])
    save = ["yolo", "coco", "html", "sorted"]
    run("x.png", save=[*save, "crops"])
    run("x.png", save=save, blur=True)
    pictures = [path for path in OUT.rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(pictures) == 4
    assert not any(path.is_symlink() or shows_the_spot(np.asarray(Image.open(path))) for path in pictures)
    with pytest.raises(DetectError, match="--blur hides"):
        run("x.png", save=["crops"], blur=True)


def test_a_zone_keeps_what_stands_in_it():
    results = run(detector=RedDetector(), zones=["50%,0,100%,100%"])
    assert [result.frame for result in results if len(result.detections)] == list(range(16, FRAMES))


@pytest.mark.parametrize(
    "options", [{"lines": ["1,2,3"]}, {"lines": ["0,500,9,500"]}, {"zones": ["200,0,300,9"]}]
)
def test_a_bad_line_or_zone_is_an_error_that_shows_the_form(options):
    with pytest.raises(DetectError, match="X1,Y1,X2,Y2"):
        run(**options)
    assert not shown(OUT)


def test_four_cars_pass(shared_data):
    words = shared_data / "video/car-detection.mp4", "--line", "0%,50%,100%,50%", "--stride", "3", "--no-save"
    status, out, _ = cli(*words)
    assert status == 0
    assert "4 car in 126 frames" in out and "line 1, down: 2 car" in out and "line 1, up: 2 car" in out
    assert out.count(" crossed line 1 ") == 4


def test_the_summary_says_what_it_counts(tmp_path):
    from tests.commands import SMALL
    from tests.samples import ASTRONAUT, video

    video("a.mp4", pixels=np.asarray(Image.open(ASTRONAUT).resize((128, 128))))
    assert "boxes summed over 12 frames: 12 person" in cli("a.mp4", *SMALL)[1]
    assert "a.mp4: 1 person in 12 frames" in cli("a.mp4", "--track", *SMALL)[1]
    tracked = cli("a.mp4", "--track", "--json", *SMALL)[1]
    assert records(tracked)[-1]["detections"][0]["track_id"] == 1
    assert cli("a.mp4", "--track", "--json", "--processes", "2", *SMALL)[1] == tracked
