"""From settings to the plan, whose parts know nothing of settings, and to the rows that it is made for."""

import json
import math
from dataclasses import fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from dptrain.config import Config
from dptrain.config.loading import Settings, flattened, option_defaults, parse
from dptrain.config.schema import MAX_STEPS, MAX_UNITS
from dptrain.data.encoding import SPLIT, Encoding
from dptrain.data.readers import reader
from dptrain.data.source import Request, Source
from dptrain.data.split import DEFAULT_TEST_SHARE
from dptrain.data.survey import Answers, TestSide, Unsurveyed
from dptrain.errors import DptrainError, SettingError, brief
from dptrain.findings import Caveat, Fault, raise_objections
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Objective
from dptrain.observer import Progress
from dptrain.privacy import clipping, noise, sampling
from dptrain.privacy.charge import BOTH
from dptrain.privacy.count import delta_for, expected_count_charge, shared_test_multiplier, survey_charge
from dptrain.privacy.looks import look_steps, report_steps
from dptrain.privacy.plan import DEFAULT_EPSILON, Plan, calibrated
from dptrain.reports.facts import Scope
from dptrain.reports.wording import objections_worded
from dptrain.runs.starting_point import StartingPoint, starting_point
from dptrain.training.masks import refuse_private_rows

Part = TypeVar("Part")
_MOST_DEALT_UNITS, _MOST_DEALT_BATCHES = 50_000_000, 2_000_000


def checked_objective(settings: Settings) -> Objective:
    """The run's objective, once the other settings are known to work with it."""
    objective, flat = build_objective(settings.get("objective") or Config().objective), flattened(settings)
    for conflict in objective.conflicts():
        if not conflict.allowed(flat.get(conflict.key)):
            raise SettingError(conflict.message)
    return objective


def read_source(
    config: Config,
    objective: Objective,
    progress: Progress,
    start: StartingPoint,
    saved: Encoding | None = None,
    dataset: Any = None,
) -> Unsurveyed:
    """The dataset in the objective's units: the one that a Python caller gave, or else the one named.

    `saved` is the encoding of the run that is resumed. The readers' objections are raised here: at once, or
    else as soon as the survey's answers have brought them to light.
    """
    request = Request(config.dataset, config.model, objective, progress, saved, start.encoding)
    module, faults = reader(config.dataset.kind), stopping_faults(config, saved)
    with objections_worded():
        rows = module.read(request) if dataset is None else module.from_datasets(request, dataset)
        raise_objections(rows.findings, faults)
    if config.covers_folder or config.privacy.account is not None:
        _refuse_testing_on_training_data(rows.findings)

    def settled(answers: Answers) -> Source:
        with objections_worded():
            source = rows.settled(answers)
            raise_objections(source.findings, faults)
        return source

    return objective.as_units(replace(rows, settled=settled), config.dataset)


def stopping_faults(config: Config, saved: Encoding | None = None) -> list[Fault]:
    """The faults that stop this run. A resumed one has passed the check of the release that began it."""
    if saved is not None:
        return [Fault.LOSS] if saved.split == SPLIT else []
    if config.covers_folder:
        return list(Fault)
    return [Fault.LOSS, Fault.PEOPLE] if config.adds_noise else [Fault.LOSS]


def _refuse_testing_on_training_data(findings: list[str]) -> None:
    """Any other run is marked as not private. Here the mark would itself be an exact fact about the data."""
    if any(isinstance(note, Caveat) and note.voids for note in findings):
        raise DptrainError(
            "the test set is the training data, or much of it is, so it would test nothing: give other test "
            "rows, or let dataset.test_share hold some out"
        )


def make_plan(config: Config, size: int, statistics: bool = False) -> Plan:
    """The calibrated plan for `size` units. `statistics` says that the preprocessing spends budget."""
    return calibrated_plan(
        config, draft_plan(config, size), config.dataset.statistics_share if statistics else None
    )


def calibrated_plan(config: Config, draft: Plan, share: float | None) -> Plan:
    """The draft with its noise, steps and budget. `share` is the preprocessing's, if that spends any."""
    multiplier, epsilon = _given_multiplier(config), config.privacy.epsilon
    return calibrated(draft, multiplier, epsilon, share, calibration_share(config, draft.size))


def with_shared_test_side(draft: Plan, epsilon: float) -> Plan:
    """The draft with test metrics that every unit pays for, at a small part of a run's `epsilon`."""
    multiplier = shared_test_multiplier(draft.size, epsilon, draft.delta)
    return replace(draft, test_multiplier=multiplier, test_payers=BOTH)


