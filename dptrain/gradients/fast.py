"""The fast engine: one forward pass, and one backward pass that stops at the layers' outputs.

The forward pass runs under torch.vmap, one unit at a time as far as the model can tell, so no unit can
influence another, whatever the model does with its batch axis. Each parameter is replaced by a stand-in:
a view of it for each unit, which takes no memory.

- Where a stand-in is the weight or bias of a function that has a rule, the function runs once on all the
  units with the real parameter. Its input and output gradient then give the gradients, in factored form.
- Any other use of a stand-in is ordinary autograd, which writes out its gradient for each unit.

A parameter's gradient is the sum over all its uses of both kinds. A layer that is `recomputed` keeps nothing
in the forward pass, and goes through all of this by itself when the backward pass reaches it.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from dptrain.gradients.engine import Batch, Loss, UnitLoss, any_tensor
from dptrain.gradients.forms import Zero, combine
from dptrain.gradients.recomputation import Backward, recomputed, without_activations
from dptrain.gradients.rules import REWRITES, RULES
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import on_all_units
from dptrain.privacy.contribution import Dense, UnitGradients

# By the id of a parameter, the gradients from each of its uses so far.
_Found = dict[int, list[UnitGradients]]


@dataclass(frozen=True)
class _Use:
    rule: Rule
    inputs: Tensor
    version: int
    output: GradientEdge  # an edge, not the tensor, which the model may go on to change in place
    weight: Tensor | None
    bias: Tensor | None


class _Recorder(TorchFunctionMode):
    """Sees each torch function that the model calls, and takes over those that have a rule."""

    def __init__(self, frozen: list[Tensor], backward: Backward) -> None:
        super().__init__()
        self._backward = backward
        # Recomputed layers hang on this, so that the backward pass reaches them whatever their inputs are.
        self.anchor = torch.zeros((), requires_grad=True)
        self.uses: list[_Use] = []
        self.real: dict[int, Tensor | None] = {id(None): None} | {id(tensor): tensor for tensor in frozen}
        self.any_unit = torch.empty(0)  # a tensor that vmap maps over

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in RULES:
            rule = RULES[func](*args, **kwargs)
            if rule.applies and id(rule.weight) in self.real and id(rule.bias) in self.real:
                return on_all_units(partial(self._apply, rule), self.any_unit, rule.input, *rule.by_row)
        elif func is recomputed:
            return without_activations(self, self.any_unit, self.anchor, self._backward, *args, **kwargs)
        elif func in REWRITES:
            return REWRITES[func](self, func, types, args, kwargs)
        return func(*args, **kwargs)

    def _apply(self, rule: Rule, stacked: Tensor, *by_row: Tensor) -> Tensor:
        leading = stacked.shape[: stacked.ndim - rule.axes]
        weight, bias = self.real[id(rule.weight)], self.real[id(rule.bias)]
        inputs = stacked.flatten(0, len(leading) - 1)
        rule.by_row = [tensor.flatten(0, len(leading) - 1) for tensor in by_row]
        output = rule.forward(inputs, weight, bias)
        weight, bias = (
            tensor if tensor is not None and tensor.requires_grad else None for tensor in (weight, bias)
        )
        if output.requires_grad and (weight is not None or bias is not None):
            self.uses.append(
                _Use(rule, inputs.detach(), inputs._version, get_gradient_edge(output), weight, bias)
            )
        # Autograd must not see a view: once the model changed it in place, the edge above would be bypassed
        # and the backward pass would copy. No rule's function needs its own output for its backward pass.
        reshaped: Tensor = torch.ops.aten._unsafe_view(output, [*leading, *output.shape[1:]])
        return reshaped


class FastEngine:
    """The Engine that this module describes."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._parameters = loss.trainable()
        self._frozen: list[Tensor] = [p for p in loss.module.parameters() if not p.requires_grad]

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, in factored form wherever a rule applies."""
        count, found = len(any_tensor(units)), _Found()
        self._differentiate(self._loss, units, [], found)
        return [combine(found.pop(id(p), [Zero(count, p)])) for p in self._parameters.values()]

    def _differentiate(
        self, loss: UnitLoss, units: Batch, inputs: list[Tensor], found: _Found
    ) -> list[Tensor | None]:
        """Add the gradients of `loss` for the parameters to `found`, and return those for `inputs`."""
        count, unscaled = len(any_tensor(units)), self._loss.precision.unscaled
        stand_ins = [p.detach().expand(count, *p.shape).requires_grad_() for p in self._parameters.values()]
        recorder = _Recorder(self._frozen, partial(self._recompute, found))
        total, uses = self._forward(loss, recorder, stand_ins, units), recorder.uses
        leaves = [*stand_ins, *inputs, recorder.anchor]
        wanted = [*map(get_gradient_edge, leaves), *(use.output for use in uses)]
        gradients: list[Tensor | None] = [None] * len(wanted)
        if total.requires_grad:
            with loss.isolation({}):  # a backward hook is the model's code too
                gradients = list(torch.autograd.grad(total, wanted, allow_unused=True))

        own: _Found = defaultdict(list)
        while uses:  # popped, so that each layer's tensors are freed once they have been used
            use, gradient = uses.pop(), gradients.pop()
            if gradient is None:
                continue
            gradient = unscaled(gradient)
            if use.bias is not None:
                own[id(use.bias)].append(use.rule.bias_gradients(gradient, count))
            if use.weight is not None:
                if use.inputs._version != use.version:
                    raise RuntimeError("a layer's input was changed in place after the layer had used it")
                own[id(use.weight)].append(
                    use.rule.weight_gradients(use.inputs, gradient, count, use.weight.shape)
                )
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=False):
            if gradient is not None:  # cloned, because autograd may hand the same memory to two parameters
                own[id(parameter)].append(Dense(unscaled(gradient).clone()))
        while own:
            key, forms = own.popitem()
            found.setdefault(key, []).append(combine(forms))
        return gradients[len(stand_ins) : -1]

    def _recompute(
        self, found: _Found, loss: Loss, units: Batch, inputs: list[Tensor]
    ) -> list[Tensor | None]:
        # The gradient that reaches the layer has the loss scale in it already.
        precision = replace(self._loss.precision, loss_scale=1.0)
        return self._differentiate(replace(self._loss, loss=loss, precision=precision), units, inputs, found)

    def _forward(self, loss: UnitLoss, recorder: _Recorder, stand_ins: list[Tensor], batch: Batch) -> Tensor:
        def one_unit(own: list[Tensor], rows: Batch) -> Tensor:
            recorder.real.update(zip(map(id, own), self._parameters.values(), strict=True))
            recorder.any_unit = any_tensor(rows)
            return loss(dict(zip(self._parameters, own, strict=True)), rows, recorder)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return torch.vmap(one_unit, randomness="different")(stand_ins, batch).sum()
