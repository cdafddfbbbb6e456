"""The reference engine: one ordinary backward pass a unit."""

import torch
from torch import Tensor

from dptrain.gradients.engine import Batch, UnitLoss, any_tensor, copied, indexed
from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.randomness import forked_generators


class LoopEngine:
    """Slow, but it runs any model and loss, also ones that branch on their data."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._parameters = loss.trainable()

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, written out."""
        count, device = len(any_tensor(units)), any_tensor(units).device
        stacks = [p.new_zeros(count, *p.shape) for p in self._parameters.values()]
        for unit in range(count):
            for stack, gradient in zip(stacks, self._gradient(indexed(units, unit), device), strict=False):
                if gradient is not None:
                    stack[unit] = self._loss.precision.unscaled(gradient.to_dense())
        return [Dense(stack) for stack in stacks]

    def _gradient(self, rows: Batch, device: torch.device) -> tuple[Tensor | None, ...]:
        # Unlike vmap, plain code lets a model write what it has seen into its parameters, or leave a gradient
        # on them, so it gets copies. It may also seed a generator, so it gets generators of its own.
        copies = {
            name: parameter.detach().clone().requires_grad_(parameter.requires_grad)
            for name, parameter in self._loss.module.named_parameters()
        }
        with self._loss.isolation(copies), forked_generators(device):
            loss = self._loss.unisolated(copied(rows))
            if not loss.requires_grad:
                return ()
            return torch.autograd.grad(loss, [copies[name] for name in self._parameters], allow_unused=True)
