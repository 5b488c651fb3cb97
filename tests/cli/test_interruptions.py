"""Runs that are fed slowly, stopped or killed, as real processes."""

import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detect import DetectError, Job
from detect.pipeline import cluster
from tests.commands import SMALL, cli
from tests.media.servers import Server, mjpeg, refuse
from tests.samples import ASTRONAUT, played, video

DETECT = [sys.executable, "-m", "detect"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
PORTRAIT = np.asarray(Image.open(ASTRONAUT).resize((128, 128)))
OUT = Path("detections")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def rows():
    return list(csv.DictReader((OUT / "detections.csv").read_text().splitlines()))


def test_each_path_on_stdin_is_answered_as_it_arrives():
    with subprocess.Popen(
        [*DETECT, "-", "--json", "--save", "csv", *SMALL], stdin=subprocess.PIPE, **PIPES
    ) as run:
        for path, key in ((ASTRONAUT, "detections"), ("nope.jpg", "error"), (ASTRONAUT, "detections")):
            print(path, file=run.stdin, flush=True)
            assert json.loads(run.stdout.readline())[key]
        assert (OUT / "astronaut.jpg").exists()
        run.communicate()
    assert run.returncode == 1 and len(rows()) == 1


def test_a_photo_on_stdin_gets_one_message():
    done = subprocess.run([*DETECT, "-"], input=ASTRONAUT.read_bytes(), capture_output=True)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGHUP])
def test_a_recording_and_its_rows_outlive_the_run(blow):
    with Server(mjpeg(pixels=PORTRAIT)) as server:
        words = [server.url(), "-o", OUT, "--save", "csv", "--json", *SMALL]
        with subprocess.Popen([*DETECT, *words], **PIPES) as run:
            seen = [json.loads(run.stdout.readline())["time"]]
            while seen[-1] < seen[0] + 3:
                seen.append(json.loads(run.stdout.readline())["time"])
            run.send_signal(blow)
            run.communicate()
    (recording,) = OUT.glob("*.mp4")
    times = [moment for moment, _ in played(recording)]
    assert times[-1] - times[0] > 1 and float(rows()[-1]["time"]) > seen[0] + 1
    before = rows()
    with Server(refuse) as server:
        assert cli(server.url(), *words[1:])[0] == 1
    assert rows()[: len(before)] == before and len(played(recording)) == len(times)


def test_a_workers_frames_come_as_they_are_done_and_outlive_ctrl_c():
    video("v.mp4", [n / 25 for n in range(2000)], pixels=PORTRAIT)
    with subprocess.Popen(
        [*DETECT, "v.mp4", "--processes", "2", "--json", "--save", "csv", *SMALL], **PIPES
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 130
    assert 0 < len(rows()) == len(played(OUT / "v.mp4.partial.mp4")) < 2000


@pytest.mark.parametrize(
    ("lost", "message"), [("workers", "no workers left"), ("scheduler", "scheduler is gone")]
)
def test_a_cluster_that_falls_apart_says_so(monkeypatch, lost, message):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    video("v.mp4", [n / 25 for n in range(2000)], pixels=PORTRAIT)
    quiet = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **quiet) as local:
        backend = cluster.Cluster(local.scheduler_address, imgsz=int(SMALL[1]))
        results = Job("v.mp4", annotate=False).run(backend)
        next(results)
        local.scale(0) if lost == "workers" else local.close()
        time.sleep(0.2)
        with pytest.raises(DetectError, match=message):
            list(results)
        backend.close()
