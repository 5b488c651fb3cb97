import errno
import os
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detect import DetectError, Job, stream
from tests.samples import BOX, FORMATS, RedDetector, files, photo, scene, shown, video


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, detector=None, **options):
    return list(Job(*arguments, **options).run(detector or RedDetector()))


def album(folder, count=7):
    for number in range(count):
        photo(folder / f"{number}.png", scene(box=[number, 32, 64, 64]))


def test_bad_files_are_named_in_order_and_the_run_goes_on(tmp_path):
    whole = photo(tmp_path / "in/1.jpg").read_bytes()
    for name, data in {"2.jpg": b"", "3.jpg": whole[:-100], "4.mp4": b"no video", "5.jpg": whole}.items():
        (tmp_path / "in" / name).write_bytes(data)
    for results in (run("in"), list(stream(RedDetector(), "in"))):
        assert [result.source for result in results] == [
            f"in/{name}" for name in sorted(files(tmp_path / "in"))
        ]
        assert [result.error is None for result in results] == [True, False, False, False, True]
    assert shown(tmp_path / "detections") == ["1.jpg", "5.jpg"]


@pytest.mark.parametrize("sources", ["in", ["in/a/x.HEIC", "in/a/x.jpg", "in/a/x.png", "in/b/x.jpg"]])
def test_no_output_replaces_another(tmp_path, sources):
    for name in ("a/x.jpg", "b/x.jpg", "a/x.png", "a/x.HEIC"):
        photo(tmp_path / "in" / name, format="PNG")
    run(sources, "out", save=["yolo"])
    assert [name for name in shown(tmp_path / "out") if "/" in name and "images" not in name] == [
        *("a/x.HEIC.jpg", "a/x.jpg", "a/x.png", "b/x.jpg"),
        *("labels/a/x.HEIC.txt", "labels/a/x.jpg.txt", "labels/a/x.png.txt", "labels/b/x.txt"),
    ]


