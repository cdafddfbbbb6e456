"""A run's guarantee: as fields of summary.json, as lines for people, and as the record behind reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dptrain.config.loading import is_benchmark
from dptrain.findings import Caveat
from dptrain.privacy.accounting import max_true_positive_rate, spent
from dptrain.privacy.charge import BOTH, Charge
from dptrain.privacy.plan import Plan
from dptrain.privacy.replacement import replacement_epsilon
from dptrain.reports.formatting import shown
from dptrain.reports.wording import saved_words

# The guarantee of a run whose weights a later one started from: an entry of `earlier_runs` in summary.json.
EarlierRun = dict[str, Any]


@dataclass(frozen=True)
class Scope:
    """What a guarantee is about, beyond the plan."""

    dataset: str  # its kind
    unit: str
    reasons: list[str]  # why the run is not private, whatever its epsilon
    warnings: list[str]  # what else in the data or the settings weakens the guarantee
    counted: bool  # the size is the exact count, and not dataset.size
    held_out_share: float | None = None  # 0 beside a separate test set, and None without test rows

    @staticmethod
    def of(
        settings: dict[str, Any],
        unit: str,
        earlier_runs: Sequence[EarlierRun] = (),
        caveats: Sequence[Caveat] = (),
        held_out_share: float | None = None,
    ) -> "Scope":
        """From a run's settings by dotted key, and the caveats that its data gave."""
        reasons = {
            "privacy.insecure_seed makes the noise predictable": settings.get("privacy.insecure_seed")
            is not None,
            "privacy.insecure_logs writes raw figures to the logs": settings.get("privacy.insecure_logs"),
            "model.weights comes from a run on the same data that was not private": any(
                run["same_data"] and not run["private"] for run in earlier_runs
            ),
        } | {saved_words(caveat): caveat.voids for caveat in caveats}
        return Scope(
            settings["dataset.kind"],
            unit,
            [text for text, applies in reasons.items() if applies],
            [saved_words(caveat) for caveat in caveats if not caveat.voids],
            settings.get("dataset.size") is None,
            held_out_share,
        )

    def why_not_private(self, epsilon: float | None) -> list[str]:
        """The reasons, which are none for a private run."""
        unbounded = epsilon is None or math.isinf(epsilon)
        return ["no noise bounds epsilon"] * unbounded + self.reasons


@dataclass(frozen=True)
class RunFacts:
    """All that the statement and the page of a finished run are made from."""

    summary: dict[str, Any]
    settings: dict[str, Any]  # by dotted key
    public: list[str]  # what the preprocessing took from the data as it was
    outputs: list[str]
    metric_lines: list[dict[str, Any]]
    caveats: list[Caveat]
    survey: dict[str, Any] | None = None  # the survey's answers
    effects: dict[str, Any] | None = None  # of a table's columns

    @property
    def covers_folder(self) -> bool:
        """Whether the run had privacy.scope=folder."""
        return self.summary["scope"] == "folder"

    @property
    def on_public_data(self) -> bool:
        """Whether it is a run on a built-in benchmark, which brings privacy.scope=training."""
        return is_benchmark(self.settings["dataset.kind"]) and not self.covers_folder

    @property
    def scope(self) -> Scope:
        """What the run's guarantee is about."""
        earlier_runs, held_out_share = self.summary["earlier_runs"], self.summary["held_out_share"]
        return Scope.of(self.settings, self.summary["unit"], earlier_runs, self.caveats, held_out_share)


def guarantee(
    plan: Plan, charges: list[Charge], steps: int, scope: Scope, ended_early: bool = False
) -> dict[str, Any]:
    """The fields of summary.json that follow from the plan and from what was charged.

    A caller may have ended the run because of its results, so then the figures are those of the whole plan.
    """
    total, of_steps_taken = spent(charges, plan.delta), {}
    if ended_early and math.isfinite(total.epsilon):
        of_steps_taken = {"epsilon_of_steps_taken": total.epsilon}
        charges = max(charges, plan.all_charges(), key=plan.epsilon)
        total = replace(total, epsilon=plan.budget)
    replacing = replacement_epsilon(charges, plan.delta)
    return {
        "private": not scope.why_not_private(total.epsilon),
        "scope": "folder" if plan.covers_folder else "training",
        "epsilon": total.epsilon if math.isfinite(total.epsilon) else None,
        **of_steps_taken,
        "replacement_epsilon": replacing if math.isfinite(replacing) else None,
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
        "calibration_multiplier": plan.calibration_multiplier,
        "payers_of_test_metrics": plan.test_payers,
        "attack_tpr_at_1_percent_fpr": max_true_positive_rate(charges, plan.delta, 0.01),
        "attack_tpr_at_0_1_percent_fpr": max_true_positive_rate(charges, plan.delta, 0.001),
        "warnings": [*delta_warnings(plan.delta, plan.size), *scope.warnings],
    }


