"""`detect -`: sources from stdin, which may be a whole list or a conversation."""

import sys
from collections.abc import Iterator
from io import BufferedIOBase
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import cast

from detect.media.sources import read_paths
from detect.pipeline.threads import POLL_SECONDS

PAUSE_SECONDS = 0.3
"""A list that falls silent for longer is answered as it comes."""


class Paths:
    def __init__(self) -> None:
        self.has_ended = False
        self._arrived: SimpleQueue[str | Exception | None] = SimpleQueue()
        Thread(target=self._read, args=[cast(BufferedIOBase, sys.stdin.buffer)], daemon=True).start()

    def _read(self, file: BufferedIOBase) -> None:
        try:
            for path in read_paths(file):
                self._arrived.put(path)
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)

    def take(self, first_wait: float = PAUSE_SECONDS, wait: float = PAUSE_SECONDS) -> list[str]:
        """Those that come before a pause, or before the end."""
        paths: list[str] = []
        while not self.has_ended:
            try:
                item = self._arrived.get(timeout=wait if paths else first_wait)
            except Empty:
                break
            if isinstance(item, Exception):
                raise item
            if item is None:
                self.has_ended = True
            else:
                paths.append(item)
        return paths

    def groups(self, stop: Event) -> Iterator[list[str]]:
        while not self.has_ended and not stop.is_set():
            if paths := self.take(POLL_SECONDS, 0):
                yield paths
