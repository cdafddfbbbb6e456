"""scripts/gpu_check.py, on the CPU at a tiny size, and with a mock where it asks a GPU."""

import os
import sys
import time
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dptrain.privacy.step import PrivateStep

GPU = torch.device("cuda")


class InThisProcess:
    """In place of a Worker, each of which would import torch and transformers again."""

    def call(self, seconds, function, *arguments):
        return function(*arguments)

    def close(self):
        pass


@pytest.fixture
def check(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    # The script changes these for the rest of its process.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    for script in ("contenders", "language_contenders"):
        monkeypatch.setattr(f"{script}.keep_freed_memory", lambda: None)
    return import_module("gpu_check")


def rows_of(out):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines() if "| " in line][2:]


def test_every_contender_takes_its_steps_in_both_precisions(check, monkeypatch, capsys):
    pytest.importorskip("transformers")
    cases, take, steps, halved = check.gpu_cells.cases, PrivateStep.take, [], set()
    # ResNet-18 has no tiny size, so a small CNN goes the same way in its place.
    small = {"ResNet-18": replace(cases(Path(), True)["ResNet-18"], overrides=["model=lenet5"])}
    monkeypatch.setattr(check.gpu_cells, "cases", lambda *arguments: cases(*arguments) | small)
    monkeypatch.setattr(check, "Worker", InThisProcess)
    monkeypatch.setattr(PrivateStep, "take", lambda *arguments: steps.append(1) or take(*arguments))
    timed, unwatched = check.gpu_cells.contenders.timed, check.gpu_cells.measure

    def measure(name, case, device):
        def note(layer, inputs, output):
            if getattr(output, "dtype", None) == torch.bfloat16:
                halved.add((name.partition(":")[0], str(case.overrides), case.precision))

        def watched(step, device):
            with torch.nn.modules.module.register_module_forward_hook(note):
                return timed(step, device)

        monkeypatch.setattr(check.gpu_cells.contenders, "timed", watched)
        return unwatched(name, case, device)

    monkeypatch.setattr(check.gpu_cells, "measure", measure)
    assert check.main(["--tiny"]) == 0
    rows, names = (
        rows_of(capsys.readouterr().out),
        ["plain", "dptrain", *["opacus"] * bool(find_spec("opacus"))],
    )
    assert [row[:3:2] for row in rows] == [
        [m, p] for m in ("ResNet-18", "ViT", "GPT-2") for p in ("fp32", "bf16")
    ]
    assert all(
        " ms" in row[3] and " ms" in row[4] and (" ms" in row[7]) == ("opacus" in names) for row in rows
    )
    assert sorted((name, precision) for name, _, precision in halved) == sorted(
        (name, "bf16") for name in names for _ in range(3)
    )
    assert len(steps) == 12 and os.environ["HF_HUB_OFFLINE"] == "1"


def test_without_a_gpu_it_says_so(check, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert check.main([]) == 1
    out, err = capsys.readouterr()
    assert out == "" and "needs a CUDA GPU" in err and len(err.splitlines()) == 1


@pytest.mark.parametrize(
    ("tests", "broken", "status"), [(0, "opacus", 0), (1, "opacus", 1), (0, "dptrain", 1)]
)
def test_a_failure_costs_only_its_own_cell(check, monkeypatch, capsys, tests, broken, status):
    """On an old card, whose memory and clock are made up."""
    card = SimpleNamespace(peak=0, milliseconds=0, held=50 << 20)

    def build(name, case, device, rows=None):
        name = name.partition(":")[0]
        if name == broken and case.batch != 128:
            raise torch.OutOfMemoryError if case.batch == 64 else ValueError("no such layer")
        card.peak = 1 << 40  # of the set-up, which does not count
        milliseconds, megabytes = {"plain": (100, 1000), "dptrain": (115, 1151), "opacus": (300, 5000)}[name]

        def step():
            card.milliseconds += milliseconds
            card.peak = max(card.peak, card.held + (megabytes << 20))

        return step

    def timed(step, device):
        card.milliseconds = 0
        step()
        return card.milliseconds / 1000

    mocks = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
        "synchronize": lambda: None,
        "memory_allocated": lambda: card.held,
        "max_memory_allocated": lambda: card.peak,
        "reset_peak_memory_stats": lambda: setattr(card, "peak", 0),
        "mem_get_info": lambda device: (15 << 30, 16 << 30),
        "get_device_properties": lambda device: SimpleNamespace(
            name="T4", major=7, minor=5, total_memory=16 << 30
        ),
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    for target, mock in {
        "torch.backends.cudnn.version": lambda: 9,
        "contenders.timed": timed,
        "contenders.build": build,
        "contenders.dptrain": lambda case, device, rows: build("dptrain", case, device),
        "language_contenders.build": build,
        "gpu_cells.gc": SimpleNamespace(collect=lambda: None),
        "gpu_cells.write_gpt2": lambda *_: None,
        "gpu_cells.device_notes": lambda device: ["Triton is missing."] * tests,
        "gpu_check.Worker": InThisProcess,
        "gpu_check.TESTS": [sys.executable, "-c", f"exit({tests})"],
    }.items():
        monkeypatch.setattr(target, mock)
    assert check.main([]) == status
    out = capsys.readouterr().out
    rows, column = rows_of(out), 7 if broken == "opacus" else 4
    assert rows[0][3:7] == ["100.0 ms, 1,000 MB", "115.0 ms, 1,151 MB", "1.150x met", "1.151x MISSED"]
    assert [row[column] for row in rows[1:]] == ["no bf16", "out of memory", "no bf16", "fails", "no bf16"]
    assert rows[4][3] == rows[0][3] and "GPT-2 124M, fp32: fails (ValueError: no such layer)" in out
    assert "GPU: T4" in out and f"torch {torch.__version__.partition('+')[0]}" in out
    assert ("NOT in use. Triton is missing." if tests else "Noise kernel: in use") in out
    assert out.endswith("CUDA tests: FAILED\n" if tests else "CUDA tests: passed\n")


def test_a_worker_that_hangs_dies_or_fails_is_replaced(check):
    worker = check.Worker()
    try:
        first = worker.call(60, os.getpid)
        assert worker.call(60, os.getpid) == first != os.getpid()
        assert worker.call(0.1, time.sleep, 60).cause == "over 0 s"
        with pytest.raises(ProcessLookupError):
            os.kill(first, 0)
        assert worker.call(60, os._exit, 1).cause == "crashed"
        assert worker.call(60, int, "x").details.startswith("ValueError")
        assert worker.call(60, int, "7") == 7
    finally:
        worker.close()


def test_it_keeps_to_ten_minutes_even_if_everything_hangs(check, monkeypatch):
    clock, limits = SimpleNamespace(now=0.0), []

    def hang(self, seconds, *_):
        limits.append(seconds)
        clock.now += seconds + 1  # ending the process takes a second at most
        return check.Failure("late")

    monkeypatch.setattr(check.Worker, "call", hang)
    monkeypatch.setattr(check, "time", SimpleNamespace(monotonic=lambda: clock.now))
    check.benchmark(GPU, check.BENCHMARK_ENDS)
    assert len(limits) == 27 and min(limits) >= check.SHORTEST - 1
    assert clock.now <= check.BENCHMARK_ENDS + 1 < check.TESTS_END < 600
    monkeypatch.setattr(check, "TESTS", [sys.executable, "-c", "import time; time.sleep(60)"])
    assert check.run_tests(0.1).startswith("FAILED to end")