def test_the_copy_is_upright_and_has_the_box(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    (result,) = run(photo(tmp_path / "x.png", np.rot90(scene()), exif=exif))
    assert result.detections.xyxy.tolist() == [BOX]
    changed = (np.asarray(Image.open("detections/x.png")) != scene()).any(axis=2)
    assert changed[32:64, 16].all() and changed[63, 16:64].all() and not changed[40:56, 24:56].any()


@pytest.mark.parametrize("output", ["out", "in/out", "in"])
def test_the_same_command_twice_gives_the_same_files_and_touches_no_others(tmp_path, output):
    album(tmp_path / "in", 2)
    video(tmp_path / "in/v.mp4")
    (tmp_path / "in/labels").mkdir()
    (tmp_path / "in/labels/0.txt").write_text("ground truth")
    before = files(tmp_path)
    first = run("in", output, save=FORMATS)
    once = files(tmp_path)
    assert len(run("in", output, save=FORMATS)) == len(first) == 14
    assert files(tmp_path) == once
    assert before.items() < once.items()


def test_ground_truth_in_the_output_folder_is_kept(tmp_path):
    photo(tmp_path / "set/images/x.jpg")
    for folder in ("set/labels", "set/detections/labels"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "x.txt").write_text("ground truth")
    before = files(tmp_path)
    with pytest.raises(DetectError, match=r"x\.txt would be overwritten"):
        run("set/images", "set", save=["yolo"])
    assert files(tmp_path) == before


@pytest.mark.parametrize("edited", ["labels/0.txt", "labels/v/000001.txt", "voc/0.xml", "0.png", "v.mp4"])
def test_a_result_that_was_corrected_by_hand_is_kept(tmp_path, edited):
    album(tmp_path / "in", 1)
    video(tmp_path / "in/v.mp4")
    run("in", save=FORMATS)
    (tmp_path / "detections" / edited).write_text("corrected")
    run("in", save=FORMATS)
    assert (tmp_path / "detections" / edited).read_text() == "corrected"
    assert not (tmp_path / "detections/detections").exists()


def test_an_earlier_output_can_be_an_input_and_is_then_kept(tmp_path):
    run(photo(tmp_path / "x.png"))
    before = files(tmp_path)
    run("detections/x.png")
    assert before.items() < files(tmp_path).items()


def test_saving_nothing_writes_nothing(tmp_path):
    assert len(run(photo(tmp_path / "x.png"), annotate=False)) == 1
    assert list(files(tmp_path)) == ["x.png"]


@pytest.mark.parametrize("failing", [1, 4, 9, 30, 64, 96, 100])
def test_a_full_disk_leaves_only_whole_files_and_resume_completes_them(tmp_path, monkeypatch, failing):
    album(tmp_path / "in")
    video(tmp_path / "in/3.mp4")
    expected = [result.as_json() for result in run("in", "whole", save=FORMATS)]
    calls, replace = iter(range(1, 1000)), os.replace

    def filling_up(draft, path):
        if next(calls) >= failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(draft, path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "replace", filling_up)
        run("in", "out", save=FORMATS)
    whole = files(tmp_path / "whole")
    tables = ("detections.csv", "coco.json", "annotations/instances_default.json", "train.txt", "index.html")
    left = files(tmp_path / "out")
    assert all(left[name] == whole[name] for name in shown(tmp_path / "out") if name not in tables)
    assert [result.as_json() for result in run("in", "out", save=FORMATS, resume=True)] == expected
    assert files(tmp_path / "out") == whole


def test_resume_redoes_only_what_changed_failed_or_went_missing(tmp_path):
    album(tmp_path / "in")
    (tmp_path / "in/6.png").write_bytes(b"")
    run("in")
    photo(tmp_path / "in/2.png", scene(box=None))
    (tmp_path / "detections/4.png").unlink()
    results = run("in", resume=True, detector=(detector := RedDetector()))
    assert detector.calls == 1 and (tmp_path / "detections/4.png").exists()
    assert [len(result.detections) for result in results] == [1, 1, 0, 1, 1, 1, 0]
    assert results[-1].error


def test_resume_refuses_settings_that_the_record_cannot_serve(tmp_path):
    run(photo(tmp_path / "x.png"), detector=RedDetector(conf=0.2))
    before = files(tmp_path)
    with pytest.raises(DetectError, match=r"conf was 0.2, now 0.1"):
        run("x.png", resume=True, detector=RedDetector(conf=0.1))
    assert files(tmp_path) == before


def test_resume_does_not_trust_an_output_that_another_photo_has_taken(tmp_path):
    one, other = photo(tmp_path / "a/x.png"), photo(tmp_path / "b/x.png", scene(64, 64, None))
    for source in (one, other, one):
        run(source, resume=True)
    assert Image.open("detections/x.png").size == (128, 96)


def test_runs_can_share_an_output_folder(tmp_path):
    album(tmp_path / "in", 30)
    slow = Job("in", save=["coco"]).run(RedDetector())
    next(slow)
    run(photo(tmp_path / "other.png"))
    assert len(list(slow)) == 29
    assert {"coco.json", "other.png"} < set(shown(tmp_path / "detections"))


def test_reading_runs_only_a_little_ahead(tmp_path):
    photo(tmp_path / "x.png")
    asked = []
    results = stream(RedDetector(), (asked.append(n) or "x.png" for n in range(100_000)))
    next(results)
    results.close()
    assert len(asked) <= 4 * os.cpu_count() + 5


def test_leaving_a_stream_early_leaves_no_thread_or_file_open(tmp_path):
    album(tmp_path / "in", 1)
    video(tmp_path / "in/v.mp4", [n / 25 for n in range(100)])

    def held():
        return threading.active_count(), len(list(Path("/dev/fd").iterdir()))

    before = held()
    for result in stream(RedDetector(), "in"):
        if result.frame == 3:
            break
    assert held() == before


def test_memory_does_not_grow_with_the_frames(tmp_path):
    video(tmp_path / "v.mp4", [n / 25 for n in range(600)], sound="aac")
    results, held = Job("v.mp4", save=["coco", "csv"]).run(RedDetector()), []
    next(results)
    tracemalloc.start()
    try:
        held = [tracemalloc.get_traced_memory()[0] for result in results if result.frame in (200, 580)]
    finally:
        tracemalloc.stop()
    assert held[1] < held[0] + 100_000
