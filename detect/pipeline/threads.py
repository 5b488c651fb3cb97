"""The bounded queues between reading, detecting and writing."""

import signal
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from math import ceil
from threading import Condition, Event, Thread

from detect.cores import core_count

QUEUE_BYTES = 256 << 20
"""The pixels that a queue may hold, unless one image is larger."""
QUEUED_PER_THREAD = 4
_MOST_THREADS = 4
"""With more, they spend their time waiting for the interpreter's lock."""
POLL_SECONDS = 0.1
"""How soon a wait notices that the run was stopped."""
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def thread_count(processes: int = 1) -> int:
    """For each process's reading, and for its writing."""
    return min(ceil(core_count() / processes), _MOST_THREADS)


def queue_length(image_bytes: int, most: int) -> int:
    return max(min(QUEUE_BYTES // max(image_bytes, 1), most), 1)


def in_order[Item](work: Iterable[tuple[Future[Item], int]]) -> Iterator[Item]:
    """The results of futures, each of which comes with how many may be left outstanding."""
    waiting: deque[Future[Item]] = deque()
    for future, most in work:
        waiting.append(future)
        while waiting and (len(waiting) > most or waiting[0].done()):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


class Background[Item]:
    """Runs a generator in a thread of its own. When the queue is full it waits."""

    def __init__(self, items: Generator[Item, None, None], length: int) -> None:
        self._queue: deque[Item] = deque(maxlen=length)
        self._changed = Condition()
        self._closed = self._ended = False
        self._error: BaseException | None = None
        self._thread = Thread(target=self._fill, args=[items], daemon=True)
        self._thread.start()

    def _fill(self, items: Generator[Item, None, None]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed or len(self._queue) != self._queue.maxlen)
                    if self._closed:
                        break
                    self._queue.append(item)
                    self._changed.notify()
            items.close()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify()

    def until(self, stop: Event) -> Iterator[Item]:
        while not stop.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._queue or self._ended, POLL_SECONDS):
                    continue
                if not self._queue:
                    break
                item = self._queue.popleft()
                self._changed.notify()
            yield item
        if self._error:
            raise self._error

    def close(self) -> bool:
        """Whether the thread has ended: a silent network can hold it until that times out."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(1)
        return not self._thread.is_alive()
