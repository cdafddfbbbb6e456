"""Every interface of dptrain beside its peer or baseline, at a usual size and at ten times that.

It prints one table, with the worst gap first. Run it alone on the machine, and trust its ratios more than its
times. The cells are in scripts/interfaces/, whose __init__.py says how to add one.
"""

import argparse
import compileall
import math
import multiprocessing
import os
import pkgutil
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import interfaces
from interfaces import Cell, Reading
from worker import Failure

import dptrain
from dptrain.errors import brief

SCALES = {"usual": [1], "tenfold": [10], "both": [1, 10]}
HEADER = ["Cell", "Size", "dptrain", "Against", "Theirs", "Ratio", "Target", "Note"]
SKIPPED = "skipped"
# Imported once, by the process from which each measurement's is forked.
PRELOADED = ["torch", "torch._dynamo", "contenders", "torchvision", "transformers.modeling_utils"]


@dataclass(frozen=True)
class Row:
    name: str
    cell: Cell
    scale: int
    result: Reading | Failure

    @property
    def failed(self) -> bool:
        return isinstance(self.result, Failure) and self.result.cause != SKIPPED

    @property
    def gap(self) -> float:
        """The ratio over its target. A cell without a target is held to its peer."""
        if isinstance(self.result, Failure):
            return math.inf if self.failed else 0
        return self.result.ours / self.result.theirs / (self.cell.target or 1)

    def words(self) -> list[str]:
        cell, result = self.cell, self.result
        size = cell.size if self.scale == 1 else f"{self.scale} x {cell.size}"
        if isinstance(result, Failure):
            return [self.name, size, result.cause, cell.against, "-", "-", "-", result.details]
        target = "-"
        if cell.target is not None:
            target = f"{cell.target:g}, {'met' if self.gap <= 1 else 'MISSED'}"
        ours, theirs = amount(result.ours, result.unit), amount(result.theirs, result.unit)
        ratio = f"{result.ours / result.theirs:.2f}"
        return [self.name, size, ours, cell.against, theirs, ratio, target, result.note]


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        return amount(1000 * value, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def find_cells(patterns: list[str]) -> dict[str, Cell]:
    """By full name: those of the modules that are named, and those that match a pattern."""
    cells = {}
    for module in pkgutil.iter_modules(interfaces.__path__):
        if any(fnmatch(module.name, pattern.partition(".")[0]) for pattern in patterns):
            for cell in getattr(import_module(f"interfaces.{module.name}"), "CELLS", []):
                cells[f"{module.name}.{cell.name}"] = cell
    return {name: cell for name, cell in cells.items() if any(matches(name, each) for each in patterns)}


def matches(name: str, pattern: str) -> bool:
    return fnmatch(name, pattern) or fnmatch(name, f"{pattern}.*")


def measure_here(name: str, scale: int, folder: Path) -> Reading | Failure:
    os.chdir(folder)
    warnings.simplefilter("ignore")
    try:
        with redirect_stdout(sys.stderr):  # only the table goes to standard output
            return find_cells([name])[name].measure(scale, folder)
    except ModuleNotFoundError as error:
        if str(error.name).startswith("dptrain"):
            return Failure("fails", brief(error))
        return Failure(SKIPPED, f"{error.name} is not installed")
    except Exception as error:
        traceback.print_exc()
        return Failure("fails", brief(error))


def measure(name: str, scale: int) -> Reading | Failure:
    """In a new process, so that no cell gets another's caches or settings."""
    if sys.platform == "linux":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
    else:
        context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(measure_here, name, scale, Path(folder)).result()
        except BrokenProcessPool:
            return Failure("crashed", "its process died; memory may have run out")


def median_rows(rows: list[Row]) -> list[Row]:
    """For each module and size, the median ratio of the cells that have a target for it."""
    groups = defaultdict(list)
    for row in rows:
        if row.cell.median_target is not None and isinstance(row.result, Reading):
            groups[row.name.partition(".")[0], row.scale].append(row)
    medians = []
    for (module, scale), group in groups.items():
        ratio = statistics.median(row.result.ours / row.result.theirs for row in group)
        cell = replace(group[0].cell, target=group[0].cell.median_target)
        medians.append(
            Row(f"{module}, median", cell, scale, Reading(ratio, 1, "x", f"of {len(group)} cells"))
        )
    return medians


def line(words: list[str]) -> str:
    return f"| {' | '.join(words)} |"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=["*"], help="modules, cells or patterns: 'own_loop.t*'")
    parser.add_argument("--size", choices=SCALES, default="both")
    parser.add_argument("--list", action="store_true", help="print the cells' names, and measure nothing")
    parser.add_argument(
        "--cpu-time", action="store_true", help="use processor time, which is fairer on a busy machine"
    )
    options = parser.parse_args(arguments)
    cells = find_cells(options.cells)
    for pattern in options.cells:
        if not any(matches(name, pattern) for name in cells):
            parser.error(f"no cell matches {pattern}; --list shows them all")
    if options.list:
        print(*cells, sep="\n")
        return 0
    if options.cpu_time:
        os.environ[interfaces.CLOCK_VARIABLE] = "cpu"
    rows = []
    for scale in SCALES[options.size]:
        for name, cell in cells.items():
            began = time.monotonic()
            rows.append(Row(name, cell, scale, measure(name, scale)))
            print(
                f"{line(rows[-1].words())} in {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True
            )
    rows += median_rows(rows)
    rows.sort(key=lambda row: row.gap, reverse=True)
    print("", line(HEADER), line(["---"] * len(HEADER)), *(line(row.words()) for row in rows), sep="\n")
    return int(any(row.failed for row in rows))


if __name__ == "__main__":
    # As an install does. Where Python writes no bytecode, each new process would compile the package again.
    compileall.compile_dir(Path(dptrain.__file__).parent, quiet=2)
    sys.exit(main(sys.argv[1:]))
