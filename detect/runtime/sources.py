"""The text of OpenCL programs.

On PoCL most kernels share one program, since each program costs time at every start and a kernel is compiled
only when it is first launched. Other drivers compile a whole program at once, so there each file is its own.
A file that is built with defines of its own is never shared.
"""

import re
from functools import cache
from importlib.resources import files

_KERNELS = files("detect.kernels")
_BUILT_APART = {"conv_gpu.cl", "conv_nvidia.cl", "roi_align.cl", "roi_pool.cl"}
_KERNEL = re.compile(r"^kernel void (\w+)", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def _shared_files() -> list[str]:
    return sorted({entry.name for entry in _KERNELS.iterdir() if entry.name.endswith(".cl")} - _BUILT_APART)


@cache
def kernel_files() -> dict[str, str]:
    """The file of each kernel that needs no defines of its own."""
    texts = {name: (_KERNELS / name).read_text(encoding="utf-8") for name in _shared_files()}
    return {kernel: name for name, text in texts.items() for kernel in _KERNEL.findall(text)}


@cache
def program_source(file: str | None) -> str:
    """One file's program, or the shared one. Includes are pasted in once each: drivers' caches miss them."""
    included: set[str] = set()

    def paste(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        return _INCLUDE.sub(lambda match: paste(match[1]), (_KERNELS / name).read_text(encoding="utf-8"))

    return "\n".join(map(paste, [file] if file else _shared_files()))
