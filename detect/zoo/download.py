"""Downloads. A file gets its name only once it is whole and its checksum is right."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from detect.errors import ModelError
from detect.formats.files import sniff_bad_download
from detect.zoo import manifest
from detect.zoo.manifest import Entry

OFFLINE_VARIABLE = "DETECT_OFFLINE"
MAX_BYTES = 4 << 30
"""For a file whose size the manifest lacks."""
TIMEOUT_SECONDS = 30

_SCRATCH_PREFIX = ".detect-partial-"
_ABANDONED_SECONDS = 24 * 3600

Progress = Callable[[str, int, int], None]
"""Told what is going on, how much of it is done, and the total or 0."""


def obtain(entry: Entry, folder: Path, on_progress: Progress) -> None:
    """Put the entry's file in the folder, from its addresses or out of its archive."""
    archive = manifest.entries()[entry.archive] if entry.archive else None
    source = archive or entry
    at_hand = archive and (folder / archive.name).exists()
    if not at_hand and os.environ.get(OFFLINE_VARIABLE, "") not in ("", "0"):
        raise _gave_up(
            source, folder, [f"{url}: not tried, as {OFFLINE_VARIABLE} is set" for url in source.urls]
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder)
        scratch = TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder)
    except OSError as error:
        raise ModelError(
            f"Cannot write to {folder}: {error.strerror}. Set DETECT_MODELS_DIR to a folder for models."
        ) from None
    with scratch:
        path = folder / source.name if at_hand else _download(source, Path(scratch.name), on_progress)
        if at_hand and not source.has_checksum(path):
            raise ModelError(f"{path} is not the published archive: its checksum differs.")
        for finished in _unpack(source, path, Path(scratch.name)) if archive else [path]:
            if not (folder / finished.name).exists():
                finished.replace(folder / finished.name)
    if not (folder / entry.name).exists():
        raise ModelError(f"{source.name} does not hold the file {entry.member}.")


def _remove_abandoned(folder: Path) -> None:
    """Downloads that were killed leave their scratch folders. Recent ones may be another run's."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(scratch)


@dataclass
class _Receiver:
    """Counts what arrives, and stops a server that sends too much."""

    file: BinaryIO
    limit: int
    on_bytes: Callable[[int], None]

    def write(self, chunk: bytes) -> None:
        self.file.write(chunk)
        self.on_bytes(self.file.tell())
        if self.file.tell() > self.limit:
            raise ValueError(f"it sent more than {self.limit} bytes")

    def flush(self) -> None:
        self.file.flush()


def _download(entry: Entry, scratch: Path, on_progress: Progress) -> Path:
    import pooch

    path, what, failures = scratch / entry.name, f"Downloading {entry.name}", []
    get = pooch.HTTPDownloader(chunk_size=1 << 16, timeout=TIMEOUT_SECONDS)
    for url in entry.urls:
        on_progress(what, 0, entry.size or 0)
        with path.open("wb") as file:
            receiver = _Receiver(
                file, entry.size or MAX_BYTES, lambda n: on_progress(what, n, entry.size or 0)
            )
            try:
                get(url, receiver, None)
                problem = None
            except (OSError, ValueError) as error:
                problem = _explained(error)
        on_progress(what, entry.size or 1, entry.size or 1)
        if not (problem := _fault(entry, path, problem)):
            return path
        failures.append(f"{url}: {problem}")
    raise _gave_up(entry, scratch.parent, failures)


def _explained(error: Exception) -> str:
    import requests

    match error:
        case requests.HTTPError(response=requests.Response() as response):
            return f"it answered {response.status_code} {response.reason}"
        case requests.exceptions.SSLError():
            return "its certificate could not be verified"
        case requests.exceptions.ChunkedEncodingError():
            return "the transfer was cut off"
        case requests.ConnectionError() | requests.Timeout():
            return "it could not be reached, or stopped answering"
    return str(error)


def _fault(entry: Entry, path: Path, problem: str | None) -> str | None:
    """Why what arrived is no good, given any problem with the transfer."""
    size = path.stat().st_size
    if size and (what := sniff_bad_download(path)):
        return f"it sent {what.partition(',')[0]}"
    if problem is None and entry.size not in (None, size):
        return f"it sent {size} bytes, not {entry.size}"
    return problem or (None if entry.has_checksum(path) else "what it sent has the wrong checksum")


def _gave_up(entry: Entry, folder: Path, failures: list[str]) -> ModelError:
    return ModelError(
        "\n  ".join([f"Could not download {entry.name}.", *failures])
        + f"\nGet it some other way and save it as {folder / entry.name} ({entry.checksum})."
    )


def _unpack(archive: Entry, path: Path, scratch: Path) -> list[Path]:
    """Copy out the files that the manifest lists. No path or link in the archive is ever followed."""
    import tarfile

    wanted = {entry.member: entry for entry in manifest.entries().values() if entry.archive == archive.name}
    unpacked = []
    try:
        with tarfile.open(path) as tar:
            for member in tar:
                entry = wanted.pop(member.name.removeprefix("./"), None)
                if entry and member.isfile() and (content := tar.extractfile(member)):
                    with (scratch / entry.name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                    if not entry.has_checksum(scratch / entry.name):
                        raise ModelError(f"{entry.member} in {archive.name} has the wrong checksum.")
                    unpacked.append(scratch / entry.name)
    except (tarfile.TarError, EOFError) as error:
        raise ModelError(f"{archive.name} cannot be unpacked: {error}") from None
    return unpacked