def whole_plan(config: Config, draft: Plan, share: float | None, test: TestSide | None) -> Plan:
    """As `calibrated_plan`, with the looks and the test metrics too if they get noise."""
    if test is None or not draft.covers_folder:
        return calibrated_plan(config, draft, share)
    if not test.may_overlap:
        return _with_looks(calibrated_plan(config, draft, share).with_test_side_apart(), test)
    draft = _with_looks(with_shared_test_side(draft, epsilon_aimed_at(config, draft)), test)
    return _with_looks(calibrated_plan(config, draft, share), test)  # the budget may have cut the steps


def _with_looks(plan: Plan, test: TestSide) -> Plan:
    assert plan.test_multiplier is not None
    share = test.share or DEFAULT_TEST_SHARE  # the size of a separate test set is not known
    reports = report_steps(plan.steps, plan.size, plan.batch_size)
    units = plan.size * share / (1 - share)
    return replace(plan, looks=look_steps(plan.steps, reports, plan.test_multiplier, units))


def calibration_share(config: Config, size: int) -> float:
    """What recalibrating would cost alone, as a share of epsilon. Only clipping leaves a bias to undo."""
    objective, suggests = build_objective(config.objective), option_defaults("dataset", config.dataset.kind)
    suggested = objective.needs_calibration or suggests["suggests"].get("calibration", False)
    return objective.share_for_calibration(size, suggested and config.clip.kind != "none")


def statistics_share(config: Config, source: Unsurveyed, start: StartingPoint) -> float | None:
    """dataset.statistics_share, if the run estimates anything for its preprocessing."""
    return config.dataset.statistics_share if source.needs_statistics and start.encoding is None else None


def budget(config: Config) -> float | None:
    """The run's epsilon, or None if it follows from noise.multiplier."""
    return config.privacy.epsilon or (DEFAULT_EPSILON if _given_multiplier(config) is None else None)


def epsilon_aimed_at(config: Config, draft: Plan) -> float:
    """The run's epsilon, or what the draft's steps cost at the multiplier that was given."""
    return budget(config) or draft.epsilon(draft.charges(0, draft.steps))


def check_parts(config: Config) -> None:
    """Refuse parts that do not go together, before the size is known, which may have to be paid for."""
    train = replace(config.train, steps=1, batch_size=1)
    size = config.noise.bands if config.sampler.path is None else MAX_UNITS
    draft_plan(replace(config, train=train), size)
    refuse_private_rows(config.compress, config.dataset)


def forecast(settings: Settings, progress: Progress) -> tuple[Plan, Scope]:
    """The plan that a run would follow, and what its guarantee would be about. Nothing is released.

    With dataset.size, data is read only if the settings leave open what is paid for before training.
    """
    config, objective, start = parse(settings), checked_objective(settings), starting_point(settings)
    size, statistics = config.dataset.size, _needs_statistics(config, objective)
    portions, test, findings = 0.0, _test_side_of_settings(config), []
    if size is None or statistics is None or (config.covers_folder and _names_data(config)):
        source = read_source(config, objective, progress, start)
        size, statistics = size or source.units, source.needs_statistics
        portions, test, findings = source.portions, source.test_side, source.findings
    draft = draft_plan(config, size)
    if config.covers_folder:  # the exact count stands in for the noised one
        survey, findings = [], []
        if config.dataset.size is None:
            survey.append(expected_count_charge(size, budget(config) or 1.0))
        if portions:
            survey.append(survey_charge(size, epsilon_aimed_at(config, draft), draft.delta, portions))
        draft = replace(draft, survey=tuple(survey))
    earlier_runs = start.origin.get("earlier_runs", [])
    caveats = [note for note in findings if isinstance(note, Caveat)]
    held_out = None if test is None else test.share
    scope = Scope.of(flattened(settings), objective.unit(config.dataset), earlier_runs, caveats, held_out)
    share = config.dataset.statistics_share if statistics and start.encoding is None else None
    return whole_plan(config, draft, share, test), scope


def _test_side_of_settings(config: Config) -> TestSide | None:
    """For a forecast that reads no data."""
    if config.dataset.test_path is None:
        return None  # which then costs the training units nothing
    return TestSide(0.0, may_overlap=config.dataset.ids is None)


def _names_data(config: Config) -> bool:
    return bool(config.dataset.path or config.dataset.target)


def _needs_statistics(config: Config, objective: Objective) -> bool | None:
    """Whether the preprocessing spends budget, or None if it takes the data to tell."""
    if not config.dataset.statistics_share or not hasattr(reader(config.dataset.kind), "needs_statistics"):
        return False
    return reader(config.dataset.kind).needs_statistics(Request(config.dataset, config.model, objective))


