"""The releases after the last step: the calibration, and under privacy.scope=folder the test metrics."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dptrain.gradients.precision import exact_gradients
from dptrain.objectives.metrics import finite
from dptrain.objectives.noised import Estimates
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger, Release
from dptrain.privacy.randomness import Keystream, SecretGenerators
from dptrain.privacy.statistics import Statistics
from dptrain.training.trainer import Trainer

CALIBRATION, TEST_METRICS = "calibration", "test metrics"  # the releases' names in the ledger


def has_ended(ledger: Ledger) -> bool:
    """Whether the ledger holds one of these releases. The weights that it is of must then stay the last."""
    return CALIBRATION in ledger.releases or TEST_METRICS in ledger.releases


def noised_calibration(trainer: Trainer, key: bytes) -> dict[str, Any]:
    """The calibration of the trainer's final weights, as the Gaussian release that its plan pays for."""
    (charge,), size = trainer.plan.calibration_charges(), trainer.plan.size
    with _final_weights(trainer, Keystream(key, "training rows")):
        return trainer.problem.fit_calibration(
            Statistics(charge.multiplier, Keystream(key, CALIBRATION)), size
        )


def noised_metrics(trainer: Trainer, multiplier: float, key: bytes) -> Estimates:
    """The metrics of the trainer's final weights, as one Gaussian release that the caller must charge."""
    with _final_weights(trainer, Keystream(key, "test rows")):
        return trainer.problem.noised_metrics(Statistics(multiplier, Keystream(key, TEST_METRICS)))


@contextmanager
def _final_weights(trainer: Trainer, stream: Keystream) -> Iterator[None]:
    # A Dataset may be random, and one more item would shift every later item's known draws.
    generators = SecretGenerators(stream, trainer.layout.device)
    with trainer.average.applied(), exact_gradients(), generators.in_use():
        yield


def score(estimates: Estimates) -> float:
    """The metric that a run is judged by, signed so that higher is better. A drowned one counts too."""
    estimate = estimates[min(estimates, key=lambda name: name == "test_loss")]
    if math.isnan(estimate.value):
        return -math.inf
    return estimate.value if estimate.higher_is_better else -estimate.value


def as_release(estimates: Estimates, charges: list[Charge], ended_early: bool = False) -> Release:
    """For the ledger. `metrics` holds the summary's fields: each metric, or None, with its interval."""
    fields: dict[str, Any] = {}
    for name, estimate in estimates.items():
        fields[name] = None if estimate.drowned else estimate.value
        if not isinstance(estimate.value, dict):  # whose parts have intervals of their own
            fields[f"{name}_interval"] = finite(float(estimate.interval))
    clear = {name: estimate for name, estimate in estimates.items() if not estimate.drowned}
    fields |= {
        "drowned_metrics": [name for name in estimates if name not in clear],
        "metric_caps": {name: estimate.cap for name, estimate in clear.items() if estimate.cap is not None},
    }
    return Release({"metrics": fields, "ended_early": ended_early}, charges)
