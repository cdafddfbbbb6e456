"""The fast engine's view of a forward pass: it runs functions that have a rule, and taps their outputs."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dptrain.gradients.batchable import Batchable
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.recomputation import Backward, recomputed, without_activations
from dptrain.gradients.rules import REWRITES, RULES, rule_key
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import address, is_innermost, on_all_units
from dptrain.privacy.contribution import UnitGradients

# By the id of a parameter, the gradients from each of its uses so far.
Found = dict[int, list[UnitGradients]]

_DATA = vars(torch._C.TensorBase)["data"].__get__
_GETTERS = (vars(torch._C.TensorBase)[name].__get__ for name in ("T", "mT"))
_TRANSPOSES = frozenset([torch.t, Tensor.t, torch.transpose, Tensor.transpose, *_GETTERS])


class Recorder(Batchable):
    """Sees each torch function that the model calls, and takes over those that have a rule.

    The backward pass must be asked for the gradient of `anchor`. It leaves the rules' results in `found`.
    """

    def __init__(self, loss: UnitLoss, units: int, backward: Backward, fills: bool) -> None:
        super().__init__(fills)
        self._weights = loss.module.parameters  # called while the units' stand-ins are in place
        self._units, self._precision, self._backward = units, loss.precision, backward
        self.anchor = torch.zeros((), requires_grad=True)
        self.found: Found = defaultdict(list)
        # The parameters, by the ids that the model sees.
        self.real: dict[int, Tensor | None] = {id(None): None}
        # Each transpose of a parameter, which is held so that it keeps its id, and that parameter.
        self._transposes: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, key = kwargs or {}, rule_key(func)
        if key in RULES and is_innermost(self.any_unit):
            rule = RULES[key](*args, **kwargs)
            if id(rule.weight) in self._transposes:
                rule.use_transpose(self._transposes[id(rule.weight)][1])
            if rule.applies and self.knows(rule.weight, rule.bias):
                return on_all_units(partial(self._apply, rule), self.any_unit, rule.input, *rule.by_row)
        elif key in REWRITES and is_innermost(self.any_unit):
            return REWRITES[key](self, func, types, args, kwargs)
        elif func is recomputed:
            return without_activations(self, self.any_unit, self.anchor, self._backward, *args, **kwargs)
        elif func == _DATA and address(args[0]) not in map(address, self._weights()):
            return args[0].detach()  # vmap refuses `.data`, and must for a parameter: it hides a write
        result = super().__torch_function__(func, types, args, kwargs)
        if func in _TRANSPOSES and args and self.knows(args[0]) and _swaps_last_axes(func, *args, **kwargs):
            self._transposes[id(result)] = result, args[0]
        return result

    def knows(self, *tensors: Tensor | None) -> bool:
        """Whether each is a parameter as it is, or None."""
        return all(id(tensor) in self.real for tensor in tensors)

    def tapped(self, rule: Rule, inputs: Callable[[], Tensor], output: Tensor, shape: list[int]) -> Tensor:
        """`output` in that `shape`. Its gradient and `inputs()` will give those of the rule's parameters."""
        weight, bias = (
            tensor if tensor is not None and tensor.requires_grad else None
            for tensor in (self.real[id(rule.weight)], self.real[id(rule.bias)])
        )
        if weight is None and bias is None:
            return _reshaped(output, shape)
        found, units, unscaled = self.found, self._units, self._precision.unscaled

        def note(gradient: Tensor) -> None:
            gradient = unscaled(gradient)
            if bias is not None:
                found[id(bias)].append(rule.bias_gradients(gradient, units))
            if weight is not None:
                found[id(weight)].append(rule.weight_gradients(inputs(), gradient, units, weight.shape))

        return _Tap.apply(output, self.anchor, shape, note)

    def _apply(self, rule: Rule, stacked: Tensor, *by_row: Tensor) -> Tensor:
        leading = stacked.shape[: stacked.ndim - rule.axes]
        inputs = stacked.flatten(0, len(leading) - 1)
        rule.by_row = [tensor.flatten(0, len(leading) - 1) for tensor in by_row]
        output = rule.forward(inputs, self.real[id(rule.weight)], self.real[id(rule.bias)])
        kept, version = inputs.detach(), inputs._version

        def unchanged() -> Tensor:
            if kept._version != version:
                raise RuntimeError("a layer's input was changed in place after the layer had used it")
            return kept

        return self.tapped(rule, unchanged, output, [*leading, *output.shape[1:]])


class _Tap(torch.autograd.Function):
    """Reshapes a layer's output, and shows its gradient to `note` while that is still in the cache."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, anchor: Tensor, shape: list[int], note: Any) -> Tensor:
        ctx.note, ctx.own_shape = note, output.shape
        return _reshaped(output, shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradients[0].reshape(ctx.own_shape)
        ctx.note(gradient)
        del ctx.note  # which frees the layer's input
        return gradient, None, None, None


def _reshaped(output: Tensor, shape: list[int]) -> Tensor:
    """Autograd must not see a view, which the model could not go on to change in place without a copy.

    That is safe, since no rule's function needs its own output for its backward pass.
    """
    reshaped: Tensor = torch.ops.aten._unsafe_view.default(output, shape)
    return reshaped


def _swaps_last_axes(func: Callable[..., Any], tensor: Tensor, dim0: int = 0, dim1: int = 1) -> bool:
    """Whether a transpose does just that, and passes gradients on. `T` reverses all the axes."""
    axes = tensor.ndim
    if axes < 2 or not torch.is_grad_enabled():
        return False
    if func in (torch.transpose, Tensor.transpose):
        return {dim0 % axes, dim1 % axes} == {axes - 2, axes - 1}
    return axes == 2
