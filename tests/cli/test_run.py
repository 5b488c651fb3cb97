import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

import detect
from detect.timing import Timing
from tests.commands import SMALL, cli, records
from tests.samples import ASTRONAUT, files, photo, played, scene, shown, video

DETECT = [sys.executable, "-m", "detect"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_photo_gets_a_table_a_copy_and_timing(tmp_path):
    status, out, err = cli(ASTRONAUT, *SMALL, "--timing")
    assert status == 0
    assert "person" in out and "Saved to detections/astronaut.jpg" in err
    assert shown(tmp_path / "detections") == ["astronaut.jpg"]
    assert all(
        word in err for word in ("reorg", "nms", "GFLOP/s", "load", "read", "draw", "write", "wall clock")
    )
    assert max(map(len, err.splitlines())) <= 100


def test_event_times_that_cannot_be_believed_are_not_shown(monkeypatch):
    monkeypatch.setattr(Timing, "events_are_credible", False)
    _, _, err = cli(ASTRONAUT, *SMALL, "--timing", "--no-save")
    assert "event clock" in err and "Share" in err
    assert "GFLOP/s" not in err and "All ops" not in err


def test_json_agrees_with_python_and_failures_make_status_1(tmp_path, monkeypatch):
    (tmp_path / "empty.jpg").touch()
    shutil.copy(ASTRONAUT, os.fsdecode(b"\xe9.jpg"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"empty.jpg \r\n\r\nnope.jpg\n\xe9.jpg\n")))
    status, out, err = cli(ASTRONAUT, "-", "--json", *SMALL)
    good, empty, missing, again = records(out)
    assert status == 1
    assert empty == {"source": "empty.jpg", "error": "the file is empty"}
    assert "empty.jpg" in err and missing["source"] in err
    assert list(good) == ["source", "frame", "width", "height", "detections"]
    assert good["detections"] == again["detections"]
    found = detect.Detector(imgsz=int(SMALL[1]))(ASTRONAUT)
    assert [box["label"] for box in good["detections"]] == found.labels == ["person"]
    np.testing.assert_allclose([box["xyxy"] for box in good["detections"]], found.xyxy, atol=0.01)


def test_finding_nothing_says_what_the_model_knows(tmp_path):
    status, out, err = cli(photo(tmp_path / "dot.png", scene(1, 1, None)), *SMALL)
    assert status == 0
    assert "nothing found" in out
    assert "20 classes" in err and "-m yolox-s" in err


def test_a_panorama_and_a_hundred_megapixels(tmp_path):
    for name, size in (("a.jpg", (20_000, 200)), ("b.jpg", (10_000, 10_000))):
        Image.new("L", size).save(name)
    status, out, _ = cli("a.jpg", "b.jpg", "--json", "--no-save", *SMALL)
    assert (status, [record["width"] for record in records(out)]) == (0, [20_000, 10_000])


@pytest.mark.parametrize("count", [1, 6])
def test_names_stay_text_and_a_command_wins_over_a_file(count):
    for name in ("[bold]x\x1b[31m:smile:.jpg", "bench"):
        shutil.copy(ASTRONAUT, name)
    status, out, _ = cli("./bench", *["[bold]x\x1b[31m:smile:.jpg"] * count, *SMALL)
    assert status == 0
    assert "[bold]x\\x1b[31m:smile:.jpg" in out and "\x1b" not in out
    assert ["person", str(count + 1), str(count + 1)] in map(str.split, out.splitlines())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-m", "nope"], "nope"),
        (["--classes", "unicorn"], "unicorn"),
        (["--conf", "25"], "25"),
        (["--imgsz", "big"], "WIDTHxHEIGHT"),
        (["--mean", "1,2"], "--mean"),
        (["--save", "pdf"], "coco"),
        (["--stride", "0"], "stride"),
        (["--device", "no such"], "No OpenCL device matches"),
        (["--no-save", "--resume"], "nothing to resume"),
        (["-o", ASTRONAUT], "astronaut.jpg"),
    ],
)
def test_a_run_that_cannot_start_says_why(tmp_path, flags, cause):
    status, out, err = cli(ASTRONAUT, *flags)
    assert (status, out, files(tmp_path)) == (2, "", {})
    assert err.startswith("error: ") and cause in err


