"""bench, decode and devices."""

import csv
import json
import re

import numpy as np
import pytest
from PIL import Image

from detect.cli.timing import shortened
from detect.runtime.discovery import choose_device
from detect.timing import Timing
from tests.commands import SMALL, cli, records
from tests.samples import photo, scene

NETWORK = """
[net]
width=32
height=32
channels=3
[convolutional]
filters=7
size=8
stride=8
activation=linear
[region]
anchors=1,2
classes=2
num=1
softmax=1
"""


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.cfg").write_text(NETWORK)


def test_devices():
    (devices,) = records(cli("devices", "--json")[1])
    assert sum(device["default"] for device in devices) == 1
    assert "Kind" in cli("devices")[1]


def test_bench_seeds_a_network_that_has_no_weights():
    status, out, _ = cli("bench", "net.cfg", "--seconds", "0", "--batch", "2")
    assert status == 0
    assert "batch 2, float32, seeded weights" in out and "region" in out and "Wall clock" in out


@pytest.mark.parametrize("credible", [True, False])
def test_bench_json(monkeypatch, credible):
    monkeypatch.setattr(Timing, "events_are_credible", credible)
    (report,) = records(cli("bench", "builtin-ssd", *SMALL, "--seconds", "0", "--json")[1])
    assert {op["op"] for op in report["ops"] if op.get("once")} >= {"prior_box"}
    assert {"conv", "nms"} < {op["op"] for op in report["ops"]}
    total = sum(op["ms"] for op in report["ops"] if not op.get("once"))
    assert total > 0 if credible else total == pytest.approx(report["wall_ms"], rel=0.01)


@pytest.mark.parametrize("name", ["maps.npy", "maps.npz"])
def test_decode_draws_the_box_that_the_map_holds(tmp_path, name):
    maps = np.zeros((1, 7, 4, 4), np.float32)
    maps[0, 4] = -20
    maps[0, 4:, 2, 1] = 20, 0, 20
    np.save(name, maps) if name.endswith("y") else np.savez(name, conv_0=maps)
    photo(tmp_path / "x.png", scene(128, 96))
    status, out, _ = cli("decode", name, "-m", "net.cfg", "--image", "x.png", "--json")
    assert status == 0
    assert records(out)[0]["detections"] == [
        {"label": "1", "class_id": 1, "confidence": 1, "xyxy": [32, 36, 64, 84]}
    ]
    assert (np.asarray(Image.open("detections/x.png"))[50, 32] != scene()[50, 32]).any()
    assert records(cli("decode", name, "-m", "net.cfg", "--json")[1])[0]["detections"][0]["xyxy"] == [
        8,
        12,
        16,
        28,
    ]


def test_decode_says_what_it_expected():
    np.save("small.npy", np.zeros((1, 7, 3, 3)))
    np.save("objects.npy", np.array([{}]))
    for name, cause in (
        ("small.npy", "1×7×4×4"),
        ("objects.npy", "numbers"),
        ("net.cfg", ".npz"),
        ("no.npy", "No such"),
    ):
        status, _, err = cli("decode", name, "-m", "net.cfg")
        assert status == 2 and cause in err


def test_bench_times_a_darknet_backbone(tmp_path):
    (tmp_path / "net.cfg").write_text(NETWORK.partition("[region]")[0])
    status, out, _ = cli("bench", "net.cfg", "--seconds", "0")
    assert status == 0 and "without decoding or NMS" in out


def test_bench_sets_models_and_precisions_side_by_side():
    status, out, _ = cli("bench", "net.cfg", "builtin-ssd", *SMALL, "--seconds", "0")
    assert (
        status == 0
        and re.search(r"1: net +2: builtin-ssd", out)
        and re.search(r"speed +1\.00× +0\.\d\d×", out)
    )
    assert len(records(cli("bench", "net.cfg", "--compare-half", "--seconds", "0", "--json")[1])) == 2


def test_bench_takes_a_device_by_its_drivers_version():
    version = choose_device().handle.driver_version
    assert (
        len(records(cli("bench", "net.cfg", *["--device", version] * 2, "--seconds", "0", "--json")[1])) == 2
    )


def test_the_table_has_totals_by_kind_and_the_slowest_ops_first():
    kinds, ops = cli("bench", *SMALL, "--seconds", "0", "--top", "5")[1].split("\n\n")
    shares = [[float(share) for share in re.findall(r"([\d.]+)%", text)] for text in (kinds, ops)]
    assert sum(shares[0]) == pytest.approx(100, abs=1) and "█" in kinds
    *slowest, rest = shares[1]
    assert len(slowest) == 5 and slowest == sorted(slowest, reverse=True)
    assert sum(slowest) + rest == pytest.approx(100, abs=1)


def test_long_names_lose_what_they_share():
    names = [
        f"/model/backbone/layers.{stage}/block/{conv}/Conv" for stage in (1, 2) for conv in ("cv1", "cv2")
    ]
    assert shortened(names, 16) == [f"…layers.{stage}…{conv}…" for stage in (1, 2) for conv in ("cv1", "cv2")]


def test_a_trace_and_a_csv_of_a_run(tmp_path):
    photo(tmp_path / "x.png")
    assert cli("x.png", *SMALL, "--save", "timing", "--trace", "trace.json")[0] == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    with (tmp_path / "detections/timing.csv").open(encoding="utf-8-sig") as file:
        ops = {row["name"] for row in csv.DictReader(file)}
    assert len(ops) > 30 and ops <= {span["name"] for span in spans}
    assert {"read", "write"} <= {span["name"] for span in spans}
    assert len({(span["pid"], span["tid"]) for span in spans}) > 2
