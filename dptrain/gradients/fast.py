"""The fast engine: one forward pass, and one backward pass that stops at the layers' outputs.

The forward pass runs under torch.vmap, one unit at a time as far as the model can tell, so no unit can
influence another, whatever the model does with its batch axis. Each parameter is replaced by a stand-in:
a view of it for each unit, which takes no memory.

- Where a stand-in is the weight or bias of a function that has a rule, the function runs once on all the
  units with the real parameter. Its input and output gradient then give the gradients, in factored form.
- Any other use of a stand-in is ordinary autograd, which writes out its gradient for each unit.

A parameter's gradient is the sum over all its uses of both kinds.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from dptrain.gradients.engine import Batch, UnitLoss, any_tensor
from dptrain.gradients.forms import Zero, combine
from dptrain.gradients.rules import REWRITES, RULES
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import on_all_units
from dptrain.privacy.contribution import Dense, UnitGradients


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

    def __init__(self, frozen: list[Tensor]) -> None:
        super().__init__()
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
                return on_all_units(lambda inputs: self._apply(rule, inputs), self.any_unit, rule.input)
        elif func in REWRITES:
            return REWRITES[func](self, func, types, args, kwargs)
        return func(*args, **kwargs)

    def _apply(self, rule: Rule, stacked: Tensor) -> Tensor:
        leading = stacked.shape[: stacked.ndim - rule.axes]
        weight, bias = self.real[id(rule.weight)], self.real[id(rule.bias)]
        inputs = stacked.flatten(0, len(leading) - 1)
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
        count = len(any_tensor(units))
        stand_ins = [p.detach().expand(count, *p.shape).requires_grad_() for p in self._parameters.values()]
        loss, uses = self._forward(stand_ins, units)
        wanted = [*map(get_gradient_edge, stand_ins), *(use.output for use in uses)]
        found: list[Tensor | None] = [None] * len(wanted)
        if loss.requires_grad:
            with self._loss.isolation({}):  # a backward hook is the model's code too
                found = list(torch.autograd.grad(loss, wanted, allow_unused=True))

        pieces: dict[int, list[UnitGradients]] = defaultdict(list)
        while uses:  # popped, so that each layer's tensors are freed once they have been used
            use, gradient = uses.pop(), found.pop()
            if gradient is None:
                continue
            gradient = self._loss.precision.unscaled(gradient)
            if use.bias is not None:
                pieces[id(use.bias)].append(use.rule.bias_gradients(gradient, count))
            if use.weight is not None:
                if use.inputs._version != use.version:
                    raise RuntimeError("a layer's input was changed in place after the layer had used it")
                pieces[id(use.weight)].append(
                    use.rule.weight_gradients(use.inputs, gradient, count, use.weight.shape)
                )
        for parameter, gradient in zip(self._parameters.values(), found, strict=True):
            if gradient is not None:  # cloned, because autograd may hand the same memory to two parameters
                pieces[id(parameter)].append(Dense(self._loss.precision.unscaled(gradient).clone()))
        return [combine(pieces.pop(id(p), [Zero(count, p)])) for p in self._parameters.values()]

    def _forward(self, stand_ins: list[Tensor], batch: Batch) -> tuple[Tensor, list[_Use]]:
        recorder = _Recorder(self._frozen)

        def one_unit(own: list[Tensor], rows: Batch) -> Tensor:
            recorder.real.update(zip(map(id, own), self._parameters.values(), strict=True))
            recorder.any_unit = any_tensor(rows)
            return self._loss(dict(zip(self._parameters, own, strict=True)), rows, recorder)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            losses = torch.vmap(one_unit, randomness="different")(stand_ins, batch)
        return losses.sum(), recorder.uses