def test_help_and_version_need_no_opencl(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('broken')")
    environment = os.environ | {"NO_COLOR": "1", "FORCE_COLOR": "1"}

    def run(*words):
        return subprocess.run([*DETECT, *words], capture_output=True, text=True, env=environment)

    page, failed = run("--help"), run(ASTRONAUT)
    assert page.returncode == 0 and "detect bench" in page.stdout and "What to keep" in page.stdout
    assert failed.returncode == 2 and "pip install" in failed.stderr and "Traceback" not in failed.stderr
    assert "\x1b[31m" not in failed.stderr
    assert "<bool>" not in page.stdout and "<list" not in page.stdout
    assert cli("--version")[1] == f"detect {detect.__version__}\n"


@pytest.mark.parametrize(
    ("words", "expected"), [("--res", "--resume"), ("ben", "bench"), ("decode --ima", "--image")]
)
def test_shell_completion(monkeypatch, words, expected):
    monkeypatch.setenv("_DETECT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"detect {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert cli()[1].split() == [expected]


def test_a_photo_imports_nothing_that_it_does_not_need():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *DETECT[1:], ASTRONAUT, *SMALL],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyopencl" in imported
    assert not imported & {
        "av",
        "onnx",
        "pooch",
        "distributed",
        "pygame",
        "pillow_heif",
        "pydantic",
        "rich.progress",
    }


@pytest.fixture
def collection(tmp_path):
    portrait = np.asarray(Image.open(ASTRONAUT).resize((128, 128)))
    for number in range(40):
        photo(tmp_path / f"in/{number:02}.jpg", np.roll(portrait, number, 1))
    video(tmp_path / "in/20.mp4", [n / 25 for n in range(120)], pixels=portrait)
    return ["in", "--save", "coco,csv,yolo,crops", "--json", "--batch", "1", *SMALL]


def test_a_run_broken_in_every_way_resumes_to_the_same_files(tmp_path, collection):
    _, expected, _ = cli(*collection, "-o", "whole")
    for lines, blow in ((3, signal.SIGKILL), (10, None), (23, signal.SIGINT), (30, signal.SIGKILL)):
        # A small pipe holds the run back, however fast the device.
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0, "pipesize": 4096}
        with subprocess.Popen([*DETECT, *collection, "--resume"], **pipes) as run:
            for _ in range(lines):
                json.loads(run.stdout.readline())
            run.send_signal(blow) if blow else run.stdout.close()
            assert b"Traceback" not in run.communicate()[1]
        if blow == signal.SIGINT:
            assert run.returncode == 130
            assert played("detections/20.mp4.partial.mp4")
    assert cli(*collection, "--resume")[:2] == (0, expected)
    assert files(tmp_path / "detections") == files(tmp_path / "whole")


def test_several_processes_write_the_same_files(tmp_path, collection):
    assert cli(*collection, "--processes", "2")[:2] == cli(*collection, "-o", "whole")[:2]
    assert files(tmp_path / "detections") == files(tmp_path / "whole")


def test_a_cluster_that_loses_a_worker_writes_the_same_files(tmp_path, collection):
    from distributed import LocalCluster

    _, expected, _ = cli(*collection, "-o", "whole")
    quiet = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **quiet) as cluster:
        words = [*DETECT, *collection, "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as run:
            first = run.stdout.readline()
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            assert first + run.stdout.read() == expected
        assert run.returncode == 0
    assert files(tmp_path / "detections") == files(tmp_path / "whole")


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb")
def test_show_opens_a_window_with_the_boxes_and_waits_for_a_key(monkeypatch):
    import pygame
    from PIL import ImageGrab

    from detect.outputs.window import Window

    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "800x800x24"], stdout=subprocess.PIPE
    ) as server:
        try:
            display, seen, poll = f":{int(server.stdout.readline())}", [], Window._poll

            def look_then_press_a_key(window):
                time.sleep(0.05)
                seen.append(np.asarray(ImageGrab.grab(xdisplay=display)))
                if len(seen) == 4:
                    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_SPACE))
                return poll(window)

            monkeypatch.setenv("DISPLAY", display)
            monkeypatch.setenv("SDL_VIDEODRIVER", "x11")
            monkeypatch.setattr(Window, "_poll", look_then_press_a_key)
            assert cli(ASTRONAUT, "--show", "--no-save", *SMALL)[0] == 0
        finally:
            server.terminate()
    result = next(detect.stream(detect.Detector(imgsz=int(SMALL[1])), ASTRONAUT))
    detect.draw(result.pixels, result.detections)
    assert len(seen) == 4
    assert seen[-1].sum(axis=(0, 1)).tolist() == result.pixels.sum(axis=(0, 1))[::-1].tolist()
