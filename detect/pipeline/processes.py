"""Workers on this machine, for a GPU that outruns what one interpreter can feed it."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from multiprocessing.managers import SyncManager
from threading import Thread
from typing import Any, Unpack

from detect.errors import DeviceError, InputError
from detect.media.sources import Spec
from detect.options import DEFAULT_MODEL, Options
from detect.pipeline.threads import STOP_SIGNALS
from detect.pipeline.workers import Channel, Workers

MOST_PROCESSES = 60
_DIED = "A worker process died, perhaps for lack of memory. Try fewer --processes."


class Processes(Workers):
    def __init__(self, count: int, model: Spec = DEFAULT_MODEL, **options: Unpack[Options]) -> None:
        if not 1 <= count <= MOST_PROCESSES:
            raise InputError(f"There can be 1 to {MOST_PROCESSES} processes, not {count}.")
        self._per_machine = count
        context = multiprocessing.get_context("spawn")  # OpenCL does not survive a fork
        self._far_end, self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(count, context, _follow_parent, (self._far_end,))
        self._manager = SyncManager(ctx=context)
        self._exits = ExitStack()
        super().__init__(model, options)

    def _count(self) -> int:
        return self._per_machine

    def _open_channel(self) -> Channel:
        self._manager.start(_follow_parent, (self._far_end,))
        self._exits.enter_context(self._manager)
        return Channel(self._manager.Queue(), self._manager.Event())

    def _submit(self, task: Callable[[], Any]) -> Any:
        try:
            return self._pool.submit(task)
        except BrokenExecutor:
            raise DeviceError(_DIED) from None

    def _wait(self, future: Any, seconds: float) -> Any:
        try:
            return future.result(seconds)
        except BrokenExecutor:
            raise DeviceError(_DIED) from None

    def close(self) -> None:
        self._exits.close()
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)


def _follow_parent(lifeline: Connection) -> None:
    """A worker ends at once when its parent closes the pipe or is killed, and leaves signals to it."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(0)

    for number in STOP_SIGNALS:  # a terminal or `timeout` sends them to the whole group
        signal.signal(number, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()
