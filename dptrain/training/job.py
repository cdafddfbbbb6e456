"""One run, from its settings to its summary. This is where the config is taken apart.

A new run is a resumed run whose folder holds nothing yet.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dptrain.config import Config
from dptrain.config.loading import Settings, flattened, parse
from dptrain.config.schema import OptimizerConfig
from dptrain.data.augmentation import Augmentation
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows
from dptrain.data.source import Request
from dptrain.data.survey import Unsurveyed
from dptrain.deferred import deferred
from dptrain.devices import choose_device
from dptrain.distributed.ranks import Distributed, Ranks, joined
from dptrain.distributed.shards import Shards
from dptrain.errors import DptrainError, brief
from dptrain.findings import Caveat, to_show
from dptrain.gradients.precision import Precision, exact_gradients
from dptrain.models.model import Model
from dptrain.models.preparation import prepare_model
from dptrain.objectives.objective import Objective, Setup, UserLoss
from dptrain.observer import Observer, Progress, no_progress
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.noise import device_notes
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, SecretGenerators, generators_restored, new_key
from dptrain.releases.account import Account
from dptrain.releases.committing import commit, opened_account, reserve, spending_named
from dptrain.releases.final_releases import TEST_METRICS, has_ended, unpaid_test_charges
from dptrain.reports.facts import Scope, plan_facts, plural
from dptrain.reports.tensorboard import require_tensorboard
from dptrain.reports.wording import objections_worded, words
from dptrain.runs.checkpoint import load_checkpoint
from dptrain.runs.commitment import SEARCH, Commitment, save_caveats, saved_encoding
from dptrain.runs.folder import RunFolder
from dptrain.runs.starting_point import StartingPoint, starting_point
from dptrain.training.loop import Loop
from dptrain.training.masks import public_scorer
from dptrain.training.optimizers import OptimizerFactory
from dptrain.training.planning import checked_objective, read_source
from dptrain.training.recorder import Callback, FolderRecorder, Recorder
from dptrain.training.sharded_trainer import ShardedTrainer, require_torchrun, sharding_notes
from dptrain.training.trainer import Segment, Trainer
from dptrain.usercode import find_target


@dataclass(frozen=True)
class UserParts:
    """What a Python caller hands over in place of settings."""

    model: nn.Module | None = None
    dataset: Any = None
    loss: UserLoss | None = None
    optimizer: OptimizerFactory | None = None
    callback: Callback | None = None
    own_loop: bool = False  # the caller applies each gradient, so the job has no optimizer


@dataclass(frozen=True)
class Job:
    """A run that has passed every check, and is committed to its plan."""

    model: Model
    loop: Loop


@dataclass(frozen=True)
class _LeadersChoice:
    """What the leader decides, and tells the other ranks."""

    commitment: Commitment
    segment: Segment  # steps that were charged stay charged, even if no checkpoint holds them
    checkpoint_steps: int
    checkpoint_names: list[str]  # of its tensors; empty if there is none


def run_job(
    settings: Settings, folder: RunFolder | None, observer: Observer, parts: UserParts | None = None
) -> dict[str, Any]:
    """Train to the end. The leader passes its locked `folder` and gets the summary; other ranks pass None."""
    with opened_job(settings, folder, observer, parts or UserParts()) as job:
        job.loop.run()
        return job.loop.recorder.finish()


@contextmanager
def opened_job(
    settings: Settings, folder: RunFolder | None, observer: Observer, parts: UserParts
) -> Iterator[Job]:
    """Join the other ranks, read the data, check the model, and commit the folder to a plan."""
    config, objective = parse(settings), checked_objective(settings)
    if parts.loss is not None:
        objective.use_loss(parts.loss)
    device = choose_device(config.device.kind, config.device.precision)
    if config.train.tensorboard:
        require_tensorboard()
    if config.train.shard and not (folder and folder.plan.exists()):  # one process may resume such a run
        require_torchrun()
    with joined(device) as ranks, ExitStack() as afterwards:
        with spending_named(folder), generators_restored(device), exact_gradients(), objections_worded():
            job = _assembled(settings, config, objective, device, folder, ranks, observer, parts, afterwards)
        yield job
        if config.train.shard:
            ranks.highest()  # the leader needs the others' shards until it has written the model


def _assembled(
    settings: Settings,
    config: Config,
    objective: Objective,
    device: torch.device,
    folder: RunFolder | None,
    ranks: Ranks,
    observer: Observer,
    parts: UserParts,
    afterwards: ExitStack,
) -> Job:
    start = starting_point(settings)
    saved = ranks.from_leader(lambda: saved_encoding(folder) if folder else None)
    account = opened_account(config, objective, folder) if folder else Account()
    found = read_source(config, objective, observer.progress, start, saved, parts.dataset)
    ledger = Ledger(folder.ledger) if folder else None
    checkpoint = load_checkpoint(folder, ledger.steps, lazily=ranks.count > 1) if folder and ledger else None
    choice = ranks.from_leader(
        lambda: _choose(settings, config, found, start, folder, ledger, account, checkpoint)
    )
    commitment, segment = choice.commitment, choice.segment
    plan, encoding = commitment.plan, commitment.encoding
    source = found.under(encoding.survey)
    train, test = source.encode(encoding)
    # Ranks divide a batch by row number. Numbered differently, one record could enter a step twice.
    if not ranks.agree(train.fingerprint):
        raise DptrainError("the ranks have different training rows, or the same rows in another order")

    held = choice.checkpoint_names
    prepared = prepare_model(config.model, encoding, config.seed, parts.model, start.weights, held)
    shards = None
    if config.train.shard and isinstance(ranks, Distributed):
        shards = Shards(prepared.model.module, ranks, device)
        if parts.model is not None:
            afterwards.callback(shards.hand_back)
    if ranks.leads or shards:
        purpose = f"noise from {segment.start}" + (f" on rank {ranks.rank}" if ranks.rank else "")
        segment = replace(segment, noise_key=new_key(config.privacy.insecure_seed, purpose), ledger=ledger)
    segment = replace(segment, others_hold_weights=parts.model is not None and ranks.count > 1)
    setup = make_setup(config, plan, prepared.model, encoding, train, test, device, observer.progress)
    setup = replace(setup, folder=folder.path if folder else None)
    # Real rows are read here, for checks and stored features, and a Dataset may draw them at random.
    with SecretGenerators(Keystream(segment.key, "set-up"), device).in_use():
        trainer = make_trainer(config, objective, plan, setup, segment, ranks, parts, shards)
    if choice.checkpoint_names:
        _restore(trainer, checkpoint[0] if checkpoint else {}, ranks)
    elif ranks.count > 1 and not shards:  # a user's model may start from other weights on each rank
        _restore(trainer, trainer.state() | trainer.frozen_weights(), ranks)

    recorder = Recorder(trainer)
    if folder is not None and ledger is not None:
        coming = _coming(commitment, segment, ledger)
        if coming:
            reserve(account, ledger, plan, coming)
        charges = ledger.charges + coming
        if not commitment.saved:
            commitment.save(settings, folder, ledger)
        earlier_runs = commitment.origin.get("earlier_runs", [])
        findings = [*prepared.findings, *trainer.problem.findings]
        unit = objective.unit(config.dataset)
        shown = [
            *source.findings,
            *findings,
            *trainer.problem.console_findings,
            *start.findings(encoding),
            *device_notes(device),
            *(sharding_notes(trainer, setup.writes_out) if config.train.shard else []),
            *([] if has_ended(ledger) else _resume_notes(choice)),
        ]
        shown += _size_notes(config, source.units, unit, commitment.saved and SEARCH not in ledger.releases)
        # Which warnings the rows give is an exact fact about them.
        caveats = save_caveats(folder, start.findings(encoding) if plan.covers_folder else shown)
        held_out = None if found.test_side is None else found.test_side.share
        scope = Scope.of(flattened(settings), unit, earlier_runs, caveats, held_out)
        for note in to_show(shown):
            observer.note(note)
        observer.planned(plan_facts(plan, charges, scope) | _setup_facts(config, trainer, ranks))
        fields = {
            "engine": trainer.problem.engine_name,
            "replaced_layers": prepared.replaced_layers,
            "earlier_runs": earlier_runs,
            SEARCH: commitment.origin.get(SEARCH),
            "notes": [words(note) for note in findings if not isinstance(note, Caveat)],
        }
        logs = config.privacy.insecure_logs, config.train.tensorboard
        last_key = new_key(config.privacy.insecure_seed, TEST_METRICS)
        recorder = FolderRecorder(
            folder, ledger, trainer, observer, scope, fields, last_key, account, parts.callback, *logs
        )
    loop = Loop(trainer, recorder, ranks, config.train.checkpoint_minutes, observer.progress)
    return Job(prepared.model, loop)


def make_setup(
    config: Config,
    plan: Plan,
    model: Model,
    encoding: Encoding,
    train: Rows,
    test: Rows | None,
    device: torch.device,
    progress: Progress = no_progress,
) -> Setup:
    """What an objective needs to know of the settings, with the model and the rows."""
    return Setup(
        model,
        encoding,
        train,
        test,
        device,
        engine=config.train.engine,
        precision=Precision.of(config.device.precision, config.device.loss_scale),
        by_person=config.dataset.ids is not None,
        writes_out=plan.rule.writes_out or plan.noise.order == 1 or config.compress.kind == "sample_topk",
        random_views=config.train.augmentations is not None,
        training_metrics=config.privacy.insecure_logs,
        own_model=config.model.kind == "custom",
        lengths=config.dataset.lengths,
        progress=progress,
    )


def make_trainer(
    config: Config,
    objective: Objective,
    plan: Plan,
    setup: Setup,
    segment: Segment,
    ranks: Ranks,
    parts: UserParts | None = None,
    shards: Shards | None = None,
) -> Trainer:
    """Check the model under the objective, and join it to the plan's private step and to an optimizer."""
    augmentation = Augmentation.of(config.train, setup.encoding)
    problem, scores = objective.problem(setup), None
    if config.compress.kind == "public":
        request = Request(config.dataset, config.model, objective)
        scores = public_scorer(config.compress, request, setup.encoding, problem, ranks, config.seed)
    make: Callable[..., Trainer] = Trainer if shards is None else partial(ShardedTrainer, shards)
    return make(
        plan,
        problem,
        segment,
        ranks,
        _optimizer(config.optimizer, parts or UserParts()),
        config.compress,
        config.average,
        config.train.chunk_size,
        augmentation,
        scores,
    )


