"""Other devices, and runs that go wrong."""

from dataclasses import replace

import numpy as np
import pytest

from detect.compiler.convolution import nvidia
from detect.errors import DeviceError, DeviceMemoryError, ModelError
from detect.graph.elementwise import RELU, Activate, Activation, Binary
from detect.graph.graph import Graph
from detect.graph.movement import Concat
from detect.graph.nms import BOXES, Nms, add_outputs
from detect.graph.spatial import Reorg
from detect.graph.yolo import Region, add_region_head
from detect.runtime import launcher
from detect.runtime.executor import Executor
from tests.agreement import assert_close
from tests.engine import check_graph, check_op, noise, one_op, standing_in
from tests.engine.test_conv import DARKNET_POOL, HALF_TOLERANCE, LEAKY, conv


def small_yolo():
    graph = Graph({"x": (2, 3, 12, 20)})
    graph.add("a", conv(3, 12, 3, activation=LEAKY, pool=DARKNET_POOL), "x")
    graph.add("b", conv(12, 36, 3, activation=Activation("mish")), "a")
    graph.add("c", conv(36, 36, 3, groups=36, stride=(2, 2)), "b")
    graph.add("d", Reorg(2), "a")
    graph.add("e", Concat(1), "d", "c")
    graph.add("f", conv(84, 16, 1), "e")
    graph.add("g", Region(((1.0, 1.0), (2.0, 1.0))), "f")
    add_region_head(graph, "y", "g", Nms(0.3, 0.2, box_format="cxcywh"))
    add_outputs(graph, "y", raw="g")
    return graph, {"x": noise(2, 3, 12, 20)}


@pytest.mark.parametrize("items", [1, 64, 256])
def test_a_gpu_with_small_work_groups(devices, items):
    check_graph(standing_in(devices["gpu"], max_group=items, local_memory=32 << 10), *small_yolo())


@pytest.mark.parametrize(("width", "cores"), [(4, 1), (8, 5), (16, 64)])
def test_other_cpus(devices, width, cores):
    if "cpu" not in devices:
        pytest.skip("a GPU does not run the CPU kernels")
    check_graph(standing_in(devices["cpu"], width=width, compute_units=cores), *small_yolo())


def test_a_driver_that_grants_a_kernel_less_than_the_devices_largest_group(devices, monkeypatch):
    device = standing_in(devices["gpu"])
    monkeypatch.setattr(device, "group_limit", lambda kernel: 16 if "conv" in kernel.function_name else 32)
    (bound,) = check_graph(device, *small_yolo()).plans.values()
    for launch in (launch for step in bound.plan.steps for launch in step.launches):
        assert np.prod(launch.grid.group) <= (16 if "conv" in launch.kernel else 32)


def test_tensor_cores_that_fail_their_check_are_reported_once(devices, monkeypatch, caplog):
    def broken(layer):
        raise DeviceError("no such instruction")

    device = standing_in(devices["gpu"])
    monkeypatch.setattr(launcher, "enqueue_without_event", lambda queue: None)
    monkeypatch.setattr(device, "traits", replace(device.traits, nvidia_capability=(9, 0)))
    monkeypatch.setattr(nvidia, "tensor_cores", broken)
    for _ in range(2):
        check_op(device, conv(8, 8, 1), noise(1, 8, 2, 2), half=True, tolerance=HALF_TOLERANCE)
    assert ["tensor cores" in message for message in caplog.messages] == [True]


def test_results_repeat_exactly(device):
    graph, arrays = small_yolo()
    executor = Executor(graph, device)
    np.testing.assert_array_equal(executor.run(arrays)[BOXES], executor.run(arrays)[BOXES])


def test_an_interrupted_run_does_not_spoil_the_next(device, monkeypatch):
    graph, arrays = small_yolo()
    executor = Executor(graph, device)
    expected = executor.run(arrays)[BOXES]
    enqueue = launcher.Launcher.enqueue

    def interrupted(self, launches):
        enqueue(self, launches[:-1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(launcher.Launcher, "enqueue", interrupted)
        executor.run({"x": -arrays["x"]})
    np.testing.assert_array_equal(executor.run(arrays)[BOXES], expected)


@pytest.mark.parametrize("limit", ["memory", "max_buffer"])
def test_what_cannot_fit_is_refused_before_allocation(device, monkeypatch, limit):
    small = standing_in(device, **{limit: 100_000})
    monkeypatch.setattr(small, "allocate", None)
    with pytest.raises(DeviceMemoryError, match="smaller --batch"):
        Executor(one_op(conv(64, 64, 3), noise(1, 64, 2, 2))[0], small)
    graph, arrays = one_op(conv(4, 64, 1), noise(1, 4, 40, 40))
    with pytest.raises(DeviceMemoryError, match="smaller --batch"):
        Executor(graph, small).run(arrays)


@pytest.mark.parametrize("middle", [conv(8, 8, 1), conv(8, 5, 1), conv(8, 8, 1, groups=8), Binary("mul")])
def test_values_too_large_for_float16_are_an_error(devices, middle):
    """Even where a later activation would hide the infinity."""
    graph = Graph({"x": (1, 8, 2, 3)}, ("y",))
    if isinstance(middle, Binary):
        graph.add("large", middle, "x", "x")
    else:
        graph.add("large", replace(middle, weights=500 * middle.weights), "x")
    graph.add("hidden", conv(graph.shapes["large"][1], 8, 1), "large")
    graph.add("y", Activate(replace(RELU, high=6.0)), "hidden")
    executor = Executor(graph, devices["gpu"], half=True)
    x = noise(1, 8, 2, 3)
    with pytest.raises(ModelError, match="without --half"):
        executor.run({"x": 1000 * x})
    assert_close(
        executor.run({"x": x / 100})["y"], Executor(graph, devices["gpu"]).run({"x": x / 100})["y"], 2e-3
    )


def test_weights_too_large_for_float16_are_an_error(devices):
    graph, arrays = one_op(conv(8, 8, 1, scale=np.full(8, 1e6, np.float32)), noise(1, 8, 2, 2) / 1e4)
    with pytest.raises(ModelError, match="without --half"):
        Executor(graph, devices["gpu"], half=True).run(arrays)
