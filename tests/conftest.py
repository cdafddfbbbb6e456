import os
import random
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import settings
from shortcuts import take_shortcuts

from dptrain.cli.main import main
from dptrain.privacy import randomness
from dptrain.reports.plots import Plot

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("quick")

# The tests run side by side, and their tensors are tiny.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
take_shortcuts()

# What `make quick` runs: the privacy core, the engines, tables and the released run folders.
QUICK = (
    *("gradients/", "test_layering.py", "released/test_run_folders.py", "api/test_lengths.py"),
    *("data/test_table_", "data/test_split_and_people.py", "calibration/test_calibration_fits.py"),
    *("privacy/test_host_noise.py", "privacy/test_sharded_mechanism.py", "training/test_deferred.py"),
    *(f"privacy/test_{name}.py" for name in ("ledger", "noise", "parts", "sampling", "step", "tally")),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK):
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def plots_only_where_they_are_read(request, monkeypatch):
    """Drawing a report's plots takes longer than a tiny run's training."""
    if request.path.name not in ("test_report.py", "test_run_folders.py", "test_using_a_run.py"):
        monkeypatch.setattr(Plot, "svg", lambda plot: b"")
        if request.path.parent.name != "scores":
            monkeypatch.setattr("dptrain.reports.effects_plot.svg", lambda effects: b"")


def reseed(name):
    """Fix every random source of this process, secret keys too, whatever ran before."""
    source = random.Random(f"{os.environ.get('DPTRAIN_TEST_SEED', '0')}/{name}")
    randomness.os = SimpleNamespace(urandom=source.randbytes)
    # Without a GPU, torch.manual_seed would note a whole traceback for later.
    seed_torch = torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed
    for seed in (random.seed, np.random.seed, seed_torch):
        seed(source.getrandbits(32))


def pytest_fixture_setup(fixturedef):
    reseed(fixturedef.argname)


def pytest_runtest_call(item):
    reseed(item.name)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dptrain", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        code = exit.value.code
        return Result(1, out, err + code) if isinstance(code, str) else Result(code or 0, out, err)

    return run
