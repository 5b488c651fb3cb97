"""Sources become frames, in order, on other threads and ahead of need."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import TYPE_CHECKING

from detect.errors import InputError
from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.pipeline.threads import QUEUED_PER_THREAD, Background, queue_length, thread_count
from detect.timing import Timing

if TYPE_CHECKING:
    from detect.media.video import Clip, DecodedFrame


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
    """Starts on the first photos at once, so that they are read while a model loads."""

    def __init__(self, sources: Iterable[Source], reading: Reading) -> None:
        self._sources = iter(sources)
        self._reading = reading
        self._pool = ThreadPoolExecutor(reading.threads, "detect-read")
        self._ahead: deque[Source | Future[Frame | End]] = deque()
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
        finally:
            self.close()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _fill(self, length: int) -> None:
        while len(self._ahead) < length and (source := next(self._sources, None)):
            is_photo = source.kind == "photo"
            self._ahead.append(self._pool.submit(self._read_photo, source) if is_photo else source)

    def _read_photo(self, source: Source) -> Frame | End:
        if source.error:
            return End(source, source.error)
        from detect.media.photos import PhotoError, read_photo

        try:
            with self._reading.timing.stage("read"):
                photo = read_photo(source.location)
        except PhotoError as error:
            return End(source, error.cause)
        return Frame(source, photo.pixels, photo.profile)

    def _read_clip(self, source: Source) -> Iterator[Frame | End]:
        from detect.media.video import Clip

        reading = self._reading
        try:
            clip = Clip(source, reading.keep_sound)
        except InputError as error:
            yield End(source, str(error))
            return
        wanted = (decoded for decoded in clip.decode() if decoded.number % reading.stride == 0)
        queue: Background[DecodedFrame] | Background[Frame]
        if clip.is_live:  # only the newest frame is kept, and only the one taken is converted
            queue = Background(wanted, 1, drop=True)
            frames: Iterator[Frame] = (_convert(clip, decoded) for decoded in queue.until(reading.stop))
        else:
            frame_bytes = 3 * clip.video.codec_context.width * clip.video.codec_context.height
            queue = Background(self._converted(clip, wanted), queue_length(frame_bytes, 16))
            frames = queue.until(reading.stop)
        try:
            yield from frames
        finally:
            is_idle = queue.close()
        stopped = reading.stop.is_set()  # which is how a live source ends, but leaves a file unfinished
        end = End(source, None if stopped else clip.error, stopped and not clip.is_live, clip.take_sound())
        if is_idle:  # closing it under a thread that still reads would crash
            end.release = clip.close
        yield end

    def _converted(self, clip: "Clip", wanted: Iterator["DecodedFrame"]) -> Generator[Frame]:
        while True:
            with self._reading.timing.stage("read"):
                if (decoded := next(wanted, None)) is None:
                    return
                frame = _convert(clip, decoded)
            yield frame


def _convert(clip: "Clip", decoded: "DecodedFrame") -> Frame:
    pixels = clip.to_pixels(decoded.image)
    return Frame(clip.source, pixels, None, decoded.number, decoded.time, clip, clip.take_sound())
