"""The plan that a run would follow, for `dptrain epsilon`, `check` and `audit`. Nothing is released."""

from dataclasses import replace
from typing import NamedTuple

from dptrain.config import Config
from dptrain.config.loading import flattened
from dptrain.config.parsed import ParsedSettings
from dptrain.data.readers import reader
from dptrain.data.source import Request
from dptrain.data.survey import TestSide, Unsurveyed
from dptrain.findings import Caveat
from dptrain.objectives.objective import Objective
from dptrain.observer import Progress
from dptrain.privacy.charge import Charge
from dptrain.privacy.count import expected_count_charge, survey_charge
from dptrain.privacy.plan import Plan
from dptrain.releases import planning
from dptrain.reports.facts import Scope
from dptrain.runs.starting_point import StartingPoint, starting_point
from dptrain.training.stages.read_data import read_source
from dptrain.training.stages.specify_run import RunSpec, checked_objective


class _DataOutline(NamedTuple):
    """All that a plan depends on of the data."""

    size: int
    needs_statistics: bool
    survey_portions: float
    test_side: TestSide | None
    caveats: list[Caveat]


def forecast(settings: ParsedSettings, progress: Progress) -> tuple[Plan, Scope]:
    """The plan, and what its guarantee would be about. The exact count stands in for the noised one."""
    config = settings.config
    objective = checked_objective(settings)
    start = starting_point(config)
    outline = _outline_from_settings(config, objective)
    if outline is None:
        outline = _outline_of(read_source(config, objective, progress, start), config)
    return _planned(settings, objective, start, outline)


def forecast_for(spec: RunSpec, data: Unsurveyed) -> tuple[Plan, Scope]:
    """As `forecast`, for data that has been read."""
    return _planned(spec.settings, spec.objective, spec.start, _outline_of(data, spec.config))


def _planned(
    settings: ParsedSettings, objective: Objective, start: StartingPoint, outline: _DataOutline
) -> tuple[Plan, Scope]:
    config = settings.config
    draft = planning.draft_plan(config, outline.size)
    caveats = outline.caveats
    if config.covers_folder:
        draft = replace(draft, survey=_expected_survey_charges(config, draft, outline.survey_portions))
        caveats = []  # Such a run saves none that the data gives.
    share = planning.statistics_share(config, outline.needs_statistics, start)
    plan = planning.whole_plan(config, objective, draft, share, outline.test_side)

    held_out_share = None if outline.test_side is None else outline.test_side.share
    earlier_runs = start.origin.get("earlier_runs", [])
    unit = objective.unit(config.dataset)
    return plan, Scope.of(flattened(settings.plain), unit, earlier_runs, caveats, held_out_share)


def _outline_from_settings(config: Config, objective: Objective) -> _DataOutline | None:
    """With dataset.size, no data is read, unless the settings leave open what is paid for before training."""
    dataset = config.dataset
    needs_statistics = _needs_statistics(config, objective)
    may_need_survey = config.covers_folder and bool(dataset.path or dataset.target)
    if dataset.size is None or needs_statistics is None or may_need_survey:
        return None
    test_side = None  # Rows that are held out cost the training units nothing.
    if dataset.test_path is not None:
        test_side = TestSide(share=0.0, may_overlap=dataset.ids is None)
    return _DataOutline(dataset.size, needs_statistics, survey_portions=0.0, test_side=test_side, caveats=[])


def _outline_of(data: Unsurveyed, config: Config) -> _DataOutline:
    caveats = [finding for finding in data.findings if isinstance(finding, Caveat)]
    size = config.dataset.size or data.units
    return _DataOutline(size, data.needs_statistics, data.portions, data.test_side, caveats)


def _needs_statistics(config: Config, objective: Objective) -> bool | None:
    """Whether the preprocessing spends budget, or None if it takes the data to tell."""
    module = reader(config.dataset.kind)
    if not config.dataset.statistics_share or not hasattr(module, "needs_statistics"):
        return False
    return module.needs_statistics(Request(config.dataset, config.model, objective))


def _expected_survey_charges(config: Config, draft: Plan, portions: float) -> tuple[Charge, ...]:
    charges = []
    if config.dataset.size is None:
        charges.append(expected_count_charge(draft.size, planning.budget(config) or 1.0))
    if portions:
        epsilon = planning.epsilon_aimed_at(config, draft)
        charges.append(survey_charge(draft.size, epsilon, draft.delta, portions))
    return tuple(charges)
