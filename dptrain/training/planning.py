"""From settings to the plan, whose parts know nothing of settings, and to the rows that it is made for."""

import json
import math
from dataclasses import asdict, fields
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from dptrain.config import Config
from dptrain.config.loading import Settings, flattened, parse
from dptrain.config.schema import MAX_STEPS
from dptrain.data.caveats import Caveat
from dptrain.data.readers import reader
from dptrain.data.source import Encoding, Request, Source
from dptrain.errors import DptrainError, SettingError, brief
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Objective
from dptrain.observer import Progress
from dptrain.privacy import clipping, noise, sampling
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.plan import Plan, calibrated
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.reports.facts import Scope
from dptrain.runs.commitment import Commitment, check_unchanged, read_commitment
from dptrain.runs.folder import RunFolder
from dptrain.runs.starting_point import StartingPoint, starting_point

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
) -> Source:
    """The dataset in the objective's units: the one that a Python caller gave, or else the one named.

    `saved` is the encoding of the run that is resumed.
    """
    request = Request(config.dataset, config.model, objective, progress, saved, start.encoding)
    module = reader(config.dataset.kind)
    source = module.read(request) if dataset is None else module.from_datasets(request, dataset)
    return objective.as_units(source, config.dataset)


def make_plan(config: Config, size: int, statistics: bool = False) -> Plan:
    """The calibrated plan for `size` units. `statistics` says that the preprocessing spends budget."""
    share = config.dataset.statistics_share if statistics else None
    return calibrated(_draft(config, size), _given_multiplier(config), config.privacy.epsilon, share)


def forecast(settings: Settings, progress: Progress) -> tuple[Plan, Scope]:
    """The plan that a run would follow, and what its guarantee would be about.

    With dataset.size, data is read only if the settings leave open whether statistics are paid for.
    """
    config, objective, start = parse(settings), checked_objective(settings), starting_point(settings)
    size, statistics, caveats = config.dataset.size, _needs_statistics(config, objective), []
    if size is None or statistics is None:
        source = read_source(config, objective, progress, start)
        size, statistics = size or source.units, source.needs_statistics
        caveats = [note for note in source.notes if isinstance(note, Caveat)]
    earlier_runs = start.origin.get("earlier_runs", [])
    scope = Scope.of(flattened(settings), objective.unit(config.dataset), earlier_runs, caveats)
    return make_plan(config, size, statistics and start.encoding is None), scope


def _needs_statistics(config: Config, objective: Objective) -> bool | None:
    """Whether the preprocessing spends budget, or None if it takes the data to tell."""
    if not config.dataset.statistics_share or not hasattr(reader(config.dataset.kind), "needs_statistics"):
        return False
    return reader(config.dataset.kind).needs_statistics(Request(config.dataset, config.model, objective))


def commit(
    settings: Settings,
    config: Config,
    source: Source,
    start: StartingPoint,
    folder: RunFolder,
    ledger: Ledger,
) -> Commitment:
    """The folder's commitment if it has one, or else a new one, which is not yet charged or written."""
    size = config.dataset.size or source.units
    if folder.plan.exists():
        if ledger.segment == 0:  # its first line is written before the plan
            raise DptrainError(f"{ledger.path} is missing or empty, so what the run has spent is not known")
        check_unchanged(folder, settings, size, start.origin)
        return read_commitment(folder, _draft(config, size, folder.batches))
    if ledger.steps:
        raise DptrainError(f"{folder.plan} is missing, so the run's budget is no longer known")

    plan = make_plan(config, size, source.needs_statistics and start.encoding is None)
    if ledger.charges and plan.epsilon(ledger.charges + plan.statistics_charges()) > plan.budget:
        raise DptrainError(f"{folder.path} lost its preprocessing, and its budget cannot pay for that twice")
    if start.encoding is not None:  # the weights mean nothing under other scales and categories
        encoding = source.reuse(start.encoding)
    else:
        encoding = _fit(
            source, plan, new_key(config.privacy.insecure_seed, f"statistics {ledger.segment}"), ledger
        )
    # Through JSON, so that this run encodes its rows exactly as a resumed one and `predict` will.
    return Commitment(plan, Encoding(**json.loads(json.dumps(asdict(encoding)))), start.origin)


def _fit(source: Source, plan: Plan, key: bytes, ledger: Ledger) -> Encoding:
    if plan.statistics_multiplier is None:
        return source.fit(None)
    try:
        return source.fit(Statistics(plan.statistics_multiplier, Keystream(key, "statistics")))
    except DptrainError as error:  # that it failed is itself an answer from the noised statistics
        ledger.charge(0, plan.statistics_charges())
        raise DptrainError(f"{error}\nThe attempt is charged in {ledger.path}.") from error


def _given_multiplier(config: Config) -> float | None:
    return 0.0 if config.noise.kind == "none" else config.noise.multiplier


def _draft(config: Config, size: int, saved_batches: Path | None = None) -> Plan:
    """The plan's parts and sizes. Unless the settings give a multiplier, it has 1 until it is calibrated."""
    train = config.train
    batch_size = train.batch_size or min(math.ceil(size / 8), 1024)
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
        delta=config.privacy.delta,
        microbatches=train.microbatches,
        decay=config.noise.decay,
        decay_rate=config.noise.decay_rate,
    )


def _built(part: type[Part], group: object) -> Part:
    """The part, with each of its fields set from the key of that name."""
    return part(**{field.name: getattr(group, field.name) for field in fields(part)})  # type: ignore[arg-type]


def _sampler(config: Config, size: int, batch_size: int, saved_batches: Path | None) -> sampling.Sampler:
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
