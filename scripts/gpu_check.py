"""The CUDA tests, and dptrain's step against plain PyTorch's and Opacus's on a GPU, in under ten minutes.

It fails if a test fails or if dptrain cannot take a step. A goal that is missed only shows in the table.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import gpu_cells
import torch
from gpu_cells import NO_BF16, Figures
from worker import Failure, Worker

GOAL = 1.15
# Seconds from the start. The tests get what the benchmark leaves, and the last half minute is for imports.
BENCHMARK_ENDS, TESTS_END = 390, 570
# A measurement may take the longest of these, as long as that leaves each later one the shortest.
SHORTEST, LONGEST = 8, 75
PRECISIONS = ["fp32", "bf16"]
# Each group shares a process, since starting one takes longer than most measurements.
GROUPS = [["plain"], ["dptrain"], ["opacus:ghost", "opacus:hooks"]]
TESTS = [sys.executable, "-m", "pytest", "--quiet", "-m", "cuda"]
SETTINGS = """\
All contenders have the same batch, random weights, float32 weights with autocast for bf16, and TF32 off.
All weights train, with SGD and momentum, or Adam for GPT-2, fused on a GPU. ResNet-18 has GroupNorm.
dptrain's step samples (at rate 1), clips, adds secure noise and updates. Opacus has no secure noise."""
LEGEND = f"Time and Memory are over plain PyTorch's, with a goal of {GOAL}x. MB is the peak of GPU tensors."
HEADER = ["Model", "Batch", "Precision", "Plain", "dptrain", "Time", "Memory", "Opacus's fastest mode"]

Row = dict[str, Figures | Failure]  # by contender


class Schedule:
    """Time limits for a number of calls, which together keep to a deadline."""

    def __init__(self, calls: int, deadline: float) -> None:
        self._later, self._deadline = calls, deadline

    def call(self, worker: Worker, function: Callable, *arguments: object) -> object:
        self._later -= 1
        seconds = min(LONGEST, self._deadline - time.monotonic() - SHORTEST * self._later)
        return worker.call(seconds, function, *arguments) if seconds > 0 else Failure("no time left")


def benchmark(device: torch.device, deadline: float) -> tuple[list[str], dict[tuple[str, str, str], Row]]:
    """Lines about the machine, and a row for each model, batch and precision."""
    tiny, facts = device.type == "cpu", []
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            (name, " x ".join(map(str, [case.batch, *case.shape])), precision): replace(
                case, precision=precision
            )
            for name, case in gpu_cells.cases(Path(folder), tiny).items()
            for precision in PRECISIONS
        }
        preparations = {
            "plain": [(gpu_cells.describe_device, device), (gpu_cells.write_gpt2, Path(folder), tiny)],
            "dptrain": [(gpu_cells.describe_noise, device)],
        }
        calls = len(cases) * sum(map(len, GROUPS)) + sum(map(len, preparations.values()))
        schedule, rows = Schedule(calls, deadline), {key: {} for key in cases}
        for group in GROUPS:
            with closing(Worker()) as worker:
                for function, *arguments in preparations.get(group[0], []):
                    fact = schedule.call(worker, function, *arguments)
                    facts.append(
                        f"{function.__name__}: {explained(fact)}" if isinstance(fact, Failure) else fact
                    )
                for name in group:
                    for key, case in cases.items():
                        rows[key][name] = schedule.call(worker, gpu_cells.measure, name, case, device)
                        print(
                            f"{name}, {key[0]}, {key[2]}: {cell(rows[key][name])}",
                            file=sys.stderr,
                            flush=True,
                        )
    return list(filter(None, facts)), rows


def run_tests(seconds: float) -> str:
    """The verdict of the CUDA tests."""
    tests = subprocess.Popen(
        TESTS, cwd=Path(__file__).parents[1], stdout=sys.__stderr__, start_new_session=True
    )
    try:
        return "FAILED" if tests.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return f"FAILED to end within {seconds:.0f} s; pytest -m cuda runs them without a limit"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(tests.pid, signal.SIGKILL)  # with any processes that they started


def cell(result: Figures | Failure) -> str:
    if isinstance(result, Failure):
        return result.cause
    return f"{result.milliseconds:,.1f} ms" + (f", {result.megabytes:,.0f} MB" if result.megabytes else "")


def explained(failure: Failure) -> str:
    return f"{failure.cause} ({failure.details})" if failure.details else failure.cause


def ratio(row: Row, figure: str) -> str:
    ours, plain = (getattr(row[name], figure, None) for name in ("dptrain", "plain"))
    return f"{ours / plain:.3f}x {'met' if ours / plain <= GOAL else 'MISSED'}" if ours and plain else "-"


def best_opacus(row: Row) -> str:
    modes = {
        name.removeprefix("opacus:"): result for name, result in row.items() if name.startswith("opacus")
    }
    ran = [mode for mode, result in modes.items() if isinstance(result, Figures)]
    if not ran:
        return "; ".join(dict.fromkeys(map(cell, modes.values())))
    best = min(ran, key=lambda mode: modes[mode].milliseconds)
    return f"{cell(modes[best])} ({best})"


def table(rows: dict[tuple[str, str, str], Row]) -> list[str]:
    """In Markdown, with the reason for each failure below it."""
    lines, reasons = [HEADER], []
    for key, row in rows.items():
        ratios = ratio(row, "milliseconds"), ratio(row, "megabytes")
        lines.append([*key, cell(row["plain"]), cell(row["dptrain"]), *ratios, best_opacus(row)])
        reasons += [
            f"{name}, {key[0]}, {key[2]}: {explained(result)}"
            for name, result in row.items()
            if isinstance(result, Failure) and result != NO_BF16
        ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return [*(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines), "", LEGEND, *reasons]


def versions() -> str:
    found = []
    for package in ("dptrain", "torch", "triton", "transformers", "opacus"):
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            found.append(f"no {package}")
    return f"Versions: {', '.join(found)}"


def main(arguments: list[str]) -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="try the benchmark on the CPU, without the tests")
    tiny = parser.parse_args(arguments).tiny
    if not tiny and not torch.cuda.is_available():
        print(f"gpu-check needs a CUDA GPU, and torch {torch.__version__} finds none here.", file=sys.stderr)
        return 1
    os.environ["HF_HUB_OFFLINE"] = "1"  # for the workers and the tests
    facts, rows = benchmark(torch.device("cpu" if tiny else "cuda:0"), began + BENCHMARK_ENDS)
    verdict = "not run" if tiny else run_tests(began + TESTS_END - time.monotonic())
    print("", *facts, versions(), SETTINGS, "", *table(rows), "", f"CUDA tests: {verdict}", sep="\n")
    ran = all(isinstance(row["dptrain"], Figures) or row["dptrain"] == NO_BF16 for row in rows.values())
    return 0 if ran and not verdict.startswith("FAILED") else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
