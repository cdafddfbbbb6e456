"""The engine that writes every unit's gradient out, with torch.func."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from dptrain.gradients.engine import Batch, UnitLoss
from dptrain.privacy.contribution import Dense, UnitGradients


class _NormsInFloat32(TorchFunctionMode):
    """As CUDA's autocast has it. On a CPU, vmap cannot differentiate a 16-bit input with float32 weights."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in (F.layer_norm, F.group_norm):
            args = (args[0].float(), *args[1:])
        return func(*args, **kwargs or {})


class VmapEngine:
    """torch.vmap over torch.func.grad: the first fallback."""

    def __init__(self, loss: UnitLoss) -> None:
        self._precision, self._isolation = loss.precision, loss.isolation
        self._parameters = loss.trainable()
        self._gradients = torch.vmap(
            torch.func.grad(partial(loss, around=_NormsInFloat32())),
            in_dims=(None, 0),
            randomness="different",
        )

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, written out."""
        detached = {name: parameter.detach() for name, parameter in self._parameters.items()}
        with warnings.catch_warnings(), self._isolation({}):  # for the backward pass, which may have hooks
            warnings.filterwarnings("ignore", "There is a performance drop")
            gradients = self._gradients(detached, units)
        # Cloned, because autograd may hand the same memory to two parameters.
        return [Dense(self._precision.unscaled(gradients[name]).clone()) for name in detached]
