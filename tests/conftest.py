import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent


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
