"""Workers on a Dask cluster."""

import logging
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from time import monotonic
from typing import Any, Unpack

from detect.errors import InputError
from detect.media.sources import Spec
from detect.media.urls import without_secrets
from detect.options import DEFAULT_MODEL, Options
from detect.outputs.result import Outcome
from detect.pipeline.backend import Task
from detect.pipeline.workers import Channel, WorkerLost, Workers

CONNECT_SECONDS = 15
IDLE_SECONDS = 120
"""How long a run waits for a worker to join, once none is left."""

_log = logging.getLogger("detect")


class Cluster(Workers):
    def __init__(self, address: str, model: Spec = DEFAULT_MODEL, **options: Unpack[Options]) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask: pip install 'detect-cl[cluster]'") from None
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise InputError(f"No Dask scheduler answers at {without_secrets(address)}.") from None
        self._idle_since: float | None = None
        with self._reporting_loss():
            super().__init__(model, options)

    def process(self, task: Task) -> Generator[Outcome]:
        with self._reporting_loss():
            yield from super().process(task)

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        """Each of Dask's calls fails in its own way when the scheduler goes."""
        try:
            yield
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | self._dask.comm.CommClosedError)
            if is_cut_off or (self._client.status != "running" and not isinstance(error, InputError)):
                raise InputError("The Dask scheduler is gone.") from None
            raise

    def _count(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def _open_channel(self) -> Channel:
        return Channel(self._dask.Queue(client=self._client), self._dask.Event(client=self._client))

    def _submit(self, task: Callable[[], Any]) -> Any:
        return self._client.submit(task, pure=False)

    def _wait(self, future: Any, seconds: float) -> Any:
        try:
            return future.result(seconds)
        except self._dask.KilledWorker:  # Dask has tried it on several
            raise WorkerLost from None

    def _check_workers(self, is_stopped: bool) -> None:
        if self._client.nthreads():
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = monotonic()
            _log.warning("The cluster has no workers left. Waiting up to %d s for one to join.", IDLE_SECONDS)
        elif is_stopped or monotonic() - self._idle_since > IDLE_SECONDS:
            raise InputError("The cluster has no workers left.")

    def close(self) -> None:
        self._client.close()
