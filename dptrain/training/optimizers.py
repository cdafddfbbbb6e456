"""Optimizers, schedules and averages of the weights. They see only noised gradients, so they are free."""

import inspect
import json
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dptrain.config.schema import AverageConfig, OptimizerConfig
from dptrain.errors import DptrainError, SettingError, brief
from dptrain.privacy.plan import Plan
from dptrain.training.update_rules import UPDATE_RULES, UpdateRule

# A user's function from the trainable parameters to an optimizer, or to an optimizer and a scheduler.
OptimizerFactory = Callable[[list[nn.Parameter]], Any]
_NUMBERS = "optimizer/numbers"  # in a checkpoint: JSON of the state that is not tensors
# The variance of the noise, in squared clip norms and averaged over a run, from which shrinkage acts in full.
_HEAVY_NOISE = 2e-6


class Optimization:
    """An optimizer with its schedule. `optimizer` is None in a user's own loop, which brings its own."""

    _saves_numbers = False  # a stock optimizer's follow from the settings

    def __init__(self, optimizer: Optimizer | UpdateRule | None, parameters: dict[str, nn.Parameter]) -> None:
        self.optimizer, self._parameters = optimizer, parameters
        self.learning_rate = self._current_rate()  # that of the latest step

    def step(self, step: int, steps: int) -> None:
        """Apply the parameters' `.grad`, as step `step` of `steps`, counted from 0."""
        if self.optimizer is not None:
            self.learning_rate = self._current_rate()
            self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds of the optimizer: its tensors, and its plain numbers."""
        if self.optimizer is None:
            return {}
        state: dict[str, Tensor] = {}
        numbers: dict[str, Any] = {"groups": list(map(_plain_numbers, self.optimizer.param_groups))}
        for name, parameter in self._parameters.items():
            own = self.optimizer.state.get(parameter, {})
            state |= {
                f"optimizer/{key}/{name}": value for key, value in own.items() if isinstance(value, Tensor)
            }
            numbers[f"state/{name}"] = _plain_numbers(own)
        if self._saves_numbers:
            state[_NUMBERS] = torch.tensor(list(json.dumps(numbers).encode()), dtype=torch.uint8)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """The inverse of `state`. Raises KeyError or RuntimeError if it is of another model."""
        if self.optimizer is None:
            return
        if _NUMBERS in state:
            numbers = json.loads(state[_NUMBERS].numpy().tobytes())
            for group, saved in zip(self.optimizer.param_groups, numbers["groups"], strict=False):
                group.update(saved)
            for name, parameter in self._parameters.items():
                self.optimizer.state[parameter].update(numbers[f"state/{name}"])
        on_device = self.optimizer.defaults.get("fused") or self.optimizer.defaults.get("capturable")
        for entry in state.keys() - {_NUMBERS}:
            _, key, name = entry.split("/", 2)
            parameter, value = self._parameters[name], state[entry]
            if key != "step" and value.shape == parameter.shape:
                # In the parameter's own memory order, which fused optimizers rely on.
                value = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
            elif value.ndim or on_device:
                value = value.to(parameter.device)
            self.optimizer.state[parameter][key] = value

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
        if config.kind not in UPDATE_RULES:
            raise SettingError(f"optimizer.kind={config.kind} is not an optimizer")
        rule = UPDATE_RULES[config.kind](config, list(parameters.values()), noise_variance)
        super().__init__(rule, parameters)
        self._config = config

    def step(self, step: int, steps: int) -> None:
        """Set the scheduled rate, and apply the parameters' `.grad`."""
        assert self.optimizer is not None
        self.optimizer.param_groups[0]["lr"] = learning_rate(self._config, step, steps)
        super().step(step, steps)


