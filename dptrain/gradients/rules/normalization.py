"""Rules for normalisations that treat each row alone. Each computes weight x normalised input + bias."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.rules.rule import Rule, summed_by_unit
from dptrain.privacy.contribution import Dense
from dptrain.torch_private import group_norm_statistics


class _Affine(Rule):
    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Dense:
        # The weight's gradient is summed as the bias's is, once it is multiplied by the normalised input.
        normalised = self.forward(inputs.float(), weight=None, bias=None)
        return self.bias_gradients(normalised.mul_(gradient), units)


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
        self.input = input
        self.weight = weight
        self.bias = bias
        self._shape = tuple(normalized_shape)
        self._eps = eps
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
        if eps is None:
            eps = torch.finfo(torch.float32).eps
        super().__init__(input, normalized_shape, weight, bias=None, eps=eps)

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
        self.input = input
        self.weight = weight
        self.bias = bias
        self._groups = num_groups
        self._eps = eps
        self.axes = input.ndim - 1
        self._sums: Tensor | None = None

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, channels, ...], standardised in each row's groups, then scaled and shifted."""
        output = torch.group_norm(inputs, self._groups, weight, bias, self._eps)
        if weight is not None and weight.requires_grad and output.requires_grad:
            # Autograd has kept each group's mean, and one over its deviation.
            means, scales = group_norm_statistics(output.grad_fn)
            self._means = means.detach()
            self._scales = scales.detach()
        return output

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> Dense:
        """[units, channels]: the normalised input times the output gradient, summed within each unit."""
        rows = len(inputs)
        by_group = (rows, self._groups, -1)
        positions = gradient.reshape(rows, shape[0], -1)
        products = (inputs.reshape(positions.shape) * positions).sum(2).view(by_group)
        centred = products.addcmul_(
            self._means.view(by_group), self._summed(gradient).view(by_group), value=-1
        )
        return Dense(centred.mul_(self._scales.view(by_group)).view(units, -1, *shape).sum(1))

    def bias_gradients(self, gradient: Tensor, units: int) -> Dense:
        """[units, channels]: the output gradient, summed within each unit."""
        return Dense(summed_by_unit(self._summed(gradient), units))

    def _summed(self, gradient: Tensor) -> Tensor:
        """[rows, channels]: the sums over the positions, which both the weight and the bias need."""
        if self._sums is None:
            self._sums = gradient.reshape(*gradient.shape[:2], -1).sum(2)
        return self._sums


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
        self.input = input
        self.weight = weight
        self.bias = bias
        self._mean = running_mean
        self._variance = running_var
        self._eps = eps
        self.axes = input.ndim - 1
        self.applies = not training

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The inputs [rows, channels, ...], standardised by running statistics, then scaled and shifted."""
        return F.batch_norm(
            inputs, self._mean, self._variance, weight, bias, training=False, momentum=0.0, eps=self._eps
        )
