"""A folder of photos and a video, to annotated copies, whole process: python -m bench.folder --help."""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

BENCH = Path(__file__).resolve().parent
OURS, LOOP, CODECS = "detect", "OpenCV loop", "codecs alone"


def measure(
    weights: Path,
    photos: Path | None = None,
    video: Path | None = None,
    *,
    count: int = 1000,
    peer: str | None = None,
    codecs: bool = False,
    rounds: int = 2,
    flags: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """One row per source, with each contender's best seconds. `weights` is a Darknet model at 416.

    The JPEGs in `photos` are repeated to make `count`. `peer` is a Python that has OpenCV 4; `flags` go to detect.
    """
    weights = weights.resolve()
    cfg = (
        weights.with_suffix(".cfg")
        if weights.with_suffix(".cfg").exists()
        else next(weights.parent.glob("*.cfg"))
    )
    commands = {
        OURS: [sys.executable, "-m", "detect", "-m", weights, "--imgsz", "416", *flags, "{in}", "-o", "{out}"]
    }
    if peer:
        commands[LOOP] = [peer, BENCH / "opencv_loop.py", cfg, weights, "{in}", "{out}"]
    if codecs:
        commands[CODECS] = [sys.executable, "-m", "bench.codecs_alone", "{in}", "{out}"]
    with TemporaryDirectory() as scratch:
        output, sources = Path(scratch, "out"), {}
        if photos:
            sources[f"{count:,} photos"] = _filled(Path(scratch, "photos"), photos, count), count
        if video:
            sources[f"video, {_frame_count(video):,} frames"] = video.resolve(), _frame_count(video)
        if sources:  # compiles the kernels of a long run
            _seconds(commands[OURS], _filled(Path(scratch, "few"), BENCH.parent / "examples", 100), output)
        rows = []
        for name, (source, images) in sources.items():
            turns = [
                {who: _seconds(command, source, output) for who, command in commands.items()}
                for _ in range(rounds)
            ]
            best = {who: round(min(turn[who] for turn in turns), 3) for who in commands}
            row = {"name": f"{weights.stem}, {name}", "images": images, "seconds": best}
            row["per_second"] = {who: round(images / seconds, 1) for who, seconds in best.items()}
            for who, key in ((LOOP, "speedup"), (CODECS, "share_of_codecs")):
                if who in best:
                    row[key] = round(best[who] / best[OURS], 3)
            rows.append(row)
        return rows


def _filled(folder: Path, photos: Path, count: int) -> Path:
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(sorted(photos.rglob("*.jpg"))), count)):
        (folder / f"{number:06}.jpg").symlink_to(photo.resolve())
    return folder


def _frame_count(video: Path) -> int:
    import av

    with av.open(video) as container:
        return sum(1 for packet in container.demux(video=0) if packet.size)


def _seconds(command: Sequence[object], source: Path, output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    words = [str({"{in}": source, "{out}": output}.get(word, word)) for word in command]
    start = perf_counter()
    done = subprocess.run(
        words, cwd=BENCH.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options, such as --half, go to detect."
    )
    add = parser.add_argument
    add("weights", type=Path, help="Darknet weights, with their cfg beside them")
    add("--photos", type=Path, metavar="FOLDER", help="JPEGs, repeated if there are too few")
    add("--video", type=Path, metavar="FILE")
    add("--count", type=int, default=1000, help="how many photos")
    add("--peer", metavar="PYTHON", help="also time the usual loop under this Python, which has OpenCV 4")
    add("--codecs", action="store_true", help="also time decoding and encoding alone")
    add("--rounds", type=int, default=2)
    options, flags = parser.parse_known_args()
    print(json.dumps(measure(**vars(options), flags=flags), indent=1))


if __name__ == "__main__":
    main()
