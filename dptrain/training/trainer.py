"""One training step, and the state that it carries to the next."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from dptrain.config.schema import AverageConfig, CompressConfig, OptimizerConfig
from dptrain.data.augmentation import Augmentation
from dptrain.deferred import fetched
from dptrain.distributed.ranks import Ranks
from dptrain.errors import DptrainError
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.out_of_memory import ShrinkingChunks
from dptrain.gradients.precision import exact_gradients
from dptrain.models.checksums import checksum
from dptrain.objectives.objective import Problem
from dptrain.privacy.compression import Compression
from dptrain.privacy.layout import Layout
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.plan import Plan
from dptrain.privacy.step import PrivateStep
from dptrain.privacy.units import Units
from dptrain.training.masks import make_compression
from dptrain.training.optimizers import ConfiguredOptimization, Optimization, with_shrinkage
from dptrain.training.user_optimizer import CustomOptimization, OptimizerFactory
from dptrain.training.weight_average import Average


@dataclass(frozen=True)
class Segment:
    """The steps [start, stop) of a run, which are taken under one key. A resume begins a new segment."""

    start: int
    stop: int
    key: bytes = field(repr=False)  # every rank has it
    noise_key: bytes | None = field(default=None, repr=False)  # the leader's, or each sharded rank's own
    ledger: Ledger | None = None  # the leader alone has it
    # Whether callers on other ranks hold the weights, and so would keep them if the leader were killed.
    others_hold_weights: bool = False


class Trainer:
    """The private step, and all the post-processing that follows it.

    Args:
        problem: The model with its rows and its loss, as the objective has checked them.
        optimizer: The settings of a stock one, a user's function that makes one, or None in their own loop.
        chunk_size: The rows that pass through the model at once. Without it, the problem has chosen.
        public_scores: For compress=public, a function that scores each coordinate on public rows.
    """

    can_save_alone = True  # whether the leader can write a checkpoint after the other ranks have failed
    can_restart_sum = True  # whether a rank that runs out of memory can sum its share of a batch again

    def __init__(
        self,
        plan: Plan,
        problem: Problem,
        segment: Segment,
        ranks: Ranks,
        optimizer: OptimizerConfig | OptimizerFactory | None,
        compress: CompressConfig,
        average: AverageConfig,
        chunk_size: int | None = None,
        augmentation: Augmentation | None = None,
        public_scores: Callable[[], Tensor] | None = None,
    ) -> None:
        self.plan = plan
        self.problem = problem
        self.ranks = ranks
        trainable = {name: value for name, value in problem.module.named_parameters() if value.requires_grad}
        self.parameters: list[nn.Parameter] = list(trainable.values())
        self.layout = Layout(trainable.items())
        updated = self._updated(trainable)
        self._updated_parameters = list(updated.values())
        self._update_layout = Layout(updated.items())

        compression = make_compression(compress, self.layout, segment.key, public_scores)
        self.mechanism = mechanism = self._make_mechanism(compression, segment.noise_key)
        chunks = Chunks(
            problem.rows.tolerating(problem.failures),
            problem.engine,
            list(self.parameters),
            problem.cutter(chunk_size, microbatches=plan.microbatches is not None),
            view=augmentation,
            failures=problem.failures,
        )
        shrinking = ShrinkingChunks(chunks, problem.limit_chunks)
        if self.can_restart_sum:
            mechanism.retrying = shrinking.retrying
        self.private_step = PrivateStep(
            mechanism,
            Units(len(problem.rows), problem.rows.users, plan.microbatches),
            shrinking,
            segment.key,
            segment.ledger,
            segment.start,
            segment.stop,
            views=augmentation.views if augmentation else None,
            rank=ranks.rank,
            ranks=ranks.count,
            expect=problem.rows.expect,
        )
        # A user's code sees each update at once. A stock optimizer shows it to nobody before a checkpoint.
        self._charge_later = isinstance(optimizer, OptimizerConfig) and not segment.others_hold_weights
        self.optimization: Optimization
        if isinstance(optimizer, OptimizerConfig):
            optimizer = with_shrinkage(optimizer, plan)
            self.optimization = ConfiguredOptimization(optimizer, updated, lambda: mechanism.variance)
        elif optimizer is not None:
            self.optimization = CustomOptimization(optimizer, problem.module, segment.start)
        else:
            self.optimization = Optimization(None, updated)
        self.average = self._make_average(average)

    @property
    def steps_done(self) -> int:
        """The steps of the run so far, those before a resume included."""
        return self.private_step.taken

    def step(self) -> None:
        """Take one whole step."""
        self.set_gradients()
        self.apply_gradients()

    def set_gradients(self) -> None:
        """Take a private step, and leave its noised gradient in each parameter's `.grad`."""
        if not self._charge_later:
            self._refuse_changed_parameters()
        self.problem.begin_step(self.steps_done, self.plan.steps)
        with exact_gradients(cpu_only=self.parameters[0].is_cpu):
            update = self.private_step.take(self._charge_later)
        if not self._charge_later:
            self.ranks.highest()  # The other ranks wait until the leader has charged it.
        # From here on all is post-processing.
        gradients = self._update_layout.views(update)
        for parameter, gradient in zip(self._updated_parameters, gradients, strict=True):
            parameter.grad = gradient
        self.problem.regularize()

    def apply_gradients(self) -> None:
        """Step the optimizer, if there is one, and update the average of the weights."""
        step = self.steps_done - 1
        self.optimization.step(step, self.plan.steps)
        for parameter in self._updated_parameters:
            parameter.grad = None
        self.average.update(step)

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Within this, the model has the weights that the run would end with."""
        self.average.swap()
        try:
            yield
        finally:
            self.average.swap()

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint holds. Each is noised or public: there is no key and no raw gradient."""
        return self._live_state() | self.optimization.state() | self._published_checksum

    def frozen_weights(self) -> dict[str, Tensor]:
        """The weights that do not train, unless the model gets them by name. They are saved apart."""
        return {} if self.problem.published else self._frozen()

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        """The inverse of `state` and `frozen_weights`. Raises KeyError or RuntimeError for another model's.

        A tied weight may be there under each of its names.
        """
        live = self._live_state() | self.frozen_weights()
        state = dict(state)
        for name, expected in self._published_checksum.items():
            if not torch.equal(state.pop(name), expected):
                raise RuntimeError("model.name has other weights than when the run began")
        for name in self._weights().keys() - live.keys():
            state.pop(name, None)
        differing = live.keys() ^ {name for name in state if not name.startswith("optimizer/")}
        if differing:
            raise KeyError(min(differing))
        for name in sorted(state):  # All ranks keep one order, since they may fetch each tensor together.
            self._restore_tensor(name, fetched(state[name]), live.get(name))

    # ShardedTrainer overrides the next four methods.

    def _updated(self, named: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
        """For each trainable parameter, the tensor that the optimizer updates."""
        return named

    def _make_mechanism(self, compression: Compression, noise_key: bytes | None) -> Mechanism:
        return Mechanism(self.plan, self.layout, compression, noise_key, self.ranks.sum)

    def _make_average(self, config: AverageConfig) -> Average:
        return Average(config, self._updated_parameters, self.plan.steps)

    def _restore_tensor(self, name: str, saved: Tensor, live: Tensor | None) -> None:
        if live is None:
            self.optimization.restore(name, saved)
        else:
            live.copy_(saved.view(live.shape))

    def _refuse_changed_parameters(self) -> None:
        """The noise, the clip bound and the engine were all made for the parameters of the first step."""
        now = [id(parameter) for parameter in self.problem.module.parameters() if parameter.requires_grad]
        if now != [id(parameter) for parameter in self.parameters]:
            raise DptrainError(
                "the model's trainable parameters changed during the run. To train others, start a new run "
                "from this one with model.weights"
            )

    def _weights(self) -> dict[str, Tensor]:
        weights = self.problem.module.state_dict(keep_vars=True)
        return {f"model/{name}": tensor for name, tensor in weights.items() if isinstance(tensor, Tensor)}

    def _each_once(self) -> dict[str, Tensor]:
        """The weights and buffers, with a tied one under its first name alone."""
        weights = self._weights()
        first_names = {id(tensor): name for name, tensor in reversed(weights.items())}
        return {name: weights[name] for name in first_names.values()}

    def _frozen(self) -> dict[str, Tensor]:
        return {name: tensor.detach() for name, tensor in self._each_once().items() if _is_frozen(tensor)}

    @cached_property
    def _published_checksum(self) -> dict[str, Tensor]:
        """What stands for the frozen weights of a model that gets them by name."""
        if not self.problem.published:
            return {}
        return {"published_crc32": torch.tensor(int(checksum(self._frozen())))}

    def _live_state(self) -> dict[str, Tensor]:
        state = {
            name: tensor.detach() for name, tensor in self._each_once().items() if not _is_frozen(tensor)
        }
        groups = {key: self.layout.views(flat) for key, flat in self.mechanism.compression.state.items()}
        groups["average"] = self.average.values
        for key, tensors in groups.items():
            for name, tensor in zip(self.layout.names, tensors, strict=False):
                state[f"{key}/{name}"] = tensor
        if self.plan.adaptive:  # Any other bound is the clipping rule's own, which a checkpoint must not set.
            state["clip_bound"] = self.mechanism.bound
        return state


def _is_frozen(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad
