"""A language model's output layer and its cross-entropy as one function, and the fast engine's rule for it.

The logits of a block of positions give their losses and their gradients at once, and are then dropped. On a
CPU only the positions that have a target are computed. To list those on a GPU would make the host wait, so
there the other positions are masked.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from dptrain.gradients.forms.outer import InPieces, Outer
from dptrain.gradients.products import as_factors, linear
from dptrain.gradients.replay.recording import one_step
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import inside_vmap
from dptrain.privacy.contribution import Dense

# The logits that are computed at once, and the tokens of the vocabulary that a weight's gradient is taken for
# at once. A GPU has more of both, since each costs the host some calls.
BLOCK = 16 << 20
PIECE = 2048
_TIMES_ON_GPU = 8


def token_losses(
    hidden: Tensor, targets: Tensor, weight: Tensor, bias: Tensor | None = None, cap: float | None = None
) -> Tensor:
    """The cross-entropy [...] at each position, for `hidden` [..., width]; 0 where the target is negative.

    The logits are F.linear(hidden, weight, bias), or with a `cap`, cap x tanh(that / cap).
    """
    if has_torch_function((hidden,)):
        return handle_torch_function(token_losses, (hidden,), hidden, targets, weight, bias, cap)
    if inside_vmap():
        logits = F.linear(hidden, weight, bias).float()
        return losses_of_logits(logits if cap is None else cap * (logits / cap).tanh(), targets)
    layer = _OutputLayer(targets.flatten(), weight, bias, cap)
    return _Losses.apply(layer, hidden.flatten(0, -2), weight, bias).view(targets.shape)


def losses_of_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """The same cross-entropy [...], from logits [..., vocabulary] that are written out."""
    chosen = logits.log_softmax(-1).gather(-1, targets.clamp(min=0)[..., None])[..., 0]
    return torch.where(targets >= 0, -chosen, 0.0)


@dataclass(eq=False)
class _Factors:
    """What the gradients of the output layer's own weight and bias are made of."""

    places: Tensor  # int64 [chosen]: the positions that were computed
    has_target: Tensor  # bool [all positions]
    hidden: Tensor  # [chosen, width]
    of_outputs: Tensor  # [chosen, vocabulary]: the gradient of each position's loss for the layer's outputs

    def scales(self, gradient: Tensor) -> Tensor:
        """[chosen, 1]: the gradient for each position's loss, which is 0 where there is no target."""
        return torch.where(self.has_target, gradient, 0.0)[self.places, None]


