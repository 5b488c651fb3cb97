"""The process that one contender runs in. It takes pickled functions, and answers with their results."""

import os
import pickle
import resource
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from bench.work import Checked, Work


class Bench:
    """Holds the work between its turns."""

    work: Work

    def prepare(self, setup: Callable[[], Work]) -> Any:
        work = setup()
        self.work, result = (work.work, work.result) if isinstance(work, Checked) else (work, work)
        return result()

    def time(self, seconds: float) -> float:
        """The median milliseconds of calls made for at least so long."""
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            self.work()
            times.append(time.perf_counter() - start)
        return 1e3 * median(times)

    def peak_bytes(self) -> int:
        # This process's own getrusage would count the parent that it was forked from.
        own = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[:1]
        return 1024 * max([*map(int, own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss])

    def version(self, module: str) -> str:
        return str(import_module(module).__version__).split("-")[0]


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    bench = Bench()
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        value = problem = None
        try:
            value = getattr(bench, method)(*pickle.loads(arguments))
        except Exception as error:
            problem = f"{type(error).__name__}: {' '.join(str(error).split())}"
        pickle.dump((value, problem), answers)
        answers.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
