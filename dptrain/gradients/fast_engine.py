"""The fast engine: one forward pass, and one backward pass that stops at the layers' outputs.

The forward pass runs under torch.vmap, one unit at a time as far as the model can tell, so no unit can
influence another, whatever the model does with its batch axis. Each parameter is replaced by a stand-in:
a view of it for each unit, which takes no memory.

- Where a stand-in is the weight or bias of a function that has a rule, the function runs once on all the
  units with the real parameter (layer_calls.py). Its input and output gradient then give the gradients.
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
from dptrain.gradients.forms.combining import combine
from dptrain.gradients.forms.scaled import Scaled
from dptrain.gradients.forms.zeros import Zero
from dptrain.gradients.isolation import refusing_writes
from dptrain.gradients.layer_calls import Recorder, Uses
from dptrain.gradients.stacked import for_each_unit
from dptrain.privacy.contribution import Dense, UnitGradients


class FastEngine:
    """The Engine that this module describes."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._fills = Fills()
        self._parameters = loss.trainable()
        self._all_parameters = dict(loss.module.named_parameters())
        self._frozen = {id(p): p for p in self._all_parameters.values() if not p.requires_grad}
        self._sharded = is_sharded(loss.module)
        self._spectral_layers = spectral.dividable_layers(loss.module)

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, in factored form wherever a rule applies."""
        with refusing_writes(self._all_parameters):  # the stand-ins share their memory
            return self._fills.run(self._gradients, units)

    def _gradients(self, units: Batch, fills: bool) -> list[UnitGradients]:
        count = len(any_tensor(units))
        uses = Uses()
        self._differentiate(uses, fills, self._loss, units, inputs=[])
        gradients = []
        for parameter in self._parameters.values():
            if id(parameter) in uses:
                gradients.append(combine(uses.pop(id(parameter)), self._sharded))
            else:
                gradients.append(Zero(count, parameter))
        scale = self._loss.precision.loss_scale
        return gradients if scale == 1 else [Scaled(gradient, scale) for gradient in gradients]

    def _differentiate(
        self, uses: Uses, fills: bool, loss: UnitLoss, units: Batch, inputs: list[Tensor]
    ) -> list[Tensor | None]:
        """One forward and one backward pass, over the whole model or over a layer that is recomputed.

        It adds the gradients of `loss` for the parameters to `uses`, and returns those for `inputs`.
        """
        count = len(any_tensor(units))
        stand_ins = [p.detach().expand(count, *p.shape).requires_grad_() for p in self._parameters.values()]
        recorder = Recorder(self._loss, count, partial(self._recompute, uses, fills), fills)
        recorder.real.update(self._frozen)
        total = self._forward(loss, recorder, stand_ins, units)
        wanted = [*stand_ins, *inputs, recorder.anchor]
        gradients: list[Tensor | None] = [None] * len(wanted)
        if total.requires_grad:
            with loss.isolation({}):  # a backward hook is the model's code too
                gradients = list(torch.autograd.grad(total, wanted, allow_unused=True))

        # The recorder now has the uses that went through a rule. A stand-in's gradient is that of the others.
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=False):
            if gradient is not None:  # cloned, because autograd may hand the same memory to two parameters
                recorder.uses[id(parameter)].append(Dense(gradient.to(torch.float32, copy=True)))
        while recorder.uses:  # popped, so that the factors are freed once they have been multiplied out
            parameter_id, forms = recorder.uses.popitem()
            uses.setdefault(parameter_id, []).append(combine(forms, self._sharded))
        return gradients[len(stand_ins) : -1]

    def _recompute(
        self, uses: Uses, fills: bool, loss: Loss, units: Batch, inputs: list[Tensor]
    ) -> list[Tensor | None]:
        # The gradient that reaches the layer has the loss scale in it already.
        precision = replace(self._loss.precision, loss_scale=1.0)
        layer_loss = replace(self._loss, loss=loss, precision=precision)
        return self._differentiate(uses, fills, layer_loss, units, inputs)

    def _forward(self, loss: UnitLoss, recorder: Recorder, stand_ins: list[Tensor], units: Batch) -> Tensor:
        """The sum of the units' losses. Each term depends on one unit's rows and stand-ins alone."""

        def one_unit(rows: Batch, *own_stand_ins: Tensor) -> Tensor:
            recorder.real.update(zip(map(id, own_stand_ins), self._parameters.values(), strict=True))
            recorder.any_unit = any_tensor(rows)
            by_name = dict(zip(self._parameters, own_stand_ins, strict=True))
            with loss.isolation(by_name), as_if_compiled():
                spectral.divide_inputs(self._spectral_layers)
                return loss.unisolated(rows, recorder)

        return for_each_unit(one_unit, units, *stand_ins).sum()
