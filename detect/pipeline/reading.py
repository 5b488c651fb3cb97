"""Sources become frames, in order, on other threads and ahead of need."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from threading import Event
from typing import TYPE_CHECKING

from detect.errors import InputError
from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.outputs.text import printable
from detect.pipeline.threads import QUEUED_PER_THREAD, Background, queue_length, thread_count
from detect.timing import Timing

if TYPE_CHECKING:
    from detect.media.video import Clip, DecodedFrame

_log = logging.getLogger("detect")


@dataclass(frozen=True)
class Reading:
    stride: int = 1
    keep_sound: bool = False
    stop: Event = field(default_factory=Event)
    timing: Timing = field(default_factory=Timing)
    threads: int = field(default_factory=thread_count)
    """For reading photos, and as many again for writing them."""

    def __post_init__(self) -> None:
        if self.stride < 1:
            raise InputError(f"The stride must be 1 or more, not {self.stride}.")


class Reader:
    """Starts on the first photos at once, so that they are read while a model loads.

    Sources that turn out to be live are put off to the end, where their frames come interleaved.
    """

    def __init__(self, sources: Iterable[Source], reading: Reading) -> None:
        self._sources = iter(sources)
        self._reading = reading
        self._pool = ThreadPoolExecutor(reading.threads, "detect-read")
        self._ahead: deque[Source | Future[Frame | End]] = deque()
        self._live: dict[str, Clip] = {}
        self._fill(1)

    def __iter__(self) -> Generator[Frame | End]:
        most = QUEUED_PER_THREAD * self._reading.threads
        try:
            while self._ahead and not self._reading.stop.is_set():
                first = self._ahead.popleft()
                if isinstance(first, Source):
                    yield from self._read_clip(first)
                    self._fill(1)
                else:
                    item = first.result()
                    self._fill(queue_length(item.pixels.nbytes, most) if isinstance(item, Frame) else 1)
                    yield item
            if self._live and not self._reading.stop.is_set():
                yield from self._read_live()
        finally:
            self.close()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        while self._live:
            self._live.popitem()[1].close()

    def _fill(self, length: int) -> None:
        while len(self._ahead) < length and (source := next(self._sources, None)):
            is_photo = source.kind == "photo"
            self._ahead.append(self._pool.submit(self._read_photo, source) if is_photo else source)

    def _read_photo(self, source: Source) -> Frame | End:
        if source.error:
            return End(source, source.error)
        from detect.media.photos import PhotoError, download_photo, read_photo

        try:
            with self._reading.timing.stage("read"):
                photo = download_photo(source.location) if source.is_remote else read_photo(source.location)
        except PhotoError as error:
            return End(source, error.cause)
        for warning in photo.warnings:
            _log.warning("%s: %s", printable(source.name), warning)
        return Frame(source, photo.pixels, photo.profile, captured=photo.captured, checksum=photo.checksum)

    def _read_clip(self, source: Source) -> Iterator[Frame | End]:
        from detect.media.video import Clip

        if source.location in self._live:  # given twice
            return
        try:
            clip = Clip(source, self._reading.keep_sound)
        except InputError as error:
            yield End(source, str(error))
            return
        if clip.is_photo():
            clip.close()
            yield self._read_photo(replace(source, kind="photo"))
        elif clip.is_live:
            self._live[source.location] = clip
        else:
            yield from self._read_whole(clip)

    def _read_whole(self, clip: "Clip") -> Iterator[Frame | End]:
        stop = self._reading.stop
        queue = Background(self._converted(clip), queue_length(clip.frame_bytes, 16))
        try:
            yield from queue.until(stop)
        except BaseException:
            if queue.close():
                clip.close()
            raise
        is_idle, stopped = queue.close(), stop.is_set()
        end = End(clip.source, None if stopped else clip.error, stopped, clip.take_sound())
        if is_idle:  # closing it under a thread that still reads would crash
            end.release = clip.close
        yield end

    def _converted(self, clip: "Clip") -> Generator[Frame]:
        wanted = (decoded for decoded in clip.decode() if decoded.number % self._reading.stride == 0)
        while True:
            with self._reading.timing.stage("read"):
                if (decoded := next(wanted, None)) is None:
                    return
                try:
                    frame = _convert(decoded)
                except InputError as error:
                    clip.error = str(error)
                    return
            yield frame

    def _read_live(self) -> Iterator[Frame | End]:
        """Stopping the run is how these end, so it does not leave them unfinished."""
        from detect.pipeline.live import Feeds

        running, self._live = self._live, {}
        with closing(Feeds(list(running.values()), self._reading.stride)) as feeds:
            for source, decoded in feeds.until(self._reading.stop):
                if source.location not in running:
                    continue
                try:
                    item = _convert(decoded) if decoded else End(source)
                except InputError as error:
                    item = End(source, str(error))
                if isinstance(item, End):
                    feeds.drop(source)
                    del running[source.location]
                yield item
        for clip in running.values():
            yield End(clip.source, sound=clip.take_sound())


def _convert(decoded: "DecodedFrame") -> Frame:
    """Only the frames that are taken are converted."""
    clip = decoded.clip
    pixels = clip.to_pixels(decoded.image)
    return Frame(clip.source, pixels, None, decoded.number, decoded.time, clip, clip.take_sound())
