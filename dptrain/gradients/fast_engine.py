"""The fast engine: one forward pass, and one backward pass that stops at the layers' outputs.

The forward pass runs under torch.vmap, one unit at a time as far as the model can tell, so no unit can
influence another, whatever the model does with its batch axis. Each parameter is replaced by a stand-in:
a view of it for each unit, which takes no memory.

- Where a stand-in is the weight or bias of a function that has a rule, the function runs once on all the
  units with the real parameter (recorder.py). Its input and output gradient then give the gradients.
- Any other use of a stand-in is ordinary autograd, which writes out its gradient for each unit.

A parameter's gradient is the sum over all its uses of both kinds. A layer that is `recomputed` keeps nothing
in the forward pass, and goes through all of this by itself when the backward pass reaches it.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from dptrain.deferred import is_sharded
from dptrain.gradients import spectral
from dptrain.gradients.batchable import Fills, as_if_compiled
from dptrain.gradients.engine import Batch, Loss, UnitLoss, any_tensor
from dptrain.gradients.forms import Zero, combine
from dptrain.gradients.isolation import refusing_writes
from dptrain.gradients.layer_calls import Found, Recorder
from dptrain.gradients.stacked import for_each_unit
from dptrain.privacy.contribution import Dense, UnitGradients


class FastEngine:
    """The Engine that this module describes."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss, self._fills = loss, Fills()
        self._parameters = loss.trainable()
        self._all_parameters = dict(loss.module.named_parameters())
        self._frozen = {id(p): p for p in self._all_parameters.values() if not p.requires_grad}
        self._sharded = is_sharded(loss.module)
        self._normalised = spectral.dividable_layers(loss.module)

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, in factored form wherever a rule applies."""
        with refusing_writes(self._all_parameters):  # the stand-ins share their memory
            return self._fills.run(self._gradients, units)

    def _gradients(self, units: Batch, fills: bool) -> list[UnitGradients]:
        count, found = len(any_tensor(units)), Found()
        self._differentiate(self._loss, units, [], found, fills)
        return [combine(found.pop(id(p), [Zero(count, p)]), self._sharded) for p in self._parameters.values()]

    def _differentiate(
        self, loss: UnitLoss, units: Batch, inputs: list[Tensor], found: Found, fills: bool
    ) -> list[Tensor | None]:
        """Add the gradients of `loss` for the parameters to `found`, and return those for `inputs`."""
        count, precision = len(any_tensor(units)), self._loss.precision
        stand_ins = [p.detach().expand(count, *p.shape).requires_grad_() for p in self._parameters.values()]
        recorder = Recorder(self._loss, count, partial(self._recompute, found, fills), fills)
        recorder.real.update(self._frozen)
        total, own = self._forward(loss, recorder, stand_ins, units), recorder.found
        wanted = [*stand_ins, *inputs, recorder.anchor]
        gradients: list[Tensor | None] = [None] * len(wanted)
        if total.requires_grad:
            with loss.isolation({}):  # a backward hook is the model's code too
                gradients = list(torch.autograd.grad(total, wanted, allow_unused=True))

        for parameter, gradient in zip(self._parameters.values(), gradients, strict=False):
            if gradient is not None:  # cloned, because autograd may hand the same memory to two parameters
                own[id(parameter)].append(Dense(precision.unscaled(gradient).clone()))
        while own:  # popped, so that the factors are freed once they have been multiplied out
            key, forms = own.popitem()
            found.setdefault(key, []).append(combine(forms, self._sharded))
        return gradients[len(stand_ins) : -1]

    def _recompute(
        self, found: Found, fills: bool, loss: Loss, units: Batch, inputs: list[Tensor]
    ) -> list[Tensor | None]:
        # The gradient that reaches the layer has the loss scale in it already.
        layer = replace(self._loss, loss=loss, precision=replace(self._loss.precision, loss_scale=1.0))
        return self._differentiate(layer, units, inputs, found, fills)

    def _forward(self, loss: UnitLoss, recorder: Recorder, stand_ins: list[Tensor], batch: Batch) -> Tensor:
        def one_unit(rows: Batch, *own: Tensor) -> Tensor:
            recorder.real.update(zip(map(id, own), self._parameters.values(), strict=True))
            recorder.any_unit = any_tensor(rows)
            with loss.isolation(dict(zip(self._parameters, own, strict=True))), as_if_compiled():
                spectral.divide_inputs(self._normalised)
                return loss.unisolated(rows, recorder)

        return for_each_unit(one_unit, batch, *stand_ins).sum()
