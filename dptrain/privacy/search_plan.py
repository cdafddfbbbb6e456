"""The plans of a private search, one for each candidate, and what the search costs. See search.py."""

from collections.abc import Sequence
from dataclasses import replace

from dptrain.privacy.charge import BOTH, Charge
from dptrain.privacy.least_noise import calibrate_multiplier
from dptrain.privacy.plan import Plan

RUN_SHARE = 0.5  # about how much of a search's epsilon one of its runs has


def search_charges(plans: Sequence[Plan], mean_runs: float) -> list[Charge]:
    """What the runs of a search cost. The survey and the preprocessing are made once, before it."""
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

    They must have the same size, delta, survey and preprocessing. Scores that the training units pay for
    too have their noise in the drafts already.
    """
    first, before = drafts[0], [*drafts[0].survey, *drafts[0].statistics_charges()]

    def training_cost(pairs: Sequence[tuple[Plan, float]]) -> float:
        plans = [replace(draft, multiplier=multiplier) for draft, multiplier in pairs]
        return first.epsilon(before + search_charges(plans, mean_runs))

    def least_alone(draft: Plan) -> float:
        return calibrate_multiplier(lambda z: training_cost([(draft, z)]), epsilon)

    def test_cost(multiplier: float) -> float:
        scoring = replace(first.cut_to(0), calibration_multiplier=None, test_multiplier=multiplier)
        return first.epsilon(
            [each for each in before if each.side == BOTH] + search_charges([scoring], mean_runs)
        )

    # Candidates that differ only in what follows the noise, such as the learning rate, are calibrated once.
    kinds = [tuple(_training_charges(replace(draft, multiplier=1.0))) for draft in drafts]
    alone = {kind: least_alone(draft) for kind, draft in dict(zip(kinds, drafts, strict=True)).items()}
    pairs = [(draft, alone[kind]) for draft, kind in zip(drafts, kinds, strict=True)]
    # Which candidate costs the most differs between the orders, so together they may need a little more.
    more = calibrate_multiplier(lambda times: training_cost([(d, z * times) for d, z in pairs]), epsilon, 1.0)
    test = first.test_multiplier or calibrate_multiplier(test_cost, epsilon)
    return [replace(draft, multiplier=z * more, test_multiplier=test, budget=epsilon) for draft, z in pairs]
