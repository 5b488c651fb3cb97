"""The CPU benchmark: python -m bench."""

from collections.abc import Iterator

from bench import models, ops, startup
from bench.command import main
from bench.harness import Harness, Row
from bench.inputs import Inputs


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from models.rows(inputs)
    yield from ops.rows(inputs)
    yield from startup.rows(inputs)


if __name__ == "__main__":
    main("cpu", rows, Harness(rounds=3, turn_seconds=0.15))