def _optimizer(config: OptimizerConfig, parts: UserParts) -> OptimizerConfig | OptimizerFactory | None:
    if config.kind != "custom":
        return config
    return None if parts.own_loop else parts.optimizer or find_target("optimizer.target", config.target)


def _choose(
    settings: Settings,
    config: Config,
    source: Unsurveyed,
    start: StartingPoint,
    folder: RunFolder | None,
    ledger: Ledger | None,
    account: Account,
    checkpoint: tuple[dict[str, Tensor], int] | None,
) -> _LeadersChoice:
    assert folder is not None and ledger is not None
    state, saved_steps = checkpoint or ({}, 0)
    commitment = commit(settings, config, source, start, folder, ledger, account)
    plan = commitment.plan
    charges = ledger.charges + ([] if commitment.saved else plan.opening_charges())
    charges += unpaid_test_charges(plan, ledger)
    key = new_key(config.privacy.insecure_seed, f"sampling from {ledger.steps}")
    stop = ledger.steps if has_ended(ledger) else plan.stop_within_budget(charges, ledger.steps)
    return _LeadersChoice(commitment, Segment(ledger.steps, stop, key), saved_steps, list(state))


def _coming(commitment: Commitment, segment: Segment, ledger: Ledger) -> list[Charge]:
    """All that the run is still to be charged for."""
    plan = commitment.plan
    opening = [] if commitment.saved else plan.opening_charges()
    return opening + plan.charges(segment.start, segment.stop) + unpaid_test_charges(plan, ledger)


