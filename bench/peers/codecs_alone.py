"""What the cores can decode and encode with no network: codecs_alone.py OUTPUT SOURCE."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2

from detect.cores import core_count
from detect.media.frames import End
from detect.media.jpeg import QUALITY
from detect.media.sources import find_sources


def copy_photos(source: Path, output: Path) -> None:
    """Both calls run whole outside the interpreter's lock, so threads use every core."""

    def copy(path: Path) -> None:
        cv2.imwrite(str(output / path.name), cv2.imread(str(path)), (cv2.IMWRITE_JPEG_QUALITY, QUALITY))

    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(copy, source.iterdir()))


def copy_video(source: Path, output: Path) -> None:
    from detect.outputs.recording import Recording
    from detect.pipeline.reading import Reader, Reading

    recording = None
    for frame in Reader(find_sources(source), Reading(keep_sound=True)):
        if isinstance(frame, End):
            recording.finish(whole=True)
            break
        recording = recording or Recording(str(output / "out.mp4"), frame.clip, *frame.pixels.shape[1::-1])
        recording.add(frame)


if __name__ == "__main__":
    output, source = map(Path, sys.argv[1:])
    output.mkdir()
    (copy_photos if source.is_dir() else copy_video)(source, output)
