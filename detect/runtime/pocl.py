"""What PoCL, the OpenCL driver for CPUs, needs from us to start, compile and run at speed."""

import atexit
import ctypes
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from detect.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

PLATFORM = "Portable Computing Language"

# LLVM's name for a CPU that has the instructions, by the flag that tells of them; best first.
_CPU_NAMES = {"avx512vl": b"skylake-avx512", "avx2": b"haswell", "avx": b"sandybridge", "sse2": b"x86-64"}
_DEVICE_STRUCT_BYTES = 1024


def configure() -> None:
    """Set the variables that PoCL and pyopencl read when they load. The user's own settings win."""
    if sys.platform != "linux":
        return
    cores = os.sched_getaffinity(0)
    if len(cores) != os.cpu_count():  # PoCL would start a worker for every core of the machine
        os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", str(len(cores)))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    existing = next(folder for folder in (cache, *cache.parents) if os.access(folder, os.F_OK))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        # With no folder to compile in, PoCL lists no devices.
        scratch = tempfile.mkdtemp(prefix="detect-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        os.environ.setdefault("POCL_CACHE_DIR", scratch)
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def is_bundled(device: "cl.Device") -> bool:
    """Whether this is the PoCL that pip installed with us, not one of the system's."""
    return "PoCL 7.2" in device.platform.version


def prepare(device: "cl.Device") -> None:
    """Make a PoCL device ready to compile, or say what it lacks."""
    if device.version.endswith("-linux-gnu-generic") and "x86_64" in device.version:
        _name_the_cpu(device)


def _require_linker() -> None:
    # PoCL links each kernel with the system's tools, and aborts the process when they are missing.
    folders = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/lib64")
    if not shutil.which("ld") or not any(Path(folder, "crti.o").exists() for folder in folders):
        raise DeviceError(
            "Running on the CPU needs a linker and the C development files. Install them with "
            "'sudo apt install gcc libc6-dev' (Debian, Ubuntu) or 'sudo dnf install gcc' (Fedora)."
        )


def _name_the_cpu(device: "cl.Device") -> None:
    """Replace the name "generic", which PoCL gives to a CPU newer than its LLVM and then cannot compile for.

    It has no setting for this (github.com/pocl/pocl/issues/1049), so we change the pointer that follows the
    target triple in its device record. Reading through /proc makes a wrong guess an error, not a crash.
    """
    flags = Path("/proc/cpuinfo").read_text().split()
    name = next(name for flag, name in _CPU_NAMES.items() if flag in flags)
    fields = (ctypes.c_size_t * (_DEVICE_STRUCT_BYTES // 8)).from_address(device.int_ptr)
    with Path("/proc/self/mem").open("rb", buffering=0) as memory:

        def points_to(index: int, text: bytes) -> bool:
            try:
                return os.pread(memory.fileno(), len(text), fields[index]) == text
            except (OSError, OverflowError):
                return False

        for index in range(1, len(fields)):
            if points_to(index, b"generic\0") and points_to(index - 1, b"x86_64-"):
                strdup = ctypes.CDLL(None).strdup
                strdup.restype = ctypes.c_size_t
                fields[index] = strdup(name)
                return
