"""Running the installed dptrain, each time in a process of its own."""

import json
import multiprocessing
import os
import re
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

PROCESSES = multiprocessing.get_context("forkserver")


def command(arguments: list[str], folder: str, log: str) -> None:
    os.chdir(folder)
    torch.set_num_threads(1)
    sys.stdout = Path(log, "out").open("w", buffering=1)  # noqa: SIM115
    sys.stderr = Path(log, "err").open("w", buffering=1)  # noqa: SIM115
    sys.argv, sys.dont_write_bytecode = ["dptrain", *arguments], True
    runpy.run_module("dptrain", run_name="__main__")


def dptrain(*arguments: str, status: int = 0, stop_with: signal.Signals | None = None) -> str:
    """What the command prints. `stop_with` is sent when the ledger is charged after the first epoch."""
    with tempfile.TemporaryDirectory() as log:
        process = PROCESSES.Process(target=command, args=(arguments, os.getcwd(), log))
        process.start()
        if stop_with:
            while process.is_alive() and not Path("run/metrics.jsonl").exists():
                time.sleep(0.0002)
            size = Path("run/ledger.jsonl").stat().st_size
            while process.is_alive() and Path("run/ledger.jsonl").stat().st_size == size:
                time.sleep(0.0002)
            os.kill(process.pid, stop_with)
            status = -stop_with if stop_with == signal.SIGKILL else 128 + stop_with
        process.join()
        out, err = (Path(log, name).read_text() for name in ("out", "err"))
    assert process.exitcode == status, f"dptrain {' '.join(arguments)} gave {process.exitcode}: {err}"
    return err if status else out


def run_until_step(overrides: list[str], folder: str, step: int) -> None:
    from dptrain import run

    os.chdir(folder)
    torch.set_num_threads(1)
    run(overrides, callback=lambda line: line["step"] >= step)


def end_early(overrides: list[str], step: int) -> None:
    """Train from Python, with a callback that ends the run at that step."""
    process = PROCESSES.Process(target=run_until_step, args=(overrides, os.getcwd(), step))
    process.start()
    process.join()
    assert process.exitcode == 0


def write_json(name: str, record: dict) -> None:
    """One line for each list of plain values."""
    text = re.sub(
        r"\[\n[^\[\]{}]*\n *\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(record, indent=1)
    )
    Path(name).write_text(text + "\n")
