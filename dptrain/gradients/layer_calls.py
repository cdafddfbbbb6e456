"""The fast engine's view of a forward pass: it runs functions that have a rule, and taps their outputs."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dptrain.gradients.batchable import Batchable
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.recomputation import Backward, recomputed, without_activations
from dptrain.gradients.rules import REWRITES, RULES, rule_key
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import address, is_innermost, on_all_units
from dptrain.privacy.contribution import UnitGradients
from dptrain.torch_private import unsafe_view, version_of

# By the id of a parameter, the gradients from each of its uses so far.
Uses = dict[int, list[UnitGradients]]

# Reading a tensor's property reaches a TorchFunctionMode as a call of that property's `__get__`.
_DATA = inspect.getattr_static(Tensor, "data").__get__
_T = inspect.getattr_static(Tensor, "T").__get__
_MT = inspect.getattr_static(Tensor, "mT").__get__
_TRANSPOSES = frozenset([torch.t, Tensor.t, torch.transpose, Tensor.transpose, _T, _MT])


class _Transpose(NamedTuple):
    result: Tensor  # held so that no other tensor gets its id
    parameter: Tensor


class Recorder(Batchable):
    """Sees each torch function that the model calls, and takes over those that have a rule.

    Such a function runs once on all the `units`, with the real parameters in place of their stand-ins, and
    its output is tapped. When the backward pass reaches a tap, the rule turns the output's gradient into each
    unit's gradients of the parameters, which are left in `uses`.

    Every tap depends on `anchor`, so a backward pass that is asked for its gradient reaches them all.
    `backward` is the engine's own pass, for layers that are recomputed.
    """

    def __init__(self, loss: UnitLoss, units: int, backward: Backward, fills: bool) -> None:
        super().__init__(fills)
        self._weights = loss.module.parameters  # called while the units' stand-ins are in place
        self._units = units
        self._backward = backward
        self.anchor = torch.zeros((), requires_grad=True)
        self.uses: Uses = defaultdict(list)
        # The real parameters, by the ids of the tensors that the model sees. A missing bias is None in both.
        self.real: dict[int, Tensor | None] = {id(None): None}
        self._transposes: dict[int, _Transpose] = {}  # of parameters, by the id of the result

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        key = rule_key(func)
        if key in RULES and is_innermost(self.any_unit):
            rule = RULES[key](*args, **kwargs)
            if id(rule.weight) in self._transposes:
                rule.use_transpose(self._transposes[id(rule.weight)].parameter)
            if rule.applies and self.knows(rule.weight, rule.bias):
                return on_all_units(partial(self._apply, rule), self.any_unit, rule.input, *rule.by_row)
        elif key in REWRITES and is_innermost(self.any_unit):
            return REWRITES[key](self, func, types, args, kwargs)
        elif func is recomputed:
            return without_activations(self, self.any_unit, self.anchor, self._backward, *args, **kwargs)
        elif func == _DATA and address(args[0]) not in map(address, self._weights()):
            # vmap refuses `.data`. For a parameter it must go on refusing, since `.data` can hide a write.
            return args[0].detach()
        result = super().__torch_function__(func, types, args, kwargs)
        if func in _TRANSPOSES and args and self.knows(args[0]) and _swaps_last_axes(func, *args, **kwargs):
            self._transposes[id(result)] = _Transpose(result, args[0])
        return result

    def knows(self, *tensors: Tensor | None) -> bool:
        """Whether each is None or a parameter itself, and not something that was computed from one."""
        return all(id(tensor) in self.real for tensor in tensors)

    def tapped(self, rule: Rule, inputs: Callable[[], Tensor], output: Tensor, shape: list[int]) -> Tensor:
        """`output` [rows, ...] in that `shape`, with a tap on its gradient.

        The backward pass calls `inputs` for the layer's input [rows, ...], and hands both to the rule.
        """
        weight = _if_trainable(self.real[id(rule.weight)])
        bias = _if_trainable(self.real[id(rule.bias)])
        if weight is None and bias is None:
            return unsafe_view(output, shape)
        # `record` must not refer to the recorder, or the graph would keep it alive.
        uses = self.uses
        units = self._units

        def record(gradient: Tensor) -> None:
            if not rule.takes_16_bits:
                gradient = gradient.float()
            if bias is not None:
                uses[id(bias)].append(rule.bias_gradients(gradient, units))
            if weight is not None:
                uses[id(weight)].append(rule.weight_gradients(inputs(), gradient, units, weight.shape))

        return _Tap.apply(output, self.anchor, shape, record)

    def _apply(self, rule: Rule, stacked: Tensor, *by_row: Tensor) -> Tensor:
        """Run the rule on its input `stacked` [units, ...], with all the leading axes folded into rows."""
        leading = stacked.shape[: stacked.ndim - rule.axes]
        inputs = stacked.flatten(0, len(leading) - 1)
        rule.by_row = [tensor.flatten(0, len(leading) - 1) for tensor in by_row]
        output = rule.forward(inputs, self.real[id(rule.weight)], self.real[id(rule.bias)])
        kept = inputs.detach()
        version = version_of(inputs)

        def unchanged() -> Tensor:
            if version_of(kept) != version:
                raise RuntimeError("a layer's input was changed in place after the layer had used it")
            return kept

        return self.tapped(rule, unchanged, output, [*leading, *output.shape[1:]])


class _Tap(torch.autograd.Function):
    """Reshapes a layer's output, and shows its gradient to `record` while that is still in the cache.

    Autograd must not take the result for a view, which the model could not change in place without a copy.
    Hiding the view is safe, since no rule's function needs its own output for its backward pass.
    """

    @staticmethod
    def forward(ctx: Any, output: Tensor, anchor: Tensor, shape: list[int], record: Any) -> Tensor:
        ctx.record = record
        ctx.own_shape = output.shape
        return unsafe_view(output, shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradients[0].reshape(ctx.own_shape)
        ctx.record(gradient)
        del ctx.record  # which frees the layer's input
        return gradient, None, None, None


def _if_trainable(parameter: Tensor | None) -> Tensor | None:
    return parameter if parameter is not None and parameter.requires_grad else None


def _swaps_last_axes(func: Callable[..., Any], tensor: Tensor, dim0: int = 0, dim1: int = 1) -> bool:
    """Whether a transpose swaps just the last two axes, and passes gradients on. `T` reverses all axes."""
    axes = tensor.ndim
    if axes < 2 or not torch.is_grad_enabled():
        return False
    if func in (torch.transpose, Tensor.transpose):
        return {dim0 % axes, dim1 % axes} == {axes - 2, axes - 1}
    return axes == 2
