"""dptrain's step against plain PyTorch's and Opacus's on a GPU, and then the CUDA tests.

It fails if a test fails or if dptrain cannot take a step. A goal that is missed only shows in the table.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import gpu_cells
import torch
from gpu_cells import CELLS, FIXED_LENGTH_ONLY, NO_BF16, Figures
from worker import Failure, Worker

GOAL = 1.15
CONTENDERS = ["plain", "dptrain", "opacus:ghost", "opacus:hooks"]
TESTS = [sys.executable, "-m", "pytest", "--quiet", "-m", "cuda"]
TEST_SECONDS = 300
MOST_TEST_PROCESSES = 8
SETTINGS = """\
All contenders have the same rows, random weights, float32 weights with autocast for 16 bits, and TF32 off.
Images train with SGD and momentum, and texts with Adam, fused on a GPU. ResNet-18 has GroupNorm.
dptrain's step draws a Poisson sample, clips, adds secure noise and updates. Opacus has no secure noise.
Texts have mixed lengths, 48 tokens in the median, and a person has 4 on average. Plain PyTorch sorts a batch
by length, and takes 8,192 tokens at a time."""
LEGEND = f"""\
Time and Memory are over plain PyTorch's, with a goal of {GOAL}x. MB is the peak of GPU tensors.
Host is the time until dptrain's step returns, and plain PyTorch's. It includes any wait for the GPU.
Calls are those of the engine in a step. Set-up makes the rows and the model, and runs the checks."""
HEADER = [
    *["Cell", "Work", "Precision", "Plain", "dptrain", "Time", "Memory", "Host", "Calls"],
    *["Engine and chunk", "Set-up, first step", "Opacus's fastest mode"],
]

Row = dict[str, Figures | Failure]  # by contender


def benchmark(options: argparse.Namespace, device: torch.device) -> Iterator[tuple[str, str, Row]]:
    """Prints lines about the machine and the header, and then yields each cell's name, precision and row."""
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = Path(temporary)
        # A process for each library, since starting one takes longer than most measurements.
        workers = {library(name): Worker() for name in options.contenders}
        for worker in workers.values():
            stack.enter_context(closing(worker))
        print(*prepare(options, workers, device, folder), versions(), SETTINGS, "", sep="\n")
        print(line(HEADER), line(["---"] * len(HEADER)), sep="\n", flush=True)
        for name in options.cells:
            usual = gpu_cells.case_of(name, folder, options.tiny)
            for precision in options.precisions or [usual.precision]:
                case, row = replace(usual, precision=precision), {}
                for contender in options.contenders:
                    profile_as = None
                    if options.profile and contender == "dptrain":
                        profile_as = options.profile, f"{name}, {precision}"
                    row[contender] = workers[library(contender)].call(
                        options.limit, gpu_cells.measure, contender, case, device, profile_as
                    )
                yield name, precision, row


def prepare(
    options: argparse.Namespace, workers: dict[str, Worker], device: torch.device, folder: Path
) -> list[str]:
    """Start the workers and write the language models, all at once. Returns lines about the machine."""
    models = sorted({CELLS[name].model for name in options.cells} - {None})
    calls = [
        (gpu_cells.describe_device, device),
        (gpu_cells.describe_noise, device),
        *((gpu_cells.write_model, model, folder, options.tiny) for model in models),
    ]

    def run(turn: int, worker: Worker) -> list[object]:
        return [worker.call(2 * options.limit, *call) for call in calls[turn :: len(workers)]]

    with ThreadPoolExecutor() as threads:
        facts = [fact for own in threads.map(run, range(len(workers)), workers.values()) for fact in own]
    return [f"Preparing: {explained(fact)}" if isinstance(fact, Failure) else fact for fact in facts if fact]


def library(contender: str) -> str:
    return contender.partition(":")[0]


