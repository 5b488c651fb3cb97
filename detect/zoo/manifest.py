"""The files that detect knows: where to get them, and how to tell them from others."""

import hashlib
import tomllib
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

QUICK_TO_HASH = 4 << 20


def package_folder(name: str) -> Path:
    return Path(import_module(f"detect.{name}").__path__[0])


def packaged(name: str) -> Path:
    """A file that is installed with detect, in either of its model folders."""
    among_configs = package_folder("configs") / name
    return among_configs if among_configs.exists() else package_folder("weights_manifest") / name


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """See the top of manifest.toml."""

    name: str
    licence: str
    urls: tuple[str, ...] = ()
    archive: str | None = None
    member: str = ""
    size: int | None = None
    checksum: str | None = None
    """The algorithm, a colon, and the digest in hexadecimal."""
    variants: tuple[str, ...] = ()
    checked: bool = False
    config: str | None = None
    correction: str | None = None
    fallback: str | None = None

    def matches(self, path: Path) -> bool:
        """Whether it is this file. A large one is hashed once, and trusted until it is touched."""
        status = path.stat()
        if self.size not in (None, status.st_size):
            return False
        if self.checksum is None or status.st_size <= QUICK_TO_HASH:
            return self.has_checksum(path)
        identity = (self.checksum, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        stamp = user_cache_path("detect") / "checked" / hashlib.sha256(repr(identity).encode()).hexdigest()
        with suppress(OSError):
            if stamp.exists():
                return True
        if not self.has_checksum(path):
            return False
        with suppress(OSError):  # without a cache, the next start hashes it again
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()
        return True

    def has_checksum(self, path: Path) -> bool:
        if self.checksum is None:
            return True
        algorithm = self.checksum.partition(":")[0]
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, algorithm).hexdigest()
        return f"{algorithm}:{digest}" in (self.checksum, *self.variants)


@cache
def entries() -> dict[str, Entry]:
    files = tomllib.loads(packaged("manifest.toml").read_text("utf-8"))["files"]
    return {name: msgspec.convert({"name": name, **fields}, Entry) for name, fields in files.items()}


def recognise(weights: Path) -> Entry | None:
    """The entry of exactly these weights, if it has anything to say about how they are read."""
    for entry in entries().values():
        if (entry.config or entry.correction) and entry.checksum and entry.matches(weights):
            return entry
    return None