def _given_multiplier(config: Config) -> float | None:
    return 0.0 if config.noise.kind == "none" else config.noise.multiplier


def draft_plan(config: Config, size: int, saved_batches: Path | None = None) -> Plan:
    """The plan's parts and sizes. Unless the settings give a multiplier, it has 1 until it is calibrated."""
    train = config.train
    batch_size = train.batch_size or min(math.ceil(size / 8), 1024)
    if config.covers_folder:  # a noised size may fall below a batch that the true one would hold
        batch_size = min(batch_size, size)
    if batch_size > size:
        raise SettingError(
            f"train.batch_size={batch_size} is larger than the dataset, which has {size} units"
        )
    steps = train.steps or math.ceil(Fraction(str(train.epochs)) * size / batch_size)
    if steps > MAX_STEPS:
        raise SettingError(f"train.epochs={train.epochs:g} is {steps:,} steps; the limit is {MAX_STEPS:,}")
    multiplier = _given_multiplier(config)
    return Plan(
        size,
        batch_size,
        steps,
        sampler=_sampler(config, size, batch_size, saved_batches),
        rule=_built(clipping.RULES[config.clip.kind], config.clip),
        noise=_built(noise.KINDS.get(config.noise.kind, noise.Gaussian), config.noise),
        multiplier=1.0 if multiplier is None else multiplier,
        delta=config.privacy.delta or delta_for(size),
        microbatches=train.microbatches,
        decay=config.noise.decay,
        decay_rate=config.noise.decay_rate,
        covers_folder=config.covers_folder,
    )


def _built(part: type[Part], group: object) -> Part:
    """The part, with each of its fields set from the key of that name."""
    return part(**{field.name: getattr(group, field.name) for field in fields(part)})  # type: ignore[arg-type]


def _sampler(config: Config, size: int, batch_size: int, saved_batches: Path | None) -> sampling.Sampler:
    if config.covers_folder:  # whose list of batches follows from the size, and is not saved
        saved_batches = None
    sampler = _sampler_by_position(config, size, batch_size, saved_batches)
    if (
        isinstance(sampler, sampling.Shuffle | sampling.Fixed)
        and config.covers_folder
        and not config.sampler.path
    ):
        return sampling.SecretPlaces(sampler, min(size, _MOST_DEALT_UNITS))
    return sampler


def _sampler_by_position(
    config: Config, size: int, batch_size: int, saved_batches: Path | None
) -> sampling.Sampler:
    kind, bands = config.sampler.kind, config.noise.bands
    if kind == "poisson" and config.noise.kind == "correlated":
        if bands * batch_size > size:
            raise SettingError(
                f"noise.bands={bands} groups cannot each fill a batch of {batch_size} from {size} units: "
                f"use at most {size // batch_size} bands"
            )
        return sampling.Cyclic(bands * batch_size / size, bands)
    match kind:
        case "poisson":
            return sampling.Poisson(batch_size / size)
        case "shuffle":
            return sampling.Shuffle(size, batch_size)
        case "fixed":
            return sampling.Fixed(_batch_list(saved_batches or config.sampler.path, size, batch_size))
    raise SettingError(f"sampler.kind={kind} is not a sampler")


def _batch_list(path: Path | str | None, size: int, batch_size: int) -> tuple[Tensor, ...]:
    """The batches of sampler=fixed: those in the file, or else ones dealt from the size alone."""
    if path is None:
        if size > _MOST_DEALT_UNITS or size / batch_size > _MOST_DEALT_BATCHES:
            raise SettingError(
                f"sampler=fixed stores every batch, and deals at most {_MOST_DEALT_UNITS:,} units into "
                f"{_MOST_DEALT_BATCHES:,} batches: use sampler=shuffle, which has the same epsilon"
            )
        order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
        return order.tensor_split(math.ceil(size / batch_size))
    try:
        batches = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise DptrainError(f"cannot read the batches in {path} ({brief(error)})") from error
    if (
        not isinstance(batches, list)
        or not all(isinstance(batch, list) for batch in batches)
        or not any(batches)
    ):
        raise DptrainError(f"{path} must hold a JSON list of lists of unit numbers, such as [[0, 2], [1, 3]]")
    for number, batch in enumerate(batches):
        if not all(type(unit) is int and 0 <= unit < size for unit in batch):
            raise DptrainError(f"{path}, batch {number}: units are whole numbers from 0 to {size - 1}")
        if len(set(batch)) < len(batch):
            raise DptrainError(
                f"{path}, batch {number}: a unit is listed twice, which would double the sensitivity"
            )
    return tuple(torch.tensor(batch, dtype=torch.int64) for batch in batches)
