"""Live sources: read side by side, with the newest frame winning, and reconnected when they break off."""

import logging
from collections.abc import Iterator, Sequence
from threading import Condition, Event, Thread
from time import monotonic

from detect.errors import InputError
from detect.media.sources import Source
from detect.media.video import Clip, DecodedFrame
from detect.outputs.text import printable
from detect.pipeline.threads import POLL_SECONDS

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
"""Seconds between attempts to reconnect. They double, until a connection has lasted as long as the longest."""

_log = logging.getLogger("detect")


class Feeds:
    """Gives each clip a thread, which closes it. They run until `close`."""

    def __init__(self, clips: Sequence[Clip], stride: int) -> None:
        self._stride = stride
        self._newest: dict[Source, DecodedFrame] = {}
        """The source that has waited longest comes first, so that none is starved."""
        self._ended: list[Source] = []
        self._error: BaseException | None = None
        self._changed = Condition()
        self._closed = Event()
        self._dropped: set[Source] = set()
        self._threads = [Thread(target=self._run, args=[clip], daemon=True) for clip in clips]
        for thread in self._threads:
            thread.start()

    def until(self, stop: Event) -> Iterator[tuple[Source, DecodedFrame | None]]:
        """Each source's frames, and then None if its broadcast is over."""
        running = len(self._threads)
        while running and not stop.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._newest or self._ended, POLL_SECONDS):
                    continue
                source = next(iter(self._newest)) if self._newest else self._ended.pop()
                decoded = self._newest.pop(source, None)
            if self._error:
                raise self._error
            running -= decoded is None
            yield source, decoded

    def drop(self, source: Source) -> None:
        """Ends one source, as soon as it gives another frame."""
        self._dropped.add(source)

    def close(self) -> None:
        """A silent network can hold a thread until that times out, and is not waited for."""
        self._closed.set()
        deadline = monotonic() + 1
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))

    def _run(self, clip: Clip) -> None:
        try:
            self._follow(clip)
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended.append(clip.source)
            self._changed.notify()

    def _follow(self, clip: Clip) -> None:
        name, delay = printable(clip.source.name), FIRST_DELAY
        while clip.is_live:  # a playlist gains a length when its broadcast is over
            connected = last_seen = monotonic()
            try:
                for decoded in clip.decode():
                    if self._closed.is_set() or clip.source in self._dropped:
                        return
                    last_seen = monotonic()
                    if decoded.number % self._stride == 0:
                        with self._changed:
                            self._newest[clip.source] = decoded
                            self._changed.notify()
            finally:
                clip.close()
            if last_seen - connected > LONGEST_DELAY:
                delay = FIRST_DELAY
            earlier, cause = clip, f"the stream broke off ({clip.error or 'the other end hung up'})"
            while clip is earlier:
                if self._closed.is_set():
                    return
                _log.warning("%s: %s; reconnecting in %g s", name, cause, delay)
                if self._closed.wait(delay):
                    return
                delay = min(2 * delay, LONGEST_DELAY)
                try:
                    clip = Clip(earlier.source, earlier.keep_sound)
                except InputError as error:
                    cause = str(error)
            clip.continue_from(earlier, monotonic() - last_seen)
            _log.warning("%s: %s", name, "reconnected" if clip.is_live else "the broadcast is over")
        clip.close()
