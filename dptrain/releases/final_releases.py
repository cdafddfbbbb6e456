"""The releases that measure the weights: the looks, and at the end the calibration and the test metrics."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dptrain.gradients.precision import exact_gradients
from dptrain.metrics.common import finite
from dptrain.metrics.noised_estimates import Estimates
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger, Release
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, SecretGenerators
from dptrain.privacy.statistics import Statistics
from dptrain.training.trainer import Trainer

CALIBRATION, TEST_METRICS = "calibration", "test metrics"  # the releases' names in the ledger


def look_name(step: int) -> str:
    """The name in the ledger of the look after that step."""
    return f"look after step {step}"


def unpaid_test_charges(plan: Plan, ledger: Ledger) -> list[Charge]:
    """What the looks and the test metrics that are not in the ledger yet will cost."""
    if plan.test_multiplier is None or TEST_METRICS in ledger.releases:
        return []
    looks = [plan.look_charge() for step in plan.looks if look_name(step) not in ledger.releases]
    return [*looks, plan.final_metrics_charge()]


def has_ended(ledger: Ledger) -> bool:
    """Whether the ledger holds one of the last releases. The weights must then stay as they are."""
    return CALIBRATION in ledger.releases or TEST_METRICS in ledger.releases


def noised_calibration(trainer: Trainer, key: bytes) -> dict[str, Any]:
    """The calibration of the trainer's final weights, as the Gaussian release that its plan pays for."""
    (charge,), size = trainer.plan.calibration_charges(), trainer.plan.size
    with _measuring(trainer, Keystream(key, "training rows")):
        return trainer.problem.fit_calibration(
            Statistics(charge.multiplier, Keystream(key, CALIBRATION)), size
        )


def noised_look(trainer: Trainer, key: bytes) -> Release:
    """The leading metric of the trainer's present weights with its interval, and what that costs."""
    charge, name = trainer.plan.look_charge(), look_name(trainer.steps_done)
    with _measuring(trainer, Keystream(key, f"test rows of the {name}")):
        estimates = trainer.problem.noised_look(Statistics(charge.multiplier, Keystream(key, name)))
    fields: dict[str, float] = {}
    for metric, estimate in estimates.items():
        if math.isfinite(estimate.value) and math.isfinite(estimate.interval):
            fields |= {metric: estimate.value, f"{metric}_interval": float(estimate.interval)}
    return Release(fields, [charge])


def noised_metrics(trainer: Trainer, key: bytes) -> Estimates:
    """The metrics of the trainer's final weights, as the Gaussian release that the caller must charge."""
    multiplier = trainer.plan.final_metrics_charge().multiplier
    with _measuring(trainer, Keystream(key, "test rows")):
        return trainer.problem.noised_metrics(Statistics(multiplier, Keystream(key, TEST_METRICS)))


@contextmanager
def _measuring(trainer: Trainer, stream: Keystream) -> Iterator[None]:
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
