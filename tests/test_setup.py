"""Machines on which OpenCL is missing, hidden or awkward."""

import multiprocessing
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from detect import Detector, cores
from detect.errors import DeviceError
from detect.runtime import discovery as devices
from detect.timing import Timing

REORG = "import numpy as np; from detect import ops; print(ops.reorg(np.ones((1, 4, 2, 2)), 2).sum())"


def failing(*_):
    raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")


def test_no_platform(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", failing)
    with pytest.raises(DeviceError, match=r"No OpenCL device.*(Install|macOS|icd|RUSTICL)"):
        devices.choose_device()


def test_pyopencl_that_does_not_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(DeviceError, match="pip install --force-reinstall pyopencl"):
        devices.choose_device()


@pytest.mark.parametrize("get_devices", [list, failing])
def test_a_platform_with_no_devices_is_passed_over(monkeypatch, get_devices):
    expected, platforms = devices.choose_device(), cl.get_platforms()
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=get_devices), *platforms])
    assert devices.choose_device() == expected


def test_choosing_a_device():
    for device in devices.list_devices():
        assert devices.choose_device(device.index) == devices.choose_device(str(device.index)) == device
        assert devices.choose_device(device.name.upper()).name.startswith(device.name)
    with pytest.raises(DeviceError, match=r"matches 'abacus'\. There are: 0: "):
        devices.choose_device("abacus")


def test_hints_for_hidden_drivers(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_VENDORS", tmp_path)
    monkeypatch.setattr(devices, "_LIBRARY_FOLDERS", [tmp_path])
    for variable in ("RUSTICL_ENABLE", "OCL_ICD_FILENAMES"):
        monkeypatch.delenv(variable, raising=False)
    assert devices.setup_hints() == []
    (tmp_path / "libnvidia-opencl.so.1").touch()
    (tmp_path / "rusticl.icd").write_text("libRusticlOpenCL.so.1")
    nvidia, mesa = devices.setup_hints()
    assert "echo libnvidia-opencl.so.1 >" in nvidia
    assert "RUSTICL_ENABLE" in mesa
    (tmp_path / "nvidia.icd").write_text("libnvidia-opencl.so.1")
    monkeypatch.setenv("RUSTICL_ENABLE", "radeonsi")
    assert devices.setup_hints() == []


def pretend_drivers(monkeypatch, *drivers):
    """Each is a platform's name, its OpenCL and driver versions, and its devices' type and names."""
    platforms = []
    for number, (platform_name, opencl, version, kind, *names) in enumerate(drivers):
        platform = SimpleNamespace(name=platform_name, number=number)
        common = {
            "platform": platform,
            "version": f"OpenCL {opencl} x",
            "driver_version": version,
            "type": kind,
        }
        common |= {"available": 1, "compiler_available": 1, "host_unified_memory": 0, "global_mem_size": 1}
        made = [SimpleNamespace(name=name, max_compute_units=8 - n, **common) for n, name in enumerate(names)]
        platforms.append(SimpleNamespace(get_devices=made.copy))
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    monkeypatch.delenv("DETECT_DEVICE", raising=False)


CPU, GPU = cl.device_type.CPU, cl.device_type.GPU


def test_clover_is_passed_over(monkeypatch, caplog):
    pretend_drivers(
        monkeypatch, ("Clover", "1.1", "22.3", GPU, "Radeon"), (devices.POCL, "3.0", "7.2", CPU, "cpu")
    )
    assert devices.choose_device().name == "cpu"
    assert "Radeon is passed over" in caplog.text and "RUSTICL_ENABLE" in caplog.text
    with pytest.raises(DeviceError, match="Rusticl"):
        devices.choose_device("gpu")


def test_a_device_is_listed_once(monkeypatch):
    pretend_drivers(
        monkeypatch,
        ("rusticl", "3.0", "22.3", CPU, "llvmpipe"),
        (devices.POCL, "3.0", "3.1+debian", CPU, "pthread-generic"),
        (devices.POCL, "3.0", "7.2", CPU, "cpu-znver5"),
        *[("NVIDIA CUDA", "3.0", "580.1", GPU, "H100", "H100")] * 2,
    )
    assert [device.name for device in devices.list_devices()] == ["llvmpipe", "cpu-znver5", "H100", "H100"]
    assert devices.choose_device("cpu").name == "cpu-znver5"
    assert devices.choose_device("debian").name == "pthread-generic"


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, 2),
        (
            "4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_cpu_quota(monkeypatch, tmp_path, group, files, expected):
    for name, text in {"own": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert cores.core_count.__wrapped__() == expected


def test_the_driver_keeps_to_the_quota():
    script = "from detect import cores; cores._quotas = lambda: [1]; from detect.runtime import discovery"
    script += "; print(discovery.choose_device('cpu').compute_units)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_detector_in_a_forked_child():
    detector, photo = Detector(imgsz=64), np.zeros((8, 8, 3), np.uint8)
    detector(photo)

    def child():
        for use in (Detector, lambda: detector(photo)):
            with pytest.raises(DeviceError, match="spawn"):
                use()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def reorg_in_a_new_process(**variables):
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name} | variables
    return subprocess.Popen([sys.executable, "-c", REORG], env=environment, stdout=subprocess.PIPE, text=True)


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    assert reorg_in_a_new_process(HOME=str(tmp_path / "file")).communicate()[0] == "16.0\n"


def test_four_first_runs_at_once(tmp_path):
    runs = [reorg_in_a_new_process(XDG_CACHE_HOME=str(tmp_path)) for _ in range(4)]
    assert [run.communicate()[0] for run in runs] == ["16.0\n"] * 4


@pytest.mark.parametrize(("rate", "credible"), [(0.95, True), (0.3, True), (1 / 42, False), (42, False)])
def test_an_event_clock_at_the_wrong_rate(rate, credible):
    assert Timing(event_span=rate, wall_span=1).events_are_credible == credible
