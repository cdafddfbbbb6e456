"""The reference engine: one ordinary backward pass a unit."""

import torch

from dptrain.gradients.engine import Batch, UnitLoss, any_tensor, copied, indexed
from dptrain.privacy.contribution import Dense, UnitGradients


class LoopEngine:
    """Slow, but it runs any model and loss, also ones that branch on their data."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._parameters = loss.trainable()

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, written out."""
        count = len(any_tensor(units))
        stacks = [p.new_zeros(count, *p.shape) for p in self._parameters.values()]
        for unit in range(count):
            # Copies: unlike vmap, plain code lets a model write what it has seen into its parameters.
            copies = {name: parameter.clone() for name, parameter in self._loss.module.named_parameters()}
            parameters = [copies[name] for name in self._parameters]
            loss = self._loss(copies, copied(indexed(units, unit)))
            if not loss.requires_grad:
                continue
            for stack, gradient in zip(
                stacks, torch.autograd.grad(loss, parameters, allow_unused=True), strict=True
            ):
                if gradient is not None:
                    stack[unit] = self._loss.precision.unscaled(gradient.to_dense())
        return [Dense(stack) for stack in stacks]
