"""The files that detect knows: where to get them, and how to tell them from others."""

import tomllib
from functools import cache
from importlib import import_module
from pathlib import Path

import msgspec

from detect.checksums import digest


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
        """Whether it is this file."""
        if self.size not in (None, path.stat().st_size):
            return False
        if self.checksum is None:
            return True
        algorithm = self.checksum.partition(":")[0]
        return f"{algorithm}:{digest(path, algorithm)}" in (self.checksum, *self.variants)


@cache
def entries() -> dict[str, Entry]:
    files = tomllib.loads(packaged("manifest.toml").read_text("utf-8"))["files"]
    return {name: msgspec.convert({"name": name, **fields}, Entry) for name, fields in files.items()}


def find(name: str) -> Entry | None:
    """None for a file that is installed with detect. Those are the usual case, and need no parsing."""
    return None if packaged(name).exists() else entries().get(name)


def recognise(weights: Path) -> Entry | None:
    """The entry of exactly these weights, if it has anything to say about how they are read."""
    if f"size = {weights.stat().st_size}\n" not in packaged("manifest.toml").read_text("utf-8"):
        return None  # parsing it would add 5 ms to every start
    for entry in entries().values():
        if (entry.config or entry.correction) and entry.checksum and entry.matches(weights):
            return entry
    return None