def _restore(trainer: Trainer, state: dict[str, Tensor], ranks: Ranks) -> None:
    """Load the leader's `state` on every rank. It is sent one tensor at a time, and then dropped."""
    sent = state
    if isinstance(ranks, Distributed):
        sent = {
            name: deferred(like, partial(ranks.tensor_from_leader, like, partial(state.__getitem__, name)))
            for name, like in ranks.from_leader(lambda: _without_values(state)).items()
        }
    try:
        trainer.restore(sent)
    except (KeyError, RuntimeError) as error:
        raise DptrainError(
            f"the checkpoint is of another model than the one now built ({brief(error)})"
        ) from error
    state.clear()


def _without_values(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: torch.empty(each.shape, dtype=each.dtype, device="meta") for name, each in state.items()}


def _setup_facts(config: Config, trainer: Trainer, ranks: Ranks) -> dict[str, str]:
    layout, engine = trainer.layout, trainer.problem.engine_name
    several = f", {'sharded over ' * config.train.shard}{ranks.count} ranks" if ranks.count > 1 else ""
    return {
        "Model": f"{config.model.kind}, {layout.size:,} trainable weights, {engine} engine",
        "Device": f"{layout.device}, {config.device.precision}{several}",
    }


def _size_notes(config: Config, counted: int, unit: str, resumed: bool) -> list[str]:
    """For the console alone, since dataset.size or the noise is there to keep the count out of the folder."""
    declared = config.dataset.size
    if declared is None:
        advice = "The run saved no exact count, so check that this is the data that it started with"
        return [advice] if config.covers_folder and resumed else []
    has = f"the data has {counted:,} training {plural(unit)}, and dataset.size is {declared:,}"
    if resumed:
        return [f"{has}. The run saved no count, so check that this is the data that it started with"]
    return [f"{has}, so batches are far from their planned size"] * (
        not declared / 2 <= counted <= 2 * declared
    )


def _resume_notes(choice: _LeadersChoice) -> list[str]:
    start, stop, steps = choice.segment.start, choice.segment.stop, choice.commitment.plan.steps
    lost = start - choice.checkpoint_steps
    findings = {
        f"Resuming after step {start} with a fresh key.": start > 0,
        f"{lost} steps were charged but are in no checkpoint; they stay charged.": lost > 0,
        f"The budget allows {stop} of the {steps} planned steps.": stop < steps,
    }
    return [note for note, applies in findings.items() if applies]
