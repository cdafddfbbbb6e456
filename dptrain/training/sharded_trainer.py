"""train.shard=true: a trainer whose weights, sum, noise, optimizer state and average are all sharded.

Its state has the same names and shapes as any other trainer's, so a checkpoint suits any number of ranks.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dptrain.config.schema import AverageConfig
from dptrain.deferred import deferred
from dptrain.distributed.ranks import Distributed, under_torchrun
from dptrain.distributed.shards import Shards
from dptrain.errors import SettingError
from dptrain.objectives.objective import Problem
from dptrain.privacy.compression import Compression
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.plan import Plan
from dptrain.privacy.sharded import ShardedMechanism, unpadded
from dptrain.training.trainer import Segment, Trainer
from dptrain.training.weight_average import Average


def require_torchrun() -> None:
    """Refuse to start a sharded run in a process that has no rank."""
    if not under_torchrun():
        raise SettingError(
            "train.shard=true divides the model over torchrun's ranks, and this process has none. Start it "
            "as: torchrun --nproc-per-node=2 -m dptrain ..."
        )


class ShardedTrainer(Trainer):
    """The arguments after `shards` are those of Trainer."""

    can_save_alone = False
    can_restart_sum = False

    def __init__(
        self, shards: Shards, plan: Plan, problem: Problem, segment: Segment, ranks: Distributed, *rest: Any
    ) -> None:
        self._shards = shards
        self._distributed = ranks
        # On the CPU, a chunk's memory is in proportion to the weights.
        if next(problem.module.parameters()).is_cpu:
            problem.chunk_rows = max(1, problem.chunk_rows // ranks.count)
        super().__init__(plan, problem, segment, ranks, *rest)
        self._shapes = dict(zip(self.layout.names, self.layout.shapes, strict=True))
        self._model_tensors = self._weights()
        self._ask_for_state = ranks.offer(lambda at, _: shards.joined(self._sharded_state[at][1]))
        self._state_changed()
        shards.refuse_writes()

    def set_gradients(self) -> None:
        """Take a private step, and leave its noised gradient in each shard's `.grad`."""
        self._shards.refuse_writes()
        super().set_gradients()

    def apply_gradients(self) -> None:
        """Step the optimizer and the average, on this rank's shards."""
        super().apply_gradients()
        self._state_changed()

    def state(self) -> dict[str, Tensor]:
        """As any trainer's. The sharded tensors are deferred, and gathered one by one as they are read."""
        state = super().state()
        for at, (name, shard) in enumerate(self._sharded_state):
            like = shard.new_empty(self._whole_shape(name), device="meta")
            state[name] = deferred(like, partial(self._gathered, at, like), shard.device)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """The inverse of `state` and `frozen_weights`. Each rank keeps its own shards."""
        super().restore(state)
        self._state_changed()

    def _updated(self, named: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
        return {name: nn.Parameter(self._shards.own[parameter]) for name, parameter in named.items()}

    def _make_mechanism(self, compression: Compression, noise_key: bytes | None) -> Mechanism:
        return ShardedMechanism(
            self.plan, self.layout, self._update_layout, compression, noise_key, self._distributed
        )

    def _make_average(self, config: AverageConfig) -> Average:
        return _ShardedAverage(
            self._shards, self._distributed, config, self._updated_parameters, self.plan.steps
        )

    def _restore_tensor(self, name: str, saved: Tensor, live: Tensor | None) -> None:
        weight = self._model_tensors.get(name)
        if weight is not None and weight in self._shards.own:
            saved = self._shards.cut(saved.view(weight.shape))
            live = self._shards.own[weight]
        elif self._is_sharded_state(name):
            saved = self._shards.cut(saved.view(self._whole_shape(name)))
        super()._restore_tensor(name, saved, live)

    def _state_changed(self) -> None:
        self._shards.changed()
        averages = zip(self.layout.names, self.average.values, strict=False)
        state = self.optimization.state() | {f"average/{name}": value for name, value in averages}
        self._sharded_state = [(name, state[name]) for name in sorted(state) if self._is_sharded_state(name)]

    def _gathered(self, at: int, like: Tensor) -> Tensor:
        return unpadded(self._ask_for_state(at), like.shape)

    def _whole_shape(self, name: str) -> torch.Size:
        """The shape of the parameter that average/PARAMETER or optimizer/KEY/PARAMETER belongs to."""
        if name.startswith("average/"):
            return self._shapes[name.removeprefix("average/")]
        _, _, parameter = name.split("/", 2)
        return self._shapes[parameter]

    @staticmethod
    def _is_sharded_state(name: str) -> bool:
        return name.startswith(("average/", "optimizer/")) and not name.startswith("optimizer/step/")


class _ShardedAverage(Average):
    """The leader alone evaluates the average, and so has all the ranks swap their shards."""

    def __init__(self, shards: Shards, ranks: Distributed, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._shards = shards
        self._ask_for_swap = ranks.offer(self._swap_own)

    def swap(self) -> None:
        """Exchange the parameters and their averages, on every rank."""
        if self.values:
            self._ask_for_swap(0)

    @torch.no_grad()
    def _swap_own(self, number: int, asked: bool) -> None:
        for value, shard in zip(self.values, self._parameters, strict=True):
            held = shard.clone()
            shard.copy_(value)  # in place, since FSDP2 gathers from this very memory
            value.copy_(held)
        self._shards.changed()
