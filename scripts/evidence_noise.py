"""How far a run's noised test metrics are from the exact ones, on simulated scores.

    python scripts/evidence_noise.py

Prints a table in docs/figures.md. Nothing is trained: the scores are those of a calibrated model.
"""

import numpy as np
import torch
from scipy.special import expit

from dptrain.data.encoding import Encoding
from dptrain.objectives.classification import Classification
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

MULTIPLIER = 3.73  # of one Gaussian release at epsilon 1 and delta 1e-5
RELEASES = 400
METRICS = ("accuracy", "auroc", "brier", "calibration_error", "average_precision", "mean_risk")
CASES = ((1000, -2.0), (2000, -2.0), (6500, -2.0), (2000, -5.5), (20000, -5.5))  # test rows, mean logit


def row(rows: int, mean_logit: float) -> list[str]:
    """Each metric's median interval, and the share of the given figures that held the exact one."""
    random, objective, encoding = np.random.default_rng(0), Classification(), Encoding([1], ["no", "yes"])
    logits = random.normal(mean_logit, 2.3, rows)
    outputs, truth = np.stack([np.zeros(rows), logits], axis=1), 1 * (random.random(rows) < expit(logits))
    exact = objective.metrics(torch.from_numpy(outputs), torch.from_numpy(truth), encoding, final=False)
    results = {"loss": np.zeros(rows), "outputs": outputs, "targets": truth}
    budgets = (Statistics(MULTIPLIER, Keystream(new_key(), "test")) for _ in range(RELEASES))
    found = [objective.noised_metrics(results, encoding, Tally.of(each, rows, None)) for each in budgets]
    cells, held = [f"{rows:,}", f"{truth.mean():.0%}"], []
    for name in METRICS:
        given = [each[name] for each in found if not each[name].drowned]
        held += [abs(each.value - exact[name]) <= each.interval for each in given]
        cells.append(
            f"{np.median([each.interval for each in given]):.3f}" if 2 * len(given) > RELEASES else "drowned"
        )
    return [*cells, f"{np.mean(held):.0%}"]


if __name__ == "__main__":
    for cells in (["test rows", "cases", *METRICS, "held"], *(row(*case) for case in CASES)):
        print("|", " | ".join(cells), "|")
