"""A job's reading, detecting and writing, on the workers of a Dask cluster that share its files."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from detect.errors import InputError
from detect.media.sources import Source, Spec
from detect.media.urls import without_secrets
from detect.outputs.names import Names
from detect.outputs.result import Result
from detect.outputs.saver import Saver
from detect.pipeline.detecting import detect_frames
from detect.pipeline.reading import Reader, Reading
from detect.pipeline.threads import POLL_SECONDS
from detect.pipeline.writing import Outcome, write

if TYPE_CHECKING:
    from detect.detector import Detector

PHOTOS_PER_TASK = 64
CONNECT_SECONDS = 15
WORKER_SECONDS = 300

# In a worker's process:
_detector_lock = Lock()
_loaded: "tuple[tuple[str, dict[str, Any]], Detector] | None" = None


class Cluster:
    """Stands in for a Detector in `Job.run`. It takes a Detector's arguments, and each worker makes its own."""

    def __init__(self, address: str, model: Spec = "builtin-yolo", **settings: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask: pip install 'detect-cl[cluster]'") from None
        self._dask: Any = distributed
        paths = {key: Path(settings[key]).absolute() for key in ("network", "names") if settings.get(key)}
        arguments = settings | paths | {"model": Path(model).absolute() if Path(model).exists() else model}
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise InputError(f"No Dask scheduler answers at {without_secrets(address)}.") from None
        self._recipe = self._client.id, arguments  # the id makes workers load a model that may have changed
        try:
            description = self._client.submit(_describe, self._recipe, pure=False).result(WORKER_SECONDS)
        except (TimeoutError, self._dask.KilledWorker):
            self.close()
            raise InputError("No worker could load the model. Each needs detect installed.") from None
        except BaseException:
            self.close()
            raise
        self.names: Sequence[str] = description[0]
        self.settings: dict[str, Any] = description[1]

    def close(self) -> None:
        self._client.close()

    def process(
        self, sources: Sequence[Source], saver: Saver, names: Mapping[str, Names], reading: Reading
    ) -> Iterator[Outcome]:
        if any(source.kind == "stream" for source in sources):
            raise InputError("A cluster takes photos and video files, not cameras or streams.")
        workers = max(len(self._client.nthreads()), 1)
        shares = _shares(sources, max(min(len(sources) // (4 * workers), PHOTOS_PER_TASK), 1))
        waiting: deque[tuple[list[Source], Any]] = deque()
        while not reading.stop.is_set():
            for share in islice(shares, max(4 * max(len(self._client.nthreads()), 1) - len(waiting), 0)):
                named = {source.location: names[source.location] for source in share if not source.error}
                task = _Task(self._recipe, share, saver, named, reading.stride)
                waiting.append((share, self._client.submit(task, key=f"detect-{id(self)}-{id(share[0])}")))
            if not waiting:
                return
            share, future = waiting[0]
            try:
                outcomes = future.result(5 * POLL_SECONDS)
            except TimeoutError:
                continue
            except self._dask.KilledWorker:
                lost = "every worker that took it died"
                outcomes = [Outcome(source, Result.failure(source.name, lost), True) for source in share]
            except self._dask.CancelledError:
                raise InputError("The Dask scheduler is gone. Add --resume to go on from here.") from None
            waiting.popleft()
            yield from outcomes


def _shares(sources: Sequence[Source], size: int) -> Iterator[list[Source]]:
    for kind, run in groupby(sources, lambda source: source.kind):
        while share := list(islice(run, size if kind == "photo" else 1)):
            yield share


def _detector(recipe: tuple[str, dict[str, Any]]) -> "Detector":
    global _loaded
    from detect.detector import Detector

    if _loaded is None or _loaded[0] != recipe:
        _loaded = recipe, Detector(**recipe[1])
    return _loaded[1]


def _describe(recipe: tuple[str, dict[str, Any]]) -> tuple[Sequence[str], dict[str, Any]]:
    with _detector_lock:
        detector = _detector(recipe)
        return detector.names, detector.settings


class _Task:
    """One callable, so that Dask does not take its arguments apart."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __call__(self) -> list[Outcome]:
        recipe, sources, saver, names, stride = self._arguments
        reading = Reading(stride, keep_sound=saver.annotate)
        with _detector_lock, closing(iter(Reader(sources, reading))) as frames:
            outcomes = write(detect_frames(_detector(recipe), frames), saver, names, reading.timing)
            return [one._replace(result=one.result and replace(one.result, pixels=None)) for one in outcomes]
