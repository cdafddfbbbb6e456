"""The optimizers of the `optimizer` group, and their schedules.

They see only noised gradients, so they cost no budget. user_optimizer.py has the same for a user's own.
"""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from dptrain.config.schema import OptimizerConfig
from dptrain.errors import SettingError
from dptrain.privacy.plan import Plan
from dptrain.training.adam_bc import AdamBC

_NUMBERS = "optimizer/numbers"  # in a checkpoint: JSON of the state that is not tensors
# The variance of the noise, in squared clip norms and averaged over a run, from which shrinkage acts in full.
_HEAVY_NOISE = 2e-6


class Optimization:
    """An optimizer with its schedule. `optimizer` is None in a user's own loop, which brings its own.

    Attributes:
        learning_rate: That of the latest step.
    """

    _saves_numbers = False  # Those of a stock optimizer follow from the settings.

    def __init__(self, optimizer: Optimizer | None, parameters: dict[str, nn.Parameter]) -> None:
        self.optimizer = optimizer
        self._parameters = parameters
        self.learning_rate = self._current_rate()

    def step(self, step: int, steps: int) -> None:
        """Apply the parameters' `.grad`, as step `step` of `steps`, counted from 0."""
        if self.optimizer is not None:
            self.learning_rate = self._current_rate()
            self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds of it: tensors named optimizer/KEY/PARAMETER, and plain numbers."""
        if self.optimizer is None:
            return {}
        state: dict[str, Tensor] = {}
        numbers: dict[str, Any] = {"groups": [_plain_numbers(group) for group in self.optimizer.param_groups]}
        for name, parameter in self._parameters.items():
            own = self.optimizer.state.get(parameter, {})
            for key, value in own.items():
                if isinstance(value, Tensor):
                    state[f"optimizer/{key}/{name}"] = value
            numbers[f"state/{name}"] = _plain_numbers(own)
        if self._saves_numbers:
            state[_NUMBERS] = torch.tensor(list(json.dumps(numbers).encode()), dtype=torch.uint8)
        return state

    def restore(self, entry: str, saved: Tensor) -> None:
        """Take back one entry of `state`. Raises KeyError or RuntimeError if it is of another model."""
        if self.optimizer is None:
            return
        if entry == _NUMBERS:
            numbers = json.loads(saved.numpy().tobytes())
            for group, saved_group in zip(self.optimizer.param_groups, numbers["groups"], strict=False):
                group.update(saved_group)
            for name, parameter in self._parameters.items():
                self.optimizer.state[parameter].update(numbers[f"state/{name}"])
            return
        _, key, name = entry.split("/", 2)
        parameter = self._parameters[name]
        counts_on_device = self.optimizer.defaults.get("fused") or self.optimizer.defaults.get("capturable")
        if key != "step" and saved.shape == parameter.shape:
            # It gets the parameter's own memory order, which fused optimizers rely on.
            saved = torch.empty_like(parameter, dtype=saved.dtype).copy_(saved)
        elif saved.ndim > 0 or counts_on_device:
            saved = saved.to(parameter.device)
        self.optimizer.state[parameter][key] = saved

    def _current_rate(self) -> float | None:
        rate = None if self.optimizer is None else self.optimizer.param_groups[0].get("lr")
        return None if rate is None else float(rate)


class ConfiguredOptimization(Optimization):
    """The optimizer and the schedule that the `optimizer` group describes."""

    def __init__(
        self,
        config: OptimizerConfig,
        parameters: dict[str, nn.Parameter],
        noise_variance: Callable[[], Tensor],
    ) -> None:
        super().__init__(stock_optimizer(config, list(parameters.values()), noise_variance), parameters)
        self._config = config

    def step(self, step: int, steps: int) -> None:
        """Set the scheduled rate, and apply the parameters' `.grad`."""
        assert self.optimizer is not None
        self.optimizer.param_groups[0]["lr"] = learning_rate(self._config, step, steps)
        super().step(step, steps)


def stock_optimizer(
    config: OptimizerConfig, parameters: list[nn.Parameter], noise_variance: Callable[[], Tensor]
) -> Optimizer:
    """The optimizer that the settings name. `noise_variance()` is for one coordinate of the last update."""
    fused = True if parameters[0].device.type in ("cpu", "cuda") else None  # With None, torch chooses.
    betas = (config.momentum, config.beta2)
    match config.kind:
        case "sgd":
            if any(parameter.is_cpu and not parameter.is_contiguous() for parameter in parameters):
                fused = None  # That kernel would transpose each channels-last gradient, which is slower.
            return SGD(parameters, config.lr, config.momentum, weight_decay=config.weight_decay, fused=fused)
        case "adam":
            return Adam(parameters, config.lr, betas, weight_decay=config.weight_decay, fused=fused)
        case "adamw":
            return AdamW(parameters, config.lr, betas, weight_decay=config.weight_decay, fused=fused)
        case "adam_bc":
            return AdamBC(parameters, config.lr, betas, config.weight_decay, config.floor, noise_variance)
    raise SettingError(f"optimizer.kind={config.kind} is not an optimizer")


def with_shrinkage(config: OptimizerConfig, plan: Plan) -> OptimizerConfig:
    """The settings, with optimizer.shrinkage added to the weight decay as far as the noise calls for it.

    As in ridge regression, the best penalty is in proportion to the variance of the noise. That is public.
    """
    if not config.shrinkage or not plan.multiplier:
        return config
    variance = float(plan.update_variance(0, torch.ones(()))) / plan.steps
    penalty = config.shrinkage * plan.rule.norm * min(1.0, variance / _HEAVY_NOISE)
    return replace(config, weight_decay=config.weight_decay + penalty)


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """The rate of step `step` of `steps`, counted from 0: a linear warm-up, then the schedule."""
    if step < config.warmup_steps:
        return config.lr * (step + 1) / config.warmup_steps
    done = (step - config.warmup_steps) / (steps - config.warmup_steps)
    share_by_schedule = {"constant": 1, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}
    return config.lr * share_by_schedule[config.schedule]


def _plain_numbers(values: dict[str, Any]) -> dict[str, Any]:
    """The rate is left out: a scheduler that is replayed sets it, also for steps that no checkpoint holds."""
    return {key: value for key, value in values.items() if isinstance(value, int | float) and key != "lr"}
