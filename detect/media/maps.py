"""Reading feature maps that NumPy saved."""

from pathlib import Path

import numpy as np

from detect.arrays import Array
from detect.errors import InputError

MAX_MAP_BYTES = 4_000_000_000


def read_maps(path: Path) -> Array | dict[str, Array]:
    """A .npy, or a .npz by layer name. The name `arr_0`, alone, is NumPy's for an unnamed array."""
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_MAP_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_MAP_BYTES // 10**9} GB.")
            maps: dict[str, Array] = dict(loaded)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception:  # NumPy and zipfile raise many kinds, and advise loading pickles
        raise InputError(f"{path} is not a whole .npy or .npz file of numbers.") from None
    return maps["arr_0"] if list(maps) == ["arr_0"] else maps
