"""The benchmark's own logic. No test here depends on how long anything takes."""

import os
import sys
from functools import partial

import numpy as np
import pytest

from bench import report
from bench.checks import arrays_differ, boxes_differ
from bench.harness import OURS, ROOT, Contender, Harness, Result, Row, Trial
from bench.inputs import BUILT_IN, Inputs
from bench.models import Case, Task
from bench.peers.runtimes import ONNX_RUNTIME
from bench.work import refuse

BOXES = np.array([[10, 10, 110, 210, 0.9, 3], [50, 60, 90, 100, 0.3, 1]])


@pytest.mark.parametrize("column, change", [(0, 40), (4, -0.2), (5, 1)])
def test_a_moved_rescored_or_relabelled_box_differs(column, change):
    other = BOXES.copy()
    assert boxes_differ([BOXES], [other]) is None
    other[0, column] += change
    assert boxes_differ([BOXES], [other])


def test_finding_nothing_is_not_agreement():
    assert boxes_differ([BOXES[:0]], [BOXES[:0]])
    assert boxes_differ([BOXES], [BOXES[:0]])


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark runs on Linux")
def test_only_peers_that_agree_are_timed():
    def giving(name, values):
        return Contender(name, partial(partial, np.array, values))

    contenders = [
        giving(OURS, [1, 2]),
        giving("right", [1, 2]),
        giving("wrong", [1, 3]),
        Contender("unable", partial(refuse, "no such layer")),
        Contender("crashing", partial(os._exit, 7)),
    ]
    result = Harness(rounds=1, turn_seconds=0).measure(
        Row("", "", lambda _: Trial(contenders, arrays_differ))
    )
    assert result.ms.keys() == {OURS, "right"}
    assert result.problems == {
        "wrong": "its results differ: 50.0% of the values match",
        "unable": "NotImplementedError: no such layer",
        "crashing": "its process ended with status 7",
    }


@pytest.mark.parametrize("model", BUILT_IN)
def test_an_exported_model_finds_our_boxes(model, tmp_path):
    pytest.importorskip("onnxruntime")
    task = Task(Case(model), Inputs([], ROOT / "examples/astronaut.jpg", sys.executable, ""), tmp_path)
    ours, theirs = (one.setup()() for one in task.trial([task.peer(ONNX_RUNTIME)]).contenders)
    assert boxes_differ(ours, theirs) is None


def test_the_page_shows_a_loss_as_a_loss(tmp_path):
    row = Row("Models", "tiny", Trial, target=1.5, against={"slow": 2})
    entry = report.record(row, Result({OURS: 10.0, "slow": 30.0, "quick": 8.0}, flops=10**9))
    page = tmp_path / "speed.md"
    page.write_text("before\n<!-- cpu -->\nold\n<!-- /cpu -->\nafter\n")
    limits = {"gflops": 200, "gbytes": 10}
    report.write_page(
        {"kind": "cpu", "machine": "A CPU", "limits": limits, "versions": {}, "rows": [entry]}, page
    )
    text = page.read_text()
    assert "| tiny | 10.0 | 30.0 | **8.00** | 0.80× | 1.5× missed, 2× slow met | 50% |" in text
    assert text.startswith("before\n<!-- cpu -->\nA CPU.")
    assert text.endswith("detect is slower at: tiny.\n<!-- /cpu -->\nafter\n")
