"""scripts/gpu_check.py, on the CPU at a tiny size, and with a mock where it asks a GPU."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch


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
    """The table's rows by cell, and each row's words by column."""
    header, _, *rows = (line[2:-2].split(" | ") for line in out.splitlines() if line.startswith("| "))
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_every_cell_runs_in_its_own_precision(check, monkeypatch, capsys, tmp_path):
    pytest.importorskip("transformers")
    monkeypatch.setattr(check, "Worker", InThisProcess)
    monkeypatch.setattr(check, "ThreadPoolExecutor", lambda: ThreadPoolExecutor(1))
    seconds, unwatched, halved = check.gpu_cells._seconds, check.gpu_cells.measure, set()

    def measure(name, case, *more):
        def note(layer, inputs, output):
            if getattr(output, "dtype", None) == torch.bfloat16:
                halved.add((name, str(case.overrides), case.precision))

        def watched(*arguments):
            with torch.nn.modules.module.register_module_forward_hook(note):
                return seconds(*arguments)

        monkeypatch.setattr(check.gpu_cells, "_seconds", watched)
        return unwatched(name, case, *more)

    monkeypatch.setattr(check.gpu_cells, "measure", measure)
    assert check.main(["--tiny", "--contenders", "plain", "dptrain"]) == 0
    rows = rows_of(capsys.readouterr().out)
    assert list(rows) == list(check.CELLS)
    assert all(" ms" in row["Plain"] and " ms" in row["dptrain"] for row in rows.values())
    in_bf16 = [row for row in rows.values() if row["Precision"] == "bf16"]
    assert [precision for name, _, precision in halved if name == "plain"] == ["bf16"] * len(in_bf16)
    assert {precision for name, _, precision in halved if name == "dptrain"} == {"bf16"}
    assert os.environ["HF_HUB_OFFLINE"] == "1"


def test_a_chosen_cell_is_profiled_and_its_calls_are_counted(check, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(check, "Worker", InThisProcess)
    monkeypatch.setattr("contenders.new_key", lambda: bytes(32))
    chosen = ["--cells", "mlp", "--contenders", "dptrain", "--precisions", "bf16"]
    assert check.main(["--tiny", *chosen, "--profile", str(tmp_path / "new")]) == 0
    (row,) = rows_of(capsys.readouterr().out).values()
    assert (row["Precision"], row["Plain"], row["Calls"]) == ("bf16", "-", "1.0")
    profile = (tmp_path / "new" / "profiles.txt").read_text()
    assert profile.startswith("# mlp, bf16") and "aten::" in profile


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

    def build(name, case, device):
        name = name.partition(":")[0]
        if name == broken and case.batch != 256:
            raise torch.OutOfMemoryError if case.batch == 128 else ValueError("no such layer")
        card.peak = 1 << 40  # of the set-up, which does not count
        milliseconds, megabytes = {"plain": (100, 1000), "dptrain": (114, 1151), "opacus": (300, 5000)}[name]

        def step():
            card.milliseconds += milliseconds
            card.peak = max(card.peak, card.held + (megabytes << 20))

        return step

    def trainer_for(case, device):
        problem = SimpleNamespace(engine_name="fast", chunk_rows=64)
        return SimpleNamespace(step=build("dptrain", case, device), problem=problem)

    mocks = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
        "synchronize": lambda: None,
        "empty_cache": lambda: None,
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
        "gpu_cells.time": SimpleNamespace(perf_counter=lambda: card.milliseconds / 1000),
        "contenders.build": build,
        "contenders.trainer_for": trainer_for,
        "contenders.engine_calls": lambda trainer: nullcontext([]),
        "language_contenders.build": build,
        "gpu_cells.gc": SimpleNamespace(collect=lambda: None),
        "gpu_cells.write_model": lambda *_: None,
        "gpu_cells.device_notes": lambda device: ["Triton is missing."] * tests,
        "gpu_check.Worker": InThisProcess,
        "gpu_check.TESTS": [sys.executable, "-c", f"exit({tests})"],
    }.items():
        monkeypatch.setattr(target, mock)
    chosen = ["--contenders", "plain", "dptrain", "opacus:hooks", "--cells", "mlp", "resnet18", "gpt2"]
    assert check.main([*chosen, "--precisions", "bf16", "fp16"]) == status
    out = capsys.readouterr().out
    rows, column = rows_of(out), "Opacus's fastest mode" if broken == "opacus" else "dptrain"
    figures = [rows["mlp"][name] for name in ("Plain", "dptrain", "Time", "Memory")]
    assert figures == ["100.0 ms, 1,000 MB", "114.0 ms, 1,151 MB", "1.140x met", "1.151x MISSED"]
    assert [rows[name][column] for name in ("resnet18", "gpt2")] == ["out of memory", "fails"]
    assert rows["gpt2"]["Plain"] == figures[0] and "gpt2, fp16: fails (ValueError: no such layer)" in out
    assert out.count("| bf16 | no bf16 | no bf16 |") == 3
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


def test_tests_that_hang_are_ended(check, monkeypatch):
    monkeypatch.setattr(check, "TESTS", [sys.executable, "-c", "import time; time.sleep(60)"])
    assert check.run_tests(0.1).startswith("FAILED to end")
