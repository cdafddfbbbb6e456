"""The plans of a private search, one for each candidate, and what the search costs. See search.py."""

from collections.abc import Sequence
from dataclasses import replace

from dptrain.privacy.charge import BOTH, Charge
from dptrain.privacy.least_noise import calibrate_multiplier
from dptrain.privacy.plan import Plan

RUN_SHARE = 0.5  # about how much of a search's epsilon one of its runs has


def search_charges(plans: Sequence[Plan], mean_runs: float) -> list[Charge]:
    """What the runs of a search cost. The survey and the preprocessing are made once, before it."""
    # Candidates that cost the same are listed once, since only the worst of them counts.
    runs = dict.fromkeys((*_training_charges(plan), *plan.test_charges()) for plan in plans)
    return [
        replace(charge, candidate=number, mean_runs=mean_runs)
        for number, run in enumerate(runs)
        for charge in run
    ]


def _training_charges(plan: Plan) -> list[Charge]:
    """Each run has its own steps and its own recalibration."""
    return plan.charges(0, plan.steps) + plan.calibration_charges()


def calibrated_search(drafts: Sequence[Plan], mean_runs: float, epsilon: float) -> list[Plan]:
    """The drafts with the least noise, in training and on the scores, that keeps all within `epsilon`.

    They must have the same size, delta, survey and preprocessing. Where the training units pay for the
    scores too, the drafts already have the scores' noise.
    """
    first = drafts[0]
    before_search = [*first.survey, *first.statistics_charges()]

    def training_epsilon(plans: Sequence[Plan]) -> float:
        return first.epsilon(before_search + search_charges(plans, mean_runs))

    def least_multiplier_alone(draft: Plan) -> float:
        return calibrate_multiplier(lambda z: training_epsilon([replace(draft, multiplier=z)]), epsilon)

    # Candidates that differ only in what follows the noise, such as the learning rate, are calibrated once.
    kinds = [tuple(_training_charges(replace(draft, multiplier=1.0))) for draft in drafts]
    draft_of_kind = dict(zip(kinds, drafts, strict=True))
    multiplier_of_kind = {kind: least_multiplier_alone(draft) for kind, draft in draft_of_kind.items()}

    def scaled_by(factor: float) -> list[Plan]:
        return [
            replace(draft, multiplier=multiplier_of_kind[kind] * factor)
            for draft, kind in zip(drafts, kinds, strict=True)
        ]

    def test_epsilon(multiplier: float) -> float:
        scores_alone = replace(first.cut_to(0), calibration_multiplier=None, test_multiplier=multiplier)
        paid_by_both_sides = [charge for charge in before_search if charge.side == BOTH]
        return first.epsilon(paid_by_both_sides + search_charges([scores_alone], mean_runs))

    # Which candidate costs the most differs between the orders, so together they may need a little more.
    factor = calibrate_multiplier(lambda factor: training_epsilon(scaled_by(factor)), epsilon, start=1.0)
    test_multiplier = first.test_multiplier
    if not test_multiplier:
        test_multiplier = calibrate_multiplier(test_epsilon, epsilon)
    return [replace(plan, test_multiplier=test_multiplier, budget=epsilon) for plan in scaled_by(factor)]
