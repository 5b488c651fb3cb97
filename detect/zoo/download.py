"""Downloads. Pooch gives a file its name only once it is whole and its checksum is right."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from detect.errors import ModelError
from detect.formats.files import sniff_bad_download
from detect.zoo import manifest
from detect.zoo.manifest import Entry

OFFLINE_VARIABLE = "DETECT_OFFLINE"
MAX_BYTES = 4 << 30
"""For a file whose size the manifest lacks."""
TIMEOUT_SECONDS = 30
_SCRATCH_PREFIX = ".detect-partial-"

Progress = Callable[[str, int, int], None]
"""Told what is going on, how much of it is done, and the total or 0."""


def obtain(entry: Entry, folder: Path, on_progress: Progress) -> None:
    """Put the entry's file in the folder, from its addresses or out of its archive."""
    source = manifest.entries()[entry.archive] if entry.archive else entry
    path = folder / source.name
    if not path.exists() and os.environ.get(OFFLINE_VARIABLE, "") not in ("", "0"):
        raise _failure(source, path, dict.fromkeys(source.urls, f"not tried, as {OFFLINE_VARIABLE} is set"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder)
        scratch = TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=folder)
    except OSError as error:
        raise ModelError(
            f"Cannot write to {folder}: {error.strerror}. Set DETECT_MODELS_DIR to a folder for models."
        ) from None
    with scratch:
        if not path.exists():
            path = _download(source, Path(scratch.name), path, on_progress)
        elif not source.matches(path):
            raise ModelError(f"{path} is not the published file: its checksum differs.")
        if entry.archive:
            _unpack(source, path, Path(scratch.name), folder)
        elif not (folder / entry.name).exists():
            path.replace(folder / entry.name)
    if not (folder / entry.name).exists():
        raise ModelError(f"{source.name} does not hold the file {entry.member}.")


def _remove_abandoned(folder: Path) -> None:
    """A killed download leaves its scratch folder. One from the last day may be another run's."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > 24 * 3600:
                shutil.rmtree(scratch)


def _download(entry: Entry, scratch: Path, manual_path: Path, on_progress: Progress) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader, problems = partial(_transfer, entry, on_progress), {}
    for url in entry.urls:
        try:
            return Path(pooch.retrieve(url, entry.checksum, entry.name, scratch, downloader=downloader))
        except (OSError, ValueError) as error:
            problems[url] = _explained(error)
    raise _failure(entry, manual_path, problems)


def _transfer(entry: Entry, on_progress: Progress, url: str, temporary: str, _pooch: object) -> None:
    """A downloader for Pooch that stops a server which sends too much."""
    import requests

    path, task, limit = Path(temporary), f"Downloading {entry.name}", entry.size or MAX_BYTES
    path.unlink()  # Pooch made it private, but other users may share the folder
    on_progress(task, 0, entry.size or 0)
    try:
        with path.open("xb") as file, requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                on_progress(task, file.tell(), entry.size or 0)
                if file.tell() > limit:
                    raise ValueError(f"it sent more than {limit} bytes")
    finally:
        on_progress(task, entry.size or 1, entry.size or 1)
    if what := sniff_bad_download(path):
        raise ValueError(f"what it sent is {what.partition(',')[0]}")
    if entry.size not in (None, size := path.stat().st_size):
        raise ValueError(f"it sent {size} bytes, not {entry.size}")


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


def _failure(entry: Entry, manual_path: Path, problems: dict[str, str]) -> ModelError:
    tried = "".join(f"  {url}: {problem}\n" for url, problem in problems.items())
    return ModelError(
        f"Could not download {entry.name}.\n{tried}"
        f"Get it some other way and save it as {manual_path} ({entry.checksum})."
    )


def _unpack(archive: Entry, path: Path, scratch: Path, folder: Path) -> None:
    """Copy out the missing files that the manifest lists. No path or link in the archive is followed."""
    import tarfile

    wanted = {entry.member: entry for entry in manifest.entries().values() if entry.archive == archive.name}
    try:
        with tarfile.open(path) as tar:
            for member in tar:
                entry = wanted.get(member.name.removeprefix("./"))
                if entry and member.isfile() and not (folder / entry.name).exists():
                    tar.extract(member.replace(name=entry.name), scratch, set_attrs=False, filter="data")
                    if not entry.matches(scratch / entry.name):
                        raise ModelError(f"{entry.member} in {archive.name} has the wrong checksum.")
                    (scratch / entry.name).replace(folder / entry.name)
    except (tarfile.TarError, EOFError) as error:
        raise ModelError(f"{archive.name} cannot be unpacked: {error}") from None
