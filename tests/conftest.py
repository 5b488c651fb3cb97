import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

os.environ["DETECT_OFFLINE"] = "1"  # no test may reach the manifest's addresses

ROOT = Path(__file__).resolve().parent.parent

# Else PoCL compiles each GPU kernel again for every shape of work-group.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def outside(variable, what):
    """A path that CI supplies and a plain checkout lacks."""
    if variable not in os.environ:
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def shared_data():
    return outside("DETECT_TEST_DATA", "the folder of test photos and networks")


@pytest.fixture(scope="session")
def real_models():
    return outside("DETECT_TEST_MODELS", "the folder of trained test models")


@pytest.fixture(scope="session")
def opencv4():
    """Runs a script under a Python that has OpenCV 4, whose Darknet and Caffe importers are our oracle."""
    python = outside("DETECT_TEST_OPENCV4", "a Python that has OpenCV 4")
    return lambda script, *arguments: subprocess.run([python, script, *map(str, arguments)], check=True)


@pytest.fixture(scope="session")
def devices():
    """The device under test, by the style of kernel that it is to run.

    A CPU also runs the GPU kernels, so that they are tested everywhere. DETECT_DEVICE picks the device.
    """
    from detect.runtime.device import Device, open_device
    from detect.runtime.discovery import choose_device

    native = open_device(choose_device().handle)
    as_gpu = replace(native.traits, is_cpu=False, width=4, max_group=64, local_memory=32 << 10)
    as_cpu = replace(native.traits, is_cpu=True, width=16, compute_units=3)
    if native.name.startswith("Oclgrind"):
        return {"cpu": Device(native.context, native.handle, as_cpu), "gpu": native}
    if native.name.startswith("llvmpipe"):  # many shares keep each item under its limit on loops
        short_loops = replace(as_cpu, width=4, compute_units=256)
        return {"cpu": Device(native.context, native.handle, short_loops), "gpu": native}
    if native.traits.is_cpu:
        return {"cpu": native, "gpu": Device(native.context, native.handle, as_gpu)}
    return {"gpu": native}


@pytest.fixture(params=["cpu", "gpu"])
def device(request, devices):
    return devices.get(request.param) or pytest.skip("a GPU does not run the CPU kernels")
