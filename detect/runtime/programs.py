"""The text of OpenCL programs.

On PoCL most kernels share one program, since each program costs time at every start and a kernel is compiled
only when it is first launched. Other drivers compile a whole program at once, so there each file is its own.
"""

import re
from functools import cache
from importlib.resources import files

from detect.compiler import structs

_KERNELS = files("detect.kernels")
_FOLDERS = ("boxes", "conv", "nn")
_BUILT_APART = {"conv/gpu.cl", "conv/nvidia.cl", "boxes/roi_align.cl", "boxes/roi_pool.cl"}
"""These take defines of their own."""
_KERNEL = re.compile(r"^kernel void (\w+)", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.+?)".*$', re.MULTILINE)


@cache
def kernel_files() -> dict[str, str]:
    """The file of each kernel that needs no defines of its own."""
    return {kernel: name for name in _shared_files() for kernel in _KERNEL.findall(read_kernel_file(name))}


def program_source(file: str | None) -> str:
    """One file's program, or the shared one. Includes are pasted in once each: drivers' caches miss them."""
    included: set[str] = set()

    def paste(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _INCLUDE.sub(lambda match: paste(match[1]), read_kernel_file(name))

    return "\n".join(map(paste, [file] if file else _shared_files()))


@cache
def read_kernel_file(name: str) -> str:
    return structs.header() if name == "structs.h" else _KERNELS.joinpath(name).read_text(encoding="utf-8")


def _shared_files() -> list[str]:
    names = {f"{folder}/{entry.name}" for folder in _FOLDERS for entry in (_KERNELS / folder).iterdir()}
    return sorted(name for name in names - _BUILT_APART if name.endswith(".cl"))