@one_step
def _losses_and_gradients(
    hidden: Tensor,
    targets: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    cap: float | None,
    dtype: torch.dtype,
    with_gradient: bool,
    with_factors: bool,
) -> tuple[Tensor, Tensor, _Factors | None]:
    """Each position's loss [positions], and its gradient for that position's `hidden` [positions, width].

    Both depend on that position alone, and are NaN for a target outside the vocabulary.
    """
    has_target = targets >= 0
    if targets.is_cpu:
        places = has_target.nonzero()[:, 0]
    else:
        places = torch.arange(len(targets), device=targets.device)
    inputs = torch.where(has_target[:, None], hidden, 0.0)[places].to(dtype)
    weight = weight.to(dtype)
    bias = None if bias is None else bias.to(dtype)
    losses = hidden.new_zeros(len(hidden), dtype=torch.float32)
    of_hidden = torch.zeros_like(hidden)
    at_once = max(1, _for_device(BLOCK, hidden) // len(weight))
    is_one_block = 0 < len(places) <= at_once
    kept = inputs.new_empty(len(places) if with_factors and not is_one_block else 0, len(weight))
    for start in range(0, len(places), at_once):
        block = slice(start, start + at_once)
        logits = linear(inputs[block], weight, bias)
        own_losses, of_outputs = _cross_entropy(logits, targets[places[block], None], cap, with_gradient)
        losses.index_copy_(0, places[block], own_losses)
        if with_gradient:
            of_hidden.index_copy_(0, places[block], linear(of_outputs, weight.T, None).to(hidden.dtype))
        if with_factors and is_one_block:
            kept = of_outputs
        elif with_factors:
            kept[block] = of_outputs
    factors = _Factors(places, has_target, inputs, kept) if with_factors else None
    return losses.where(has_target, 0.0), of_hidden.where(has_target[:, None], 0.0), factors


def _cross_entropy(
    outputs: Tensor, targets: Tensor, cap: float | None, with_gradient: bool
) -> tuple[Tensor, Tensor]:
    """The losses [positions], and `outputs` [positions, vocabulary] with their gradient written over them."""
    logits = outputs if cap is None else cap * (outputs.float() / cap).tanh()
    log_probabilities = logits.log_softmax(1, dtype=torch.float32)
    within = targets.clamp(0, outputs.shape[1] - 1)
    chosen = log_probabilities.gather(1, within).masked_fill_(targets >= outputs.shape[1], torch.nan)
    if with_gradient:
        torch.exp(log_probabilities, out=outputs)
        # The target's probability less 1, which in 16 bits would lose its digits if it were subtracted.
        outputs.scatter_(1, within, chosen.expm1().to(outputs.dtype))
        if cap is not None:
            outputs.mul_(1 - (logits / cap).square())
    return -chosen[:, 0], outputs


@dataclass
class _OutputLayer:
    """One call's arguments, and afterwards its factors if the layer trains."""

    targets: Tensor
    weight: Tensor
    bias: Tensor | None
    cap: float | None
    factors: _Factors | None = None

    def __post_init__(self) -> None:
        # Read here, since an autograd.Function's forward pass runs without gradients.
        self.with_gradient = torch.is_grad_enabled()


class _Losses(torch.autograd.Function):
    """The losses [positions] of `layer`. The other arguments are the tensors that get its gradients."""

    @staticmethod
    def forward(
        ctx: Any, layer: _OutputLayer, hidden: Tensor, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        kind = hidden.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else layer.weight.dtype
        trains = layer.weight.requires_grad or (layer.bias is not None and layer.bias.requires_grad)
        losses, of_hidden, layer.factors = _losses_and_gradients(
            hidden,
            layer.targets,
            layer.weight,
            layer.bias,
            layer.cap,
            dtype,
            layer.with_gradient,
            with_factors=layer.with_gradient and trains,
        )
        ctx.factors = layer.factors if any(ctx.needs_input_grad[2:]) else None
        ctx.save_for_backward(of_hidden)
        return losses

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = output_gradients
        (of_hidden,) = ctx.saved_tensors
        _, _, weight_needs_gradient, bias_needs_gradient = ctx.needs_input_grad
        of_weight = None
        of_bias = None
        if weight_needs_gradient:
            of_weight = ctx.factors.of_outputs.float().T @ (ctx.factors.scales(gradient) * ctx.factors.hidden)
        if bias_needs_gradient:
            of_bias = ctx.factors.scales(gradient)[:, 0] @ ctx.factors.of_outputs.float()
        return None, gradient[:, None] * of_hidden, of_weight, of_bias


class TokenLosses(Rule):
    """The rule for `token_losses`."""

    axes = 1

    def __init__(
        self, hidden: Tensor, targets: Tensor, weight: Tensor, bias: Tensor | None, cap: float | None
    ) -> None:
        self.input = hidden
        self.by_row = [targets]
        self.weight = weight
        self.bias = bias
        self._cap = cap

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The losses [positions] for inputs [positions, width]."""
        assert weight is not None
        self._layer = _OutputLayer(self.by_row[0], weight, bias, self._cap)
        # Autograd is not given the weight and the bias, whose gradients come from the methods below.
        return _Losses.apply(self._layer, inputs, None, None)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> InPieces:
        """A linear layer's Outer for each piece of the vocabulary, over the positions that have a target."""
        assert self._layer.factors is not None
        return _weight_gradients(self._layer.factors, gradient, units)

    def bias_gradients(self, gradient: Tensor, units: int) -> Dense:
        """[units, vocabulary]."""
        assert self._layer.factors is not None
        return Dense(_bias_gradients(self._layer.factors, gradient, units))


@one_step
def _weight_gradients(factors: _Factors, gradient: Tensor, units: int) -> InPieces:
    by_unit = _ByUnit(factors.has_target.view(units, -1))
    scaled = by_unit(factors.scales(gradient) * factors.hidden)[:, None]
    of_outputs = factors.of_outputs

    def pieces() -> Iterator[tuple[slice, Outer]]:
        for piece in _pieces(of_outputs):
            shape = torch.Size([piece.stop - piece.start, scaled.shape[3]])
            inputs, outputs = as_factors(scaled, of_outputs[:, piece])
            yield piece, Outer(inputs, by_unit(outputs).contiguous()[:, None], shape)

    return InPieces(pieces, scaled.nbytes + of_outputs.nbytes)


@one_step
def _bias_gradients(factors: _Factors, gradient: Tensor, units: int) -> Tensor:
    by_unit = _ByUnit(factors.has_target.view(units, -1))
    scales = factors.scales(gradient)
    of_outputs = factors.of_outputs
    return torch.cat([by_unit(scales * of_outputs[:, piece]).sum(1) for piece in _pieces(of_outputs)], 1)


def _pieces(of_outputs: Tensor) -> list[slice]:
    vocabulary = of_outputs.shape[1]
    width = _for_device(PIECE, of_outputs)
    return [slice(start, min(start + width, vocabulary)) for start in range(0, vocabulary, width)]


def _for_device(amount: int, tensor: Tensor) -> int:
    return amount if tensor.is_cpu else _TIMES_ON_GPU * amount


class _ByUnit:
    """Deals the positions that have a target back to their units.

    A unit with fewer of them than another is filled up with zeros, which add nothing to a norm or a sum.
    """

    def __init__(self, has_target: Tensor) -> None:
        self._units = len(has_target)
        self._slots = None
        if not has_target.is_cpu:  # every position is there already
            return
        counts = has_target.sum(1)
        self._most = max(int(counts.max()), 1)
        if (counts == self._most).all():
            return
        starts = self._most * torch.arange(self._units, device=has_target.device)
        self._slots = (starts[:, None] + has_target.cumsum(1) - 1)[has_target]

    def __call__(self, values: Tensor) -> Tensor:
        """[units, most positions, width], from values [positions, width]."""
        if self._slots is None:
            return values.unflatten(0, (self._units, -1))
        filled = values.new_zeros(self._units * self._most, values.shape[1])
        return filled.index_copy_(0, self._slots, values).unflatten(0, (self._units, -1))
