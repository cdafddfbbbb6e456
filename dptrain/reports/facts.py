"""A run's guarantee: as fields of summary.json, as lines for people, and as the record behind reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dptrain.privacy.accounting import Charge, max_true_positive_rate, spent
from dptrain.privacy.plan import Plan
from dptrain.reports.formatting import shown

# The guarantee of a run whose weights a later one started from: an entry of `earlier_runs` in summary.json.
EarlierRun = dict[str, Any]


@dataclass(frozen=True)
class Scope:
    """What a guarantee is about, beyond the plan."""

    dataset: str  # its kind
    unit: str
    caveats: list[str]  # why the run is not private, whatever its epsilon

    @staticmethod
    def of(settings: dict[str, Any], unit: str, earlier_runs: Sequence[EarlierRun] = ()) -> "Scope":
        """From a run's settings by dotted key."""
        caveats = {
            "privacy.insecure_seed makes the noise predictable": settings.get("privacy.insecure_seed")
            is not None,
            "privacy.insecure_logs writes raw figures to the logs": settings.get("privacy.insecure_logs"),
            "model.weights comes from a run on the same data that was not private": any(
                run["same_data"] and not run["private"] for run in earlier_runs
            ),
        }
        return Scope(settings["dataset.kind"], unit, [text for text, applies in caveats.items() if applies])

    def why_not_private(self, epsilon: float | None) -> list[str]:
        """The reasons, which are none for a private run."""
        unbounded = epsilon is None or math.isinf(epsilon)
        return ["no noise bounds epsilon"] * unbounded + self.caveats


@dataclass(frozen=True)
class RunFacts:
    """All that the statement and the page of a finished run are made from."""

    summary: dict[str, Any]
    settings: dict[str, Any]  # by dotted key
    public: list[str]  # what the preprocessing took from the data as it was
    outputs: list[str]
    metric_lines: list[dict[str, Any]]

    @property
    def scope(self) -> Scope:
        """What the run's guarantee is about."""
        return Scope.of(self.settings, self.summary["unit"], self.summary.get("earlier_runs", []))


def guarantee(plan: Plan, charges: list[Charge], steps: int, scope: Scope) -> dict[str, Any]:
    """The fields of summary.json that follow from the plan and from what was charged."""
    total = spent(charges, plan.delta)
    return {
        "private": not scope.why_not_private(total.epsilon),
        "epsilon": total.epsilon if math.isfinite(total.epsilon) else None,
        "delta": plan.delta,
        "noise_multiplier": plan.multiplier,
        "sample_rate": plan.sample_rate,
        "steps": steps,
        "batch_size": plan.batch_size,
        "dataset_size": plan.size,
        "unit": scope.unit,
        "sampler": plan.sampler.name,
        "adjacency": plan.sampler.adjacency,
        "accountant": total.accountant,
        "statistics_multiplier": plan.statistics_multiplier,
        "attack_tpr_at_1_percent_fpr": max_true_positive_rate(charges, plan.delta, 0.01),
        "attack_tpr_at_0_1_percent_fpr": max_true_positive_rate(charges, plan.delta, 0.001),
    }


def guaranteed_epsilon(summary: dict[str, Any]) -> float | None:
    """The epsilon that holds however the run's end was chosen: the planned one, if it was ended early."""
    return summary["planned_epsilon" if summary.get("ended_early") else "epsilon"]


def attack_sentence(fields: dict[str, Any]) -> str:
    """What the guarantee means for a membership attack, rounded up."""
    high, low = (math.ceil(1000 * fields[f"attack_tpr_at_{rate}_percent_fpr"]) / 10 for rate in ("1", "0_1"))
    return (
        f"no membership test finds more than {high:g}% of members at 1% false positives, or {low:g}% at 0.1%"
    )


def plan_facts(plan: Plan, charges: list[Charge], scope: Scope) -> dict[str, str]:
    """The plan and what it will cost, as labelled lines for the console."""
    fields = guarantee(plan, charges, plan.steps, scope)
    noise = f"{plan.noise.name}, multiplier {plan.multiplier:.4g}" if plan.multiplier else "none"
    if plan.decay != "none":
        noise += f", falling ({plan.decay}) to {plan.schedule.at(plan.steps - 1):.4g}"
    units = {"person": "people"}.get(fields["unit"], f"{fields['unit']}s")
    facts = {
        "Data": f"{scope.dataset}, {plan.size:,} {units}",
        "Sampling": f"{fields['sampler']}, rate {plan.sample_rate:.4g} (batch {plan.batch_size:,}), "
        f"{plan.steps:,} steps",
        "Clipping": plan.rule.name + (f", {plan.divisor} microbatches" if plan.microbatches else ""),
        "Noise": noise,
        "Privacy": (
            f"epsilon {shown(fields['epsilon'])} at delta {fields['delta']:g} for one {fields['unit']} "
            f"({fields['adjacency']} adjacency, {fields['accountant'].upper()} accounting"
            f"{', preprocessing included' if plan.statistics_multiplier else ''})"
        ),
    }
    if reasons := scope.why_not_private(fields["epsilon"]):
        return facts | {"NOT PRIVATE": "; ".join(reasons)}
    if fields["delta"] * plan.size >= 1:
        facts["Warning"] = (
            "privacy.delta is not below 1 / size, which would allow whole records to be published"
        )
    return facts | {"In practice": attack_sentence(fields)}
