"""The cells of scripts/bench_interfaces.py, which finds every module here. Each lists its cells in `CELLS`:

    def scoring(scale: int, folder: Path) -> Reading:
        run, rows = trained(folder), invented_rows(1000 * scale)
        return in_turns(lambda: run.predict(rows), lambda: baseline(rows))

    CELLS = [Cell("predict", "1,000 rows", "a forward pass", 1.5, scoring)]

`scale` is 1 for the usual size and 10 for ten times that. Each measurement has a new process, which starts in
the empty `folder`. A cell imports its peer itself, and is skipped if that is not installed. One that raises
any other error fails the benchmark.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CLOCK_VARIABLE = "DPTRAIN_BENCH_CLOCK"  # set to "cpu" by --cpu-time


@dataclass(frozen=True)
class Reading:
    """dptrain's figure and its peer's, from one run. Less is better."""

    ours: float
    theirs: float
    unit: str = "s"  # or such as "MB" and "calls"
    note: str = ""  # a few words for the table, such as both accuracies


@dataclass(frozen=True)
class Cell:
    name: str  # its full name is MODULE.NAME
    size: str  # the usual size, in words: "300,000 rows"
    against: str  # the peer or baseline, in words
    target: float | None  # the most that ours over theirs should be
    measure: Callable[[int, Path], Reading]
    median_target: float | None = None  # for the median ratio of the module's cells that have one


def clock() -> float:
    """Wall time, or with --cpu-time the processor time of this process and of the children it waited for."""
    if os.environ.get(CLOCK_VARIABLE) != "cpu":
        return time.perf_counter()
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def seconds(work: Callable[[], object]) -> float:
    began = clock()
    work()
    return clock() - began


def medians(*works: Callable[[], object], budget: float = 3, warm_up: int = 1) -> list[float]:
    """The median seconds of each. They take turns for about `budget` seconds, and at least once.

    The first `warm_up` turns are not counted.
    """
    for _ in range(warm_up):
        for work in works:
            work()
    turns, spent = [], 0.0
    while not turns or spent < budget:
        turns.append([seconds(work) for work in works])
        spent += sum(turns[-1])
    return [statistics.median(own) for own in zip(*turns, strict=True)]


def in_turns(
    ours: Callable[[], object], theirs: Callable[[], object], budget: float = 3, warm_up: int = 1
) -> Reading:
    return Reading(*medians(ours, theirs, budget=budget, warm_up=warm_up))


def python(*arguments: object) -> str:
    """Run a new Python, such as python("-m", "dptrain", "predict", ...), and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"it ended with status {done.returncode}: {done.stderr.strip()[-300:]}")
    return done.stdout
