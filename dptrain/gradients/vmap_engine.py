"""The engine that writes every unit's gradient out, with torch.func."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.batchable import Batchable, Fills, as_if_compiled
from dptrain.gradients.engine import Batch, UnitLoss, any_tensor
from dptrain.gradients.rules import recurrent
from dptrain.gradients.stacked import for_each_unit
from dptrain.privacy.contribution import Dense, UnitGradients


class _Differentiable(Batchable):
    """Writes out recurrent layers, which vmap cannot run, and has normalisations take float32.

    CUDA's autocast does that too. On a CPU, vmap cannot differentiate a 16-bit input with float32 weights.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in recurrent.LAYERS or func in recurrent.CELLS:
            return recurrent.written_out(func, args, kwargs or {})
        if func in (F.layer_norm, F.group_norm):
            args = (args[0].float(), *args[1:])
        return super().__torch_function__(func, types, args, kwargs)


class VmapEngine:
    """torch.vmap over torch.func.grad. It is tried where the fast engine fails, and before the loop."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._fills = Fills()
        self._parameters = loss.trainable()

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, written out."""
        return self._fills.run(self._gradients, units)

    def _gradients(self, units: Batch, fills: bool) -> list[UnitGradients]:
        def one_unit(parameters: dict[str, Tensor], rows: Batch) -> Tensor:
            mode = _Differentiable(fills)
            mode.any_unit = any_tensor(rows)
            with as_if_compiled():
                return self._loss(parameters, rows, mode)

        detached = {name: parameter.detach() for name, parameter in self._parameters.items()}
        with self._loss.isolation({}):  # for the backward pass, which may have hooks
            gradients = for_each_unit(torch.func.grad(one_unit), detached, units, shared=1)
        # Cloned, because autograd may hand the same memory to two parameters.
        return [Dense(self._loss.precision.unscaled(gradients[name]).clone()) for name in detached]
