"""The command imports only what it needs."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.utils import murmurhash3_32

from dptrain.data.readers import digits
from dptrain.tables.category_names import Reading, name_digests

# The command ends the process, so an exit handler reports what it imported.
REPORTING = """
import atexit, gc, sys
atexit.register(lambda: print(*sys.modules) if gc.isenabled() else print("the collector was left paused"))
from dptrain.cli.main import command
command()
"""


def imported(folder, *arguments):
    command = [sys.executable, "-c", REPORTING, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_training_and_scoring_leave_out_the_slow_imports(tmp_path):
    training = imported(tmp_path, "train.steps=2", "hydra.run.dir=run")
    assert "dp_accounting" in training and not training & {"torchvision", "sklearn"}
    np.savez(tmp_path / "rows.npz", x=np.zeros((3, 1, 8, 8), np.uint8))
    scoring = imported(tmp_path, "predict", "run", "rows.npz", "-o", "out.csv")
    assert not scoring & {"torch._dynamo", "dp_accounting", "sklearn", "scipy.stats", "matplotlib"}
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("name", ["", "north", "Zürich 東京 🙂", "a\0b"])
def test_names_keep_the_hash_that_saved_runs_have(name):
    digest = name_digests([name], Reading(murmur=True))[0]
    assert int(digest) >> 32 == murmurhash3_32(name, positive=True)


@pytest.mark.parametrize("file", [digits._FILE, "moved"])
def test_the_digits_are_scikit_learns(file, monkeypatch):
    monkeypatch.setattr(digits, "_FILE", file)
    assert np.array_equal(digits._rows(), np.column_stack(load_digits(return_X_y=True)))
