"""From the settings and the number of units to a plan, whose own parts know nothing of settings.

A *draft* is a plan whose sampler, clipping rule, noise and steps are chosen, and whose noise multiplier is
not calibrated yet. `draft_plan` makes one, and `whole_plan` divides the budget among all its releases.
"""

from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

from dp_accounting import get_epsilon_gaussian

from dptrain.config import Config
from dptrain.config.known_keys import option_defaults
from dptrain.config.schema import MAX_UNITS
from dptrain.data.split import DEFAULT_TEST_SHARE
from dptrain.data.survey import TestSide
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Objective
from dptrain.privacy import clipping, noise
from dptrain.privacy.charge import BOTH
from dptrain.privacy.count import DEFAULT_DELTA, delta_for, shared_test_multiplier
from dptrain.privacy.looks import look_steps, report_steps
from dptrain.privacy.plan import DEFAULT_EPSILON, Plan, calibrated
from dptrain.privacy.tradeoff import gaussian_multiplier
from dptrain.releases.run_length import batch_size_and_steps
from dptrain.releases.sampler_choice import chosen_sampler
from dptrain.runs.starting_point import StartingPoint

Part = TypeVar("Part")


def draft_plan(config: Config, size: int, saved_batches: Path | None = None) -> Plan:
    """The plan's parts and sizes. Unless the settings give a multiplier, it has 1 until it is calibrated.

    Args:
        size: The public or noised number of units.
        saved_batches: For a resumed run, the file in which sampler=fixed saved its batches.
    """
    batch_size, steps = batch_size_and_steps(config, size)
    multiplier = _given_multiplier(config)
    return Plan(
        size,
        batch_size,
        steps,
        sampler=chosen_sampler(config, size, batch_size, saved_batches),
        rule=_built_from(config.clip, clipping.RULES[config.clip.kind]),
        noise=_built_from(config.noise, noise.KINDS.get(config.noise.kind, noise.Gaussian)),
        multiplier=1.0 if multiplier is None else multiplier,
        delta=config.privacy.delta or delta_for(size),
        microbatches=config.train.microbatches,
        decay=config.noise.decay,
        decay_rate=config.noise.decay_rate,
        most_advantage=config.privacy.advantage,
        covers_folder=config.covers_folder,
    )


def whole_plan(
    config: Config, objective: Objective, draft: Plan, statistics_share: float | None, test: TestSide | None
) -> Plan:
    """The draft with its noise, steps and budget, and with the looks and test metrics if they get noise.

    Args:
        statistics_share: The preprocessing's share of epsilon, or None if it estimates nothing.
        test: The test side, or None if the run has none.
    """

    def calibrate(draft: Plan) -> Plan:
        share = calibration_share(config, objective, draft.size)
        return calibrated(draft, _given_multiplier(config), budget(config), statistics_share, share)

    if test is None or not draft.covers_folder:
        return calibrate(draft)
    if not test.may_overlap:
        # No unit is on both sides, so the test side has a whole budget of its own.
        return _with_looks(calibrate(draft).with_test_side_apart(), test)
    draft = _with_looks(with_shared_test_side(draft, epsilon_aimed_at(config, draft)), test)
    return _with_looks(calibrate(draft), test)  # The looks are placed again, as the budget may cut the steps.


def make_plan(config: Config, size: int, statistics: bool = False) -> Plan:
    """The calibrated plan for `size` units, without a survey or a test side, for tests and benchmarks."""
    share = config.dataset.statistics_share if statistics else None
    return whole_plan(config, build_objective(config.objective), draft_plan(config, size), share, test=None)


def with_shared_test_side(draft: Plan, epsilon: float) -> Plan:
    """The draft with test metrics that every unit pays for, at a small part of a run's `epsilon`."""
    multiplier = shared_test_multiplier(draft.size, epsilon, draft.delta)
    return replace(draft, test_multiplier=multiplier, test_payers=BOTH)


def calibration_share(config: Config, objective: Objective, size: int) -> float:
    """What recalibrating the outputs would cost alone, as a share of epsilon."""
    dataset_suggests = option_defaults("dataset", config.dataset.kind)["suggests"]
    suggested = objective.needs_calibration or dataset_suggests.get("calibration", False)
    has_bias_to_undo = config.clip.kind != "none"
    return objective.share_for_calibration(size, suggested and has_bias_to_undo)


def statistics_share(config: Config, needs_statistics: bool, start: StartingPoint) -> float | None:
    """dataset.statistics_share, or None if the run estimates nothing or keeps an earlier run's estimates."""
    if needs_statistics and start.encoding is None:
        return config.dataset.statistics_share
    return None


def budget(config: Config) -> float | None:
    """The run's epsilon, or None if that follows from noise.multiplier.

    Under privacy.advantage the epsilon is known only once the plan is. The releases before the steps then
    take their shares of this one, which is that of a single Gaussian release with the advantage.
    """
    if config.privacy.advantage is not None:
        # At a much smaller delta, the count's share of that epsilon would use up the advantage by itself.
        delta = max(config.privacy.delta or DEFAULT_DELTA, DEFAULT_DELTA)
        return max(float(get_epsilon_gaussian(gaussian_multiplier(config.privacy.advantage), delta)), 1e-3)
    if config.privacy.epsilon is not None:
        return config.privacy.epsilon
    return DEFAULT_EPSILON if _given_multiplier(config) is None else None


def epsilon_aimed_at(config: Config, draft: Plan) -> float:
    """The run's epsilon, or what the draft's steps cost at the multiplier that was given."""
    epsilon = budget(config)
    if epsilon is None:
        return draft.epsilon(draft.charges(0, draft.steps))
    return epsilon


def check_parts(config: Config) -> None:
    """Refuse parts that do not go together, before the run pays to learn its size.

    A plan refuses them as it is made, so this drafts one step, for a size that suits any sampler.
    """
    one_step = replace(config, train=replace(config.train, steps=1, batch_size=1))
    size = config.noise.bands if config.sampler.path is None else MAX_UNITS
    draft_plan(one_step, size)


def _with_looks(plan: Plan, test: TestSide) -> Plan:
    assert plan.test_multiplier is not None
    share = test.share or DEFAULT_TEST_SHARE  # The size of a separate test set is not known.
    test_units = plan.size * share / (1 - share)
    reports = report_steps(plan.steps, plan.size, plan.batch_size)
    return replace(plan, looks=look_steps(plan.steps, reports, plan.test_multiplier, test_units))


def _given_multiplier(config: Config) -> float | None:
    return 0.0 if config.noise.kind == "none" else config.noise.multiplier


def _built_from(group: object, part: type[Part]) -> Part:
    """The dataclass `part`, with each of its fields set from the group's key of that name."""
    return part(**{field.name: getattr(group, field.name) for field in fields(part)})  # type: ignore[arg-type]
