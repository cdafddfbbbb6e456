"""A user's own optimizer and scheduler, and the checks that they can work with private steps."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import Optimizer, SparseAdam

from dptrain.errors import DptrainError, brief
from dptrain.training.optimizers import Optimization

# A user's function from the trainable parameters to an optimizer, or to an optimizer and a scheduler.
OptimizerFactory = Callable[[list[nn.Parameter]], Any]


class CustomOptimization(Optimization):
    """A user's optimizer, and any scheduler that steps after it.

    A checkpoint does not hold the scheduler. A resumed run steps it `start` times instead.
    """

    _saves_numbers = True

    def __init__(self, factory: OptimizerFactory, module: nn.Module, start: int) -> None:
        parameters = {name: value for name, value in module.named_parameters() if value.requires_grad}
        optimizer, self._scheduler = _optimizer_and_scheduler(factory, list(parameters.values()))
        _check_optimizer(optimizer, module)
        if self._scheduler is not None:
            _check_scheduler(self._scheduler, optimizer)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch warns that the optimizer has not stepped yet.
                for _ in range(start):
                    self._scheduler.step()
        super().__init__(optimizer, parameters)

    def step(self, step: int, steps: int) -> None:
        """Apply the parameters' `.grad`, then step the scheduler."""
        super().step(step, steps)
        if self._scheduler is not None:
            self._scheduler.step()


def _optimizer_and_scheduler(factory: OptimizerFactory, parameters: list[nn.Parameter]) -> tuple[Any, Any]:
    try:
        made = factory(parameters)
    except Exception as error:  # the user's own code
        raise DptrainError(f"the optimizer's function failed when called: {brief(error)}") from error
    if isinstance(made, tuple | list) and len(made) == 2:
        return made[0], made[1]
    return made, None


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
    if _needs_arguments(optimizer.step) or isinstance(optimizer, SparseAdam):
        raise DptrainError(
            f"{type(optimizer).__name__} needs the loss itself or sparse gradients, and a private step gives "
            "one dense, noised gradient"
        )


def _check_scheduler(scheduler: Any, optimizer: Optimizer) -> None:
    can_step = callable(getattr(scheduler, "step", None))
    if not can_step or getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise DptrainError(
            "the second thing that the optimizer's function returns must be a scheduler of the first"
        )
    if _needs_arguments(scheduler.step):
        raise DptrainError(
            f"{type(scheduler).__name__} steps on a metric, and a scheduler here is stepped with none: "
            "write your own loop over dptrain.steps"
        )


def _needs_arguments(step: Callable[..., Any]) -> bool:
    for name, argument in inspect.signature(step).parameters.items():
        required = argument.default is argument.empty and argument.kind == argument.POSITIONAL_OR_KEYWORD
        if required and name != "self":  # A scheduler wraps its optimizer's step, which then shows `self`.
            return True
    return False