def run_tests(seconds: float) -> str:
    """The verdict of the CUDA tests."""
    command = list(TESTS)
    if find_spec("xdist"):
        processes = min(MOST_TEST_PROCESSES, max(1, (os.cpu_count() or 1) // 2))
        command += ["--numprocesses", str(processes), "--dist", "worksteal"]
    tests = subprocess.Popen(
        command,
        cwd=Path(__file__).parents[1],
        env={"OMP_NUM_THREADS": "2", **os.environ},
        stdout=sys.__stderr__,
        start_new_session=True,
    )
    try:
        return "FAILED" if tests.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return f"FAILED to end within {seconds:.0f} s; pytest -m cuda runs them without a limit"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(tests.pid, signal.SIGKILL)  # with any processes that they started


def cell(result: Figures | Failure | None) -> str:
    if not isinstance(result, Figures):
        return result.cause if result else "-"
    return f"{result.milliseconds:,.1f} ms" + (f", {result.megabytes:,.0f} MB" if result.megabytes else "")


def explained(failure: Failure) -> str:
    return f"{failure.cause} ({failure.details})" if failure.details else failure.cause


def ratio(row: Row, figure: str) -> str:
    ours, plain = (getattr(row.get(name), figure, None) for name in ("dptrain", "plain"))
    return f"{ours / plain:.3f}x {'met' if ours / plain <= GOAL else 'MISSED'}" if ours and plain else "-"


def details(row: Row) -> list[str]:
    """The columns from Host to Set-up."""
    ours, plain = row.get("dptrain"), row.get("plain")
    if not isinstance(ours, Figures):
        return ["-"] * 4
    host = f"{ours.host_milliseconds:,.1f} ms"
    if isinstance(plain, Figures):
        host += f", {plain.host_milliseconds:,.1f} ms"
    return [
        host,
        f"{ours.calls:.1f}",
        ours.engine,
        f"{ours.set_up_seconds:.1f} s, {ours.first_seconds:.1f} s",
    ]


def best_opacus(row: Row) -> str:
    modes = {name.partition(":")[2]: result for name, result in row.items() if library(name) == "opacus"}
    ran = [mode for mode, result in modes.items() if isinstance(result, Figures)]
    if not ran:
        return "; ".join(dict.fromkeys(map(cell, modes.values()))) or "-"
    best = min(ran, key=lambda mode: modes[mode].milliseconds)
    return f"{cell(modes[best])} ({best})"


def line(words: list[str]) -> str:
    return f"| {' | '.join(words)} |"


def versions() -> str:
    found = []
    for package in ("dptrain", "torch", "triton", "transformers", "opacus"):
        try:
            found.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            found.append(f"no {package}")
    return f"Versions: {', '.join(found)}"


def parsed(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = [name for name in CONTENDERS if library(name) != "opacus" or find_spec("opacus")]
    parser.add_argument("--cells", nargs="+", default=list(CELLS), choices=CELLS)
    parser.add_argument("--contenders", nargs="+", default=installed, choices=CONTENDERS)
    parser.add_argument(
        "--precisions", nargs="+", choices=["fp32", "bf16", "fp16"], help="in place of each cell's own"
    )
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument(
        "--profile",
        type=Path,
        metavar="FOLDER",
        help=f"add torch.profiler's tables of dptrain's step in each cell to FOLDER/{gpu_cells.PROFILES}",
    )
    parser.add_argument(
        "--limit", type=float, default=60, metavar="SECONDS", help="for one contender on one cell"
    )
    parser.add_argument("--tiny", action="store_true", help="try the benchmark on the CPU, without the tests")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> int:
    began, options = time.monotonic(), parsed(arguments)
    if not options.tiny and not torch.cuda.is_available():
        print(f"gpu-check needs a CUDA GPU, and torch {torch.__version__} finds none here.", file=sys.stderr)
        return 1
    os.environ["HF_HUB_OFFLINE"] = "1"  # for the workers and the tests
    reasons, ran = [], True
    for name, precision, row in benchmark(options, torch.device("cpu" if options.tiny else "cuda:0")):
        times = cell(row.get("plain")), cell(row.get("dptrain"))
        ratios = ratio(row, "milliseconds"), ratio(row, "megabytes")
        words = [name, CELLS[name].about, precision, *times, *ratios, *details(row), best_opacus(row)]
        print(line(words), flush=True)
        for contender, result in row.items():
            if isinstance(result, Failure) and result not in (NO_BF16, FIXED_LENGTH_ONLY):
                reasons.append(f"{contender}, {name}, {precision}: {explained(result)}")
                ran = ran and contender != "dptrain"
    print("", LEGEND, *reasons, f"The benchmark took {time.monotonic() - began:.0f} s.", sep="\n", flush=True)
    verdict = "not run" if options.tiny or options.no_tests else run_tests(TEST_SECONDS)
    print(f"CUDA tests: {verdict}")
    return 0 if ran and not verdict.startswith("FAILED") else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
