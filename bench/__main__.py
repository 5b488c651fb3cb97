"""The CPU benchmark: python -m bench."""

from collections.abc import Iterator

from bench import commands, jobs, models, ops
from bench.cli import main
from bench.harness import Harness, Row
from bench.inputs import Inputs


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from models.rows(inputs)
    yield from ops.rows(inputs)
    yield from jobs.rows(inputs)
    yield from commands.rows(inputs)
    yield from commands.many_rows(inputs, "yolov3-tiny", ["OpenCV", commands.CODECS], 2, (500, 24, 120))


if __name__ == "__main__":
    main("cpu", rows, Harness(rounds=3, turn_seconds=0.15))
