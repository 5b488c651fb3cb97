"""Workers on a Dask cluster."""

from collections.abc import Callable
from typing import Any, Unpack

from detect.errors import InputError
from detect.media.sources import Spec
from detect.media.urls import without_secrets
from detect.options import DEFAULT_MODEL, Options
from detect.pipeline.workers import WorkerLost, Workers

CONNECT_SECONDS = 15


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
        super().__init__(model, options)

    def _count(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def _submit(self, task: Callable[[], Any]) -> Any:
        return self._client.submit(task, pure=False)

    def _wait(self, future: Any, seconds: float) -> Any:
        try:
            return future.result(seconds)
        except self._dask.KilledWorker:  # Dask has tried it on several
            raise WorkerLost from None
        except self._dask.CancelledError:
            raise InputError("The Dask scheduler is gone.") from None

    def close(self) -> None:
        self._client.close()