def delta_warnings(delta: float, size: int) -> list[str]:
    """A warning if delta is so large that it promises little."""
    warning = "privacy.delta is not below 1 / size, which would allow whole records to be published"
    return [warning] if delta * size >= 1 else []


def plural(unit: str) -> str:
    """Several of a unit of protection."""
    return {"person": "people"}.get(unit, f"{unit}s")


def benchmark_line(dataset: str) -> str:
    """What the plan and the statement say of a built-in dataset's scope."""
    return (
        f"{dataset} is a public benchmark, so its size, classes and test rows are public and its test "
        "metrics are exact (privacy.scope=training)"
    )


def _protected_test_rows(plan: Plan, scope: Scope) -> str:
    """Who is in the test rows, and what is released of them."""
    if not scope.held_out_share:
        who = "they"
    else:
        who = f"about {100 * scope.held_out_share:g}% of the {plural(scope.unit)} are held out, and"
    if not plan.looks:
        when = "once, at the end"
    elif len(plan.looks) == 1:
        when = "at one look and at the end"
    else:
        when = f"at {len(plan.looks)} looks and at the end"
    payers = ", and are charged to the training rows too" if plan.test_payers == BOTH else ""
    return f"{who} are protected too: their metrics are released with noise, {when}{payers}"


def public_test_rows(held_out_share: float | None, unit: str) -> str:
    """Who is in the test rows of a run that declares them public."""
    if held_out_share is None:
        return "there are no test rows, so nobody is left unprotected as one"
    if not held_out_share:
        return "the test rows are NOT protected, even if trained on too, since their metrics have no noise"
    return (
        f"about {100 * held_out_share:g}% of the {'people' if unit == 'person' else 'rows'} are held out as "
        "test rows and are NOT protected, since test metrics have no noise; dataset.test_share=0 holds out "
        "none"
    )


def unprotected_line(summary: dict[str, Any]) -> str:
    """Whom a private run under privacy.scope=training leaves out, and the setting that covers them."""
    share, units = summary["held_out_share"], "people" if summary["unit"] == "person" else "rows"
    who = f"the {100 * share:g}% of the {units} that were held out for testing" if share else "any test rows"
    facts = "anyone whom a count, a class list or a column type without noise gives away"
    unprotected = facts if share is None else f"{who}, and {facts}"
    return f"{unprotected}. privacy.scope=folder covers these too"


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
    facts = {
        "Data": f"{scope.dataset}, {plan.size:,} {plural(scope.unit)}",
        "Sampling": f"{fields['sampler']}, rate {plan.sample_rate:.4g} (batch {plan.batch_size:,}), "
        f"{plan.steps:,} steps",
        "Clipping": plan.rule.name + (f", {plan.divisor} microbatches" if plan.microbatches else ""),
        "Noise": noise,
        "Privacy": (
            f"epsilon {shown(fields['epsilon'])} at delta {fields['delta']:g} for one {fields['unit']} "
            f"({fields['adjacency']} adjacency, {fields['accountant'].upper()} accounting"
            f"{', preprocessing included' if plan.statistics_multiplier else ''}"
            f"{', calibration included' if plan.calibration_multiplier else ''}"
            ")"
        ),
    }
    if reasons := scope.why_not_private(fields["epsilon"]):
        return facts | {"NOT PRIVATE": "; ".join(reasons)}
    for warning in delta_warnings(plan.delta, plan.size):
        facts["Warning"] = warning
    facts["In practice"] = attack_sentence(fields)
    if plan.covers_folder:
        facts["Scope"] = "the whole folder" + ("; a run's count is noised" if scope.counted else "")
        if scope.held_out_share is not None:
            facts["Test rows"] = _protected_test_rows(plan, scope)
        return facts
    if is_benchmark(scope.dataset):
        return facts | {"Scope": benchmark_line(scope.dataset)}
    if scope.counted:
        facts["In practice"] = f"the count aside, {facts['In practice']}"
        facts["Exact count"] = (
            f"it is published, and shows membership to whoever knows all the other {plural(scope.unit)}; "
            f"replacing one by another has epsilon {shown(fields['replacement_epsilon'])}"
        )
    if scope.held_out_share is not None:
        facts["Test rows"] = public_test_rows(scope.held_out_share, scope.unit)
    return facts
