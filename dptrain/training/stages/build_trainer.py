"""Stages 5 and 6: build the model, check it, and join it to the private step and an optimizer."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from dptrain.config import Config
from dptrain.config.schema import OptimizerConfig
from dptrain.data.augmentation import Augmentation
from dptrain.data.encoding import Encoding
from dptrain.data.rows import Rows
from dptrain.data.source import Request
from dptrain.deferred import deferred
from dptrain.distributed.ranks import Distributed, Ranks
from dptrain.distributed.shards import Shards
from dptrain.errors import DptrainError, brief
from dptrain.gradients.precision import Precision
from dptrain.models.model import Model
from dptrain.models.preparation import Prepared, prepare_model
from dptrain.objectives.objective import Objective, Setup
from dptrain.observer import Progress, no_progress
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, SecretGenerators, new_key
from dptrain.releases.spending import Spending
from dptrain.training.masks import public_scorer
from dptrain.training.sharded_trainer import ShardedTrainer
from dptrain.training.stages.agree_on_plan import AgreedPlan
from dptrain.training.stages.read_data import EncodedRows
from dptrain.training.stages.specify_run import RunSpec, UserParts
from dptrain.training.trainer import Segment, Trainer
from dptrain.training.user_optimizer import OptimizerFactory
from dptrain.usercode import find_target


@dataclass(frozen=True)
class BuiltModel:
    """The model, ready for private training."""

    prepared: Prepared
    shards: Shards | None  # if its weights are divided over the ranks


def build_model(spec: RunSpec, agreed: AgreedPlan, ranks: Ranks, afterwards: ExitStack) -> BuiltModel:
    """Build or take the model, and shard it if asked. `afterwards` makes a user's own model whole again."""
    config = spec.config
    prepared = prepare_model(
        config.model,
        agreed.commitment.encoding,
        config.seed,
        spec.parts.model,
        spec.start.weights,
        agreed.checkpoint_names,
    )
    if not (config.train.shard and isinstance(ranks, Distributed)):
        return BuiltModel(prepared, shards=None)
    shards = Shards(prepared.model.module, ranks, spec.device)
    if spec.parts.model is not None:
        afterwards.callback(shards.hand_back)
    return BuiltModel(prepared, shards)


def build_trainer(
    spec: RunSpec,
    agreed: AgreedPlan,
    rows: EncodedRows,
    built: BuiltModel,
    spending: Spending | None,
    ranks: Ranks,
    progress: Progress,
) -> Trainer:
    """This rank's trainer, in the state of the checkpoint if there is one."""
    plan = agreed.commitment.plan
    encoding = agreed.commitment.encoding
    model = built.prepared.model
    setup = make_setup(spec.config, plan, model, encoding, rows.train, rows.test, spec.device, progress)
    if spending is not None:
        setup = replace(setup, folder=spending.folder.path)
    segment = _segment(spec, agreed, spending, ranks, sharded=built.shards is not None)
    # The checks read real rows, and a Dataset may draw those at random, so the generators must be secret.
    with SecretGenerators(Keystream(segment.key, "set-up"), spec.device).in_use():
        trainer = make_trainer(
            spec.config, spec.objective, plan, setup, segment, ranks, spec.parts, built.shards
        )

    if agreed.checkpoint_names:
        _restore(trainer, agreed.checkpoint_state, ranks)
    elif ranks.count > 1 and built.shards is None:
        # A user's model may start from other weights on each rank, so all take the leader's.
        _restore(trainer, trainer.state() | trainer.frozen_weights(), ranks)
    return trainer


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
        chunk_size=config.train.chunk_size,
        by_person=config.dataset.ids is not None,
        writes_out=needs_whole_gradients(config, plan),
        random_views=config.train.augmentations is not None,
        training_metrics=config.privacy.insecure_logs,
        own_model=config.model.kind == "custom",
        lengths=config.dataset.lengths,
        progress=progress,
    )


def needs_whole_gradients(config: Config, plan: Plan) -> bool:
    """Whether the mechanism reads every coordinate of each unit's gradient, and not just its L2 norm."""
    return plan.rule.writes_out or plan.noise.order == 1 or config.compress.kind == "sample_topk"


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
    problem = objective.problem(setup)
    public_scores = None
    if config.compress.kind == "public":
        request = Request(config.dataset, config.model, objective)
        public_scores = public_scorer(config.compress, request, setup.encoding, problem, ranks, config.seed)
    trainer_class: Callable[..., Trainer] = Trainer
    if shards is not None:
        trainer_class = partial(ShardedTrainer, shards)
    return trainer_class(
        plan,
        problem,
        segment,
        ranks,
        _chosen_optimizer(config.optimizer, parts or UserParts()),
        config.compress,
        config.average,
        config.train.chunk_size,
        augmentation,
        public_scores,
    )


def _segment(
    spec: RunSpec, agreed: AgreedPlan, spending: Spending | None, ranks: Ranks, sharded: bool
) -> Segment:
    """Each coordinate gets noise once: from the leader, or else from the rank that holds its shard."""
    noise_key = None
    if ranks.leads:
        noise_key = new_key(spec.config.privacy.insecure_seed, f"noise from {agreed.start}")
    elif sharded:
        noise_key = new_key(
            spec.config.privacy.insecure_seed, f"noise from {agreed.start} on rank {ranks.rank}"
        )
    return Segment(
        agreed.start,
        agreed.stop,
        agreed.sampling_key,
        noise_key,
        ledger=None if spending is None else spending.ledger,
        others_hold_weights=spec.parts.model is not None and ranks.count > 1,
    )


def _chosen_optimizer(config: OptimizerConfig, parts: UserParts) -> OptimizerConfig | OptimizerFactory | None:
    if config.kind != "custom":
        return config
    if parts.own_loop:
        return None
    if parts.optimizer is not None:
        return parts.optimizer
    return find_target("optimizer.target", config.target)


def _restore(trainer: Trainer, leaders_state: dict[str, Tensor], ranks: Ranks) -> None:
    """Load the leader's state on every rank, and then empty it, to free its memory."""
    state = leaders_state
    if isinstance(ranks, Distributed):
        state = _sent_one_by_one(leaders_state, ranks)
    try:
        trainer.restore(state)
    except (KeyError, RuntimeError) as error:
        raise DptrainError(
            f"the checkpoint is of another model than the one now built ({brief(error)})"
        ) from error
    leaders_state.clear()


def _sent_one_by_one(leaders_state: dict[str, Tensor], ranks: Distributed) -> dict[str, Tensor]:
    """The leader's tensors on every rank. Each is sent only when it is read, so that few are held at once."""

    def shapes_and_types() -> dict[str, Tensor]:
        return {
            name: torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            for name, tensor in leaders_state.items()
        }

    def send(name: str, empty: Tensor) -> Tensor:
        return ranks.tensor_from_leader(empty, lambda: leaders_state[name])

    return {
        name: deferred(empty, partial(send, name, empty))
        for name, empty in ranks.from_leader(shapes_and_types).items()
    }