class CustomOptimization(Optimization):
    """A user's optimizer, and a scheduler that steps after it and is replayed up to `start`."""

    _saves_numbers = True

    def __init__(self, factory: OptimizerFactory, module: nn.Module, start: int) -> None:
        parameters = {name: value for name, value in module.named_parameters() if value.requires_grad}
        try:
            made = factory(list(parameters.values()))
        except Exception as error:  # the user's own code
            raise DptrainError(f"the optimizer's function failed when called: {brief(error)}") from error
        self._scheduler: Any
        optimizer, self._scheduler = (
            made if isinstance(made, tuple | list) and len(made) == 2 else (made, None)
        )
        _check_optimizer(optimizer, module)
        if self._scheduler is not None:
            _check_scheduler(self._scheduler, optimizer)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch's, that the optimizer has not stepped yet
                for _ in range(start):
                    self._scheduler.step()
        super().__init__(optimizer, parameters)

    def step(self, step: int, steps: int) -> None:
        """Apply the parameters' `.grad`, then step the scheduler."""
        super().step(step, steps)
        if self._scheduler is not None:
            self._scheduler.step()


def _plain_numbers(values: dict[str, Any]) -> dict[str, Any]:
    """The rate is left out: a scheduler that is replayed sets it, also for steps that no checkpoint holds."""
    return {key: value for key, value in values.items() if isinstance(value, int | float) and key != "lr"}


def _check_optimizer(optimizer: Any, module: nn.Module) -> None:
    if not isinstance(optimizer, Optimizer):
        raise DptrainError(
            "the optimizer's function must return a torch optimizer, or one and a scheduler, not "
            f"{type(optimizer).__name__}"
        )
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if held - {id(parameter) for parameter in module.parameters()}:
        raise DptrainError(
            "the optimizer holds parameters that are not the model's: build it over those that it is given"
        )
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and id(parameter) not in held:
            raise DptrainError(
                f"the optimizer lacks the parameter {name}, which would use up noise and never train: "
                "add it, or name it in model.freeze"
            )
    if _needs_arguments(optimizer.step) or isinstance(optimizer, torch.optim.SparseAdam):
        raise DptrainError(
            f"{type(optimizer).__name__} needs the loss itself or sparse gradients, and a private step gives "
            "one dense, noised gradient"
        )


def _check_scheduler(scheduler: Any, optimizer: Optimizer) -> None:
    if (
        not callable(getattr(scheduler, "step", None))
        or getattr(scheduler, "optimizer", optimizer) is not optimizer
    ):
        raise DptrainError(
            "the second thing that the optimizer's function returns must be a scheduler of the first"
        )
    if _needs_arguments(scheduler.step):
        raise DptrainError(
            f"{type(scheduler).__name__} steps on a metric, and a scheduler here is stepped with none: "
            "write your own loop over dptrain.steps"
        )


def _needs_arguments(step: Callable[..., Any]) -> bool:
    # A scheduler wraps its optimizer's step in a function that shows `self` among its parameters.
    parameters = inspect.signature(step).parameters.values()
    return any(
        p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD and p.name != "self" for p in parameters
    )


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
    return (
        config.lr
        * {"constant": 1, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}[config.schedule]
    )


class Average:
    """A mean or a moving average of the weights over training. Under average=none it holds nothing."""

    def __init__(self, config: AverageConfig, parameters: list[nn.Parameter], steps: int) -> None:
        self._config, self._first = config, int(config.start * steps)
        self._parameters = [] if config.kind == "none" else parameters
        self.values = [parameter.detach().clone() for parameter in self._parameters]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Take in the weights after step `step`, counted from 0."""
        if self._config.kind == "ema":
            weight = 1 - min(self._config.decay, (1 + step) / (10 + step))
        else:
            weight = 1 / max(1, step - self._first + 1)
        for value, parameter in zip(self.values, self._parameters, strict=True):
            value.lerp_(parameter, weight)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The parameters hold the average meanwhile."""
        self.swap()
        try:
            yield
        finally:
            self.swap()

    def swap(self) -> None:
        """Exchange the parameters and their averages."""
        for value, parameter in zip(self.values, self._parameters, strict=True):
            value.data, parameter.data = parameter.data, value.data
