"""Checksums of large files, computed once and trusted until the files are touched."""

import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

QUICK_TO_HASH = 1 << 20
SLOTS = 4096
"""Bounds the cache: files that share a slot evict each other."""
SETTLE_SECONDS = 3
"""A file that changed so lately could change again and keep its times: FAT counts in steps of 2 s."""


def crc32(files: Sequence[Path]) -> str:
    """Of their contents, one after another."""

    def compute() -> str:
        checksum = 0
        for file in files:
            with file.open("rb") as stream:
                while block := stream.read(1 << 20):
                    checksum = zlib.crc32(block, checksum)
        return f"{checksum:08x}"

    return remembered("crc32", files, compute)


def digest(file: Path, algorithm: str) -> str:
    def compute() -> str:
        import hashlib

        with file.open("rb") as stream:
            return hashlib.file_digest(stream, algorithm).hexdigest()

    return remembered(algorithm, [file], compute)


def remembered(kind: str, files: Sequence[Path], compute: Callable[[], str]) -> str:
    """What `compute`, which depends on the files' contents alone, gave when they were last as they are now."""
    statuses = [file.stat() for file in files]
    changed = max((max(status.st_mtime, status.st_ctime) for status in statuses), default=0)
    if sum(status.st_size for status in statuses) <= QUICK_TO_HASH or changed > time.time() - SETTLE_SECONDS:
        return compute()
    key = ascii([kind, *(str(file.absolute()) for file in files)])
    # Unlike the time of modification, the time of change cannot be set back.
    versions = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    slot = user_cache_path("detect") / "checksums" / f"{zlib.crc32(key.encode()) % SLOTS:03x}"

    def record(value: str) -> str:
        """Its own checksum gives away one that is damaged or half written."""
        return f"{value}\n{zlib.crc32(value.encode()):08x}\n{key}\n{versions}\n"

    with suppress(OSError, UnicodeError):
        stored = slot.read_text("utf-8")
        if stored == record(value := stored.partition("\n")[0]):
            return value
    value = compute()
    with suppress(OSError):  # without a cache, the next run computes it again
        slot.parent.mkdir(parents=True, exist_ok=True)
        slot.write_text(record(value), "utf-8")
    return value
