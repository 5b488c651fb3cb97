"""Finding OpenCL devices, choosing one, and saying what is missing when there is none."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from detect.errors import DeviceError
from detect.runtime import pocl

if TYPE_CHECKING:
    import pyopencl as cl

DEVICE_VARIABLE = "DETECT_DEVICE"
_VENDORS = Path("/etc/OpenCL/vendors")
_LIBRARY_FOLDERS = tuple(
    map(
        Path,
        ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/local/nvidia/lib64"),
    )
)
_INSTALL_ADVICE = {
    "linux": "Install your GPU's OpenCL driver (nvidia-opencl-icd, intel-opencl-icd or mesa-opencl-icd on "
    "Debian and Ubuntu), or PoCL for the CPU (pocl-opencl-icd there, pocl on Fedora and Arch).",
    "win32": "Install your GPU maker's driver, or Intel's CPU Runtime for OpenCL.",
    "darwin": "macOS includes OpenCL, but a virtual machine may have no device: try 'brew install pocl'.",
}


@dataclass(frozen=True)
class DeviceInfo:
    index: int
    name: str
    platform: str
    kind: Literal["gpu", "cpu", "other"]
    version: str
    """The driver's."""
    compute_units: int
    memory: int
    """Bytes."""
    default: bool
    handle: "cl.Device" = field(repr=False, compare=False)


def list_devices() -> list[DeviceInfo]:
    """Every usable device. The default is a GPU if there is one, and a system driver before pip's PoCL."""
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"pyopencl does not load ({error}). Reinstall it with 'pip install --force-reinstall pyopencl'. "
            + _install_advice()
        ) from None

    handles: list[cl.Device] = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                handles += [one for one in platform.get_devices() if one.available and one.compiler_available]

    def kind(device: cl.Device) -> Literal["gpu", "cpu", "other"]:
        return (
            "gpu"
            if device.type & cl.device_type.GPU
            else "cpu"
            if device.type & cl.device_type.CPU
            else "other"
        )

    def merit(device: cl.Device) -> tuple[bool, bool, bool, int]:
        is_gpu = kind(device) == "gpu"
        is_card = is_gpu and not device.host_unified_memory
        return is_gpu, is_card, not pocl.is_bundled(device), device.max_compute_units

    best = max(handles, key=merit, default=None)
    return [
        DeviceInfo(
            index,
            device.name.strip(),
            device.platform.name,
            kind(device),
            device.driver_version,
            device.max_compute_units,
            device.global_mem_size,
            device is best,
            device,
        )
        for index, device in enumerate(handles)
    ]


def choose_device(wanted: str | int | None = None) -> DeviceInfo:
    """The device with this number, kind (gpu, cpu), or text in its name, platform or driver version."""
    devices = list_devices()
    if not devices:
        raise DeviceError(" ".join(["No OpenCL device was found.", *(setup_hints() or [_install_advice()])]))
    text = str(os.environ.get(DEVICE_VARIABLE, "") if wanted is None else wanted).lower()
    if text.isdecimal():
        matches = [device for device in devices if device.index == int(text)]
    elif text in ("gpu", "cpu"):
        matches = [device for device in devices if device.kind == text]
    else:
        matches = [d for d in devices if text in f"{d.name} {d.platform} {d.version}".lower()]
    if not matches:
        present = ", ".join(f"{device.index}: {device.name} ({device.kind})" for device in devices)
        raise DeviceError(
            " ".join([f"No OpenCL device matches '{text}'. There are: {present}.", *setup_hints()])
        )
    return max(matches, key=lambda device: (device.default, not pocl.is_bundled(device.handle)))


def setup_hints() -> list[str]:
    """Fixes for drivers that are installed, but hidden from OpenCL."""
    hints = []
    registered = " ".join(
        file.read_text(errors="replace") for file in _VENDORS.glob("*.icd") if file.is_file()
    )
    registered += os.environ.get("OCL_ICD_FILENAMES", "")
    library = "libnvidia-opencl.so.1"
    if "nvidia" not in registered and any((folder / library).exists() for folder in _LIBRARY_FOLDERS):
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


def _install_advice() -> str:
    return _INSTALL_ADVICE.get(sys.platform, "Install an OpenCL driver for this system.")
