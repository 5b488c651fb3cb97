"""Finding OpenCL devices, choosing one, and saying what is missing when there is none."""

import atexit
import logging
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from detect.cores import core_count
from detect.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

type Kind = Literal["gpu", "cpu", "other"]

DEVICE_VARIABLE = "DETECT_DEVICE"
POCL = "Portable Computing Language"
_THREAD_VARIABLES = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "DPCPP_CPU_NUM_CUS")
_VENDORS = Path("/etc/OpenCL/vendors")
_LIBRARY_FOLDERS = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/local/nvidia/lib64",
)
_INSTALL_ADVICE = {
    "linux": "Install your GPU's OpenCL driver (nvidia-opencl-icd, intel-opencl-icd or mesa-opencl-icd on "
    "Debian and Ubuntu), or PoCL for the CPU (pocl-opencl-icd there, pocl on Fedora and Arch).",
    "win32": "Install your GPU maker's driver, or Intel's CPU Runtime for OpenCL.",
    "darwin": "macOS includes OpenCL, but a virtual machine may have no device. pip's pyopencl sees Apple's "
    "driver alone: for the CPU, install pyopencl and pocl from conda-forge.",
}.get(sys.platform, "Install an OpenCL driver for this system.")

_opened_in: int | None = None
"""The process that first used OpenCL."""


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    name: str
    platform: str
    kind: Kind
    version: str
    """The driver's."""
    compute_units: int
    memory: int
    """Bytes."""
    default: bool
    handle: "cl.Device" = field(repr=False, compare=False)


def configure_drivers() -> None:
    """Set the variables that drivers and pyopencl read when they load. The user's own settings win."""
    # Vectorising across work-items gains nothing with one to a group, and PoCL 7.2 can get it wrong.
    os.environ.setdefault("POCL_FORCE_PARALLEL_OUTER_LOOP", "0")
    if sys.platform != "linux":
        return
    # A CPU's driver would start a worker for every core of the machine.
    if core_count() != os.cpu_count() and not any(name in os.environ for name in _THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(core_count())))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    existing = next(folder for folder in (cache, *cache.parents) if os.access(folder, os.F_OK))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        # With no folder to compile in, PoCL lists no devices.
        scratch = tempfile.mkdtemp(prefix="detect-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        os.environ.setdefault("POCL_CACHE_DIR", scratch)
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")


def is_forked() -> bool:
    return _opened_in not in (None, os.getpid())


def refuse_if_forked() -> None:
    """A driver's threads do not survive a fork, and the child would wait for them for ever."""
    if is_forked():
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after using it. Start processes by spawn, "
            "as with multiprocessing.get_context('spawn'), and make a Detector in each."
        )


def list_devices() -> list[DeviceInfo]:
    """Every usable device, once. The default is a graphics card, else an integrated GPU, else the CPU."""
    return [device for device in _usable_devices() if device.index >= 0]


def choose_device(wanted: str | int | None = None) -> DeviceInfo:
    """The device with this number, kind (gpu, cpu), or text in its name, platform or driver version."""
    devices = _usable_devices()
    if not devices:
        raise DeviceError(" ".join(["No OpenCL device was found.", *(setup_hints() or [_INSTALL_ADVICE])]))
    text = str(os.environ.get(DEVICE_VARIABLE, "") if wanted is None else wanted).lower()
    if text.isdecimal():
        matches = [device for device in devices if device.index == int(text)]
    elif text in ("gpu", "cpu"):
        matches = [device for device in devices if device.kind == text]
    else:
        matches = [d for d in devices if text in f"{d.name} {d.platform} {d.version}".lower()]
    if not matches:
        present = ", ".join(f"{device.index}: {device.name} ({device.kind})" for device in list_devices())
        raise DeviceError(
            " ".join([f"No OpenCL device matches '{text}'. There are: {present}.", *setup_hints()])
        )
    chosen = max(matches, key=lambda device: (device.index >= 0, _merit(device.handle)))
    if not text and chosen.kind != "gpu":
        for hint in _outdated_driver_hints():
            _warn_once(hint)
    return chosen


def kind_of(device: "cl.Device") -> Kind:
    import pyopencl as cl

    if device.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if device.type & cl.device_type.CPU else "other"


def _all_devices() -> "list[cl.Device]":
    global _opened_in
    refuse_if_forked()
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"pyopencl does not load ({error}). Reinstall it with 'pip install --force-reinstall pyopencl'. "
            + _INSTALL_ADVICE
        ) from None
    _opened_in = os.getpid()
    handles: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                handles += [one for one in platform.get_devices() if one.available and one.compiler_available]
    return handles


def _usable_devices() -> list[DeviceInfo]:
    """Of two copies of a driver, such as Debian's PoCL and pip's, the older one's devices get the index -1."""
    handles = [device for device in _all_devices() if not _is_outdated(device)]

    def identity(device: "cl.Device") -> tuple[str, str]:
        return device.platform.name, "cpu" if kind_of(device) == "cpu" else device.name

    newest: dict[tuple[str, str], cl.Platform] = {}
    for device in sorted(handles, key=lambda device: _numbers_in(device.driver_version), reverse=True):
        newest.setdefault(identity(device), device.platform)
    listed = [device for device in handles if device.platform == newest[identity(device)]]
    best = max(listed, key=_merit, default=None)
    return [
        DeviceInfo(
            index=listed.index(device) if device in listed else -1,
            name=device.name.strip(),
            platform=device.platform.name,
            kind=kind_of(device),
            version=device.driver_version,
            compute_units=device.max_compute_units,
            memory=device.global_mem_size,
            default=device is best,
            handle=device,
        )
        for device in handles
    ]


def _merit(device: "cl.Device") -> tuple[bool, bool, bool, int]:
    is_gpu = kind_of(device) == "gpu"
    is_card = is_gpu and not device.host_unified_memory
    is_tuned_for = kind_of(device) == "cpu" and device.platform.name == POCL
    return is_gpu, is_card, is_tuned_for, device.max_compute_units


def _numbers_in(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _is_outdated(device: "cl.Device") -> bool:
    return _numbers_in(device.version)[:2] < [1, 2]


def _outdated_driver_hints() -> list[str]:
    return [
        f"{device.name.strip()} is passed over: its driver, {device.platform.name}, lacks OpenCL 1.2. "
        "Mesa's Rusticl has it, and shows the GPU when RUSTICL_ENABLE names its driver, such as radeonsi."
        for device in _all_devices()
        if _is_outdated(device)
    ]


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("detect").warning(message)


def setup_hints() -> list[str]:
    """Fixes for drivers that are installed, but hidden from OpenCL."""
    hints = _outdated_driver_hints()
    registered = " ".join(
        file.read_text(errors="replace") for file in _VENDORS.glob("*.icd") if file.is_file()
    )
    registered += os.environ.get("OCL_ICD_FILENAMES", "")
    library = "libnvidia-opencl.so.1"
    if "nvidia" not in registered and any(Path(folder, library).exists() for folder in _LIBRARY_FOLDERS):
        hints.append(
            "NVIDIA's OpenCL library is here, but no .icd file names it. As root, run: "
            f"mkdir -p {_VENDORS} && echo {library} > {_VENDORS}/nvidia.icd"
        )
    if "rusticl" in registered.lower() and not os.environ.get("RUSTICL_ENABLE"):
        hints.append(
            "Mesa's Rusticl hides most GPUs until RUSTICL_ENABLE names their driver: "
            "set it to radeonsi (AMD), iris (Intel), nouveau (NVIDIA) or panfrost (Mali)."
        )
    return hints
