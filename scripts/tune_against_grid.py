"""The accuracy of `dptrain tune` against a grid that divides the same budget, on scikit-learn's digits.

    python scripts/tune_against_grid.py

Both choose by noised scores on rows held out from the training file. The chosen model is then measured
exactly, on a fifth of the digits that neither has seen.
"""

import argparse
import contextlib
import io
import itertools
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from sklearn.datasets import load_digits

import dptrain
from dptrain.cli.training_commands import tune
from dptrain.privacy.accounting import spent
from dptrain.privacy.ledger import Ledger

EPSILON, DELTA = 3.0, 1e-5
GRIDS = [
    {"optimizer.lr": [0.01, 0.1, 1]},
    {"optimizer.lr": [0.003, 0.01, 0.03, 0.1, 0.3], "train.epochs": [10, 30]},
]


def accuracy(run: Path, work: Path) -> float:
    return 100 * dptrain.load(run).evaluate(work / "unseen.npz")["test_accuracy"]


def tuned(grid: dict, shared: list[str], work: Path, place: Path) -> tuple[float, float]:
    """The chosen model's accuracy, and the epsilon that it would have had alone."""
    lists = [f"{key}={','.join(map(str, values))}" for key, values in grid.items()]
    with contextlib.redirect_stdout(io.StringIO()):
        tune([*shared, *lists, f"privacy.epsilon={EPSILON}", f"hydra.run.dir={place}"])
    return accuracy(place, work), json.loads((place / "summary.json").read_text())["search"]["run_epsilon"]


def gridded(grid: dict, shared: list[str], work: Path, place: Path) -> tuple[float, float, float]:
    """The best model's accuracy, each run's epsilon, and that of all the runs."""
    combinations = [list(map("{}={}".format, grid, values)) for values in itertools.product(*grid.values())]
    each = get_epsilon_gaussian(get_sigma_gaussian(EPSILON, DELTA) * len(combinations) ** 0.5, DELTA)
    runs = [
        dptrain.run([*shared, *words, f"privacy.epsilon={each}", f"hydra.run.dir={place}/{number}"])
        for number, words in enumerate(combinations)
    ]
    best = max(runs, key=lambda summary: summary["test_accuracy"] or 0)
    charges = [charge for run in runs for charge in Ledger(Path(run["run_dir"], "ledger.jsonl")).charges]
    return accuracy(Path(best["run_dir"]), work), each, spent(charges, DELTA).epsilon


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    x, y = load_digits(return_X_y=True)
    unseen = np.arange(len(y)) % 5 == 0
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        np.savez(work / "rows.npz", x=x[~unseen] / 16, y=y[~unseen])
        np.savez(work / "unseen.npz", x=x[unseen] / 16, y=y[unseen])
        # The classes and the size are declared, or the grid would pay for them in every run.
        shared = ["dataset=arrays", f"dataset.path={work}/rows.npz", "model=linear"]
        shared += ["dataset.classes=10", "dataset.size=1150"]
        for number, grid in enumerate(GRIDS):
            print(grid)
            for method in (tuned, gridded):
                places = (work / f"{method.__name__}-{number}-{repeat}" for repeat in range(repeats))
                scores, *epsilons = zip(*(method(grid, shared, work, place) for place in places), strict=True)
                print(
                    f"  {method.__name__}: mean {statistics.mean(scores):.1f}% (standard error "
                    f"{statistics.stdev(scores) / repeats**0.5:.1f}), "
                    f"median {statistics.median(scores):.1f}%, worst {min(scores):.1f}%; "
                    f"epsilon {', '.join(f'{max(each):.3f}' for each in epsilons)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
