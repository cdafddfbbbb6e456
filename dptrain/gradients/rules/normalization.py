"""Rules for normalisations that treat each row alone. Each computes weight x normalised input + bias."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.rules.rule import Rule, summed_by_unit
from dptrain.privacy.contribution import Dense


class _Affine(Rule):
    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Dense:
        return self.bias_gradients(self.forward(inputs.float(), None, None).mul_(gradient), units)


class LayerNorm(_Affine):
    """The rule for F.layer_norm, whose weight and bias have the shape of the normalised last axes."""

    def __init__(
        self,
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self._shape, self._eps = tuple(normalized_shape), eps
        self.axes = len(self._shape)

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, *normalized_shape], standardised within each row, then scaled and shifted."""
        return F.layer_norm(inputs, self._shape, weight, bias, self._eps)

    def bias_gradients(self, gradient: Tensor, units: int) -> Dense:
        """[units, *normalized_shape]: the output gradient summed over each unit's rows."""
        return Dense(summed_by_unit(gradient, units))


class RMSNorm(LayerNorm):
    """The rule for F.rms_norm, which is LayerNorm without centring or a bias."""

    def __init__(
        self,
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        eps: float | None = None,
    ) -> None:
        # The default eps is fixed here, because torch's depends on the dtype and `weight_gradients`
        # normalises the input again in float32.
        super().__init__(
            input, normalized_shape, weight, None, torch.finfo(torch.float32).eps if eps is None else eps
        )

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, *normalized_shape], divided by each row's root mean square, then scaled."""
        return F.rms_norm(inputs, self._shape, weight, self._eps)


class GroupNorm(_Affine):
    """The rule for F.group_norm, whose weight and bias have one value per channel."""

    def __init__(
        self,
        input: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self._groups, self._eps = num_groups, eps
        self.axes = input.ndim - 1

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, channels, ...], standardised in each row's groups, then scaled and shifted."""
        output = torch.group_norm(inputs, self._groups, weight, bias, self._eps)
        if weight is not None and weight.requires_grad and output.requires_grad:
            saved: Any = output.grad_fn  # it holds each group's mean, and one over its deviation
            self._means, self._scales = saved._saved_result1.detach(), saved._saved_result2.detach()
        return output

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Dense:
        """[units, channels]: the normalised input times the output gradient, summed within each unit."""
        rows, by_group = len(inputs), (len(inputs), self._groups, -1)
        positions = gradient.reshape(rows, shape[0], -1)
        products = (inputs.reshape(positions.shape) * positions).sum(2).view(by_group)
        centred = products.addcmul_(self._means.view(by_group), positions.sum(2).view(by_group), value=-1)
        return Dense(centred.mul_(self._scales.view(by_group)).view(units, -1, *shape).sum(1))


class InstanceNorm(GroupNorm):
    """The rule for F.instance_norm without running statistics: GroupNorm with one channel in each group."""

    def __init__(
        self,
        input: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        use_input_stats: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(input, input.shape[1], weight, bias, eps)
        self.applies = use_input_stats and running_mean is None


class FrozenBatchNorm(_Affine):
    """BatchNorm in eval mode, whose statistics are constants."""

    def __init__(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None:
        self.input, self.weight, self.bias = input, weight, bias
        self._mean, self._variance, self._eps = running_mean, running_var, eps
        self.axes = input.ndim - 1
        self.applies = not training

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, channels, ...], standardised by running statistics, then scaled and shifted."""
        return F.batch_norm(inputs, self._mean, self._variance, weight, bias, False, 0.0, self._eps)
