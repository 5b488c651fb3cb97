"""Machines on which OpenCL is missing, hidden or awkward."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

from detect.errors import DeviceError
from detect.runtime import discovery as devices
from detect.runtime import pocl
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


def test_no_linker(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DeviceError, match="libc6-dev"):
        pocl.prepare(SimpleNamespace(platform=SimpleNamespace(version="OpenCL 3.0 PoCL 3.0-rc2")))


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
