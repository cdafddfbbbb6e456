"""A language model's output layer and its cross-entropy as one function, and the fast engine's rule for it.

Logits are computed for one piece of the vocabulary at a time, and on a CPU only at the positions that have a
target. To list those on a GPU would make the host wait, so there the other positions are masked.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from dptrain.gradients.forms.outer import InPieces, Outer
from dptrain.gradients.rules.rule import Rule
from dptrain.gradients.stacked import inside_vmap
from dptrain.privacy.contribution import Dense

PIECE = 2048  # tokens of the vocabulary at once
KEPT_BYTES = 256 << 20  # of logits that are kept for the backward pass; the others are computed again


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
    flat = hidden.flatten(0, -2)
    logits_in_pieces = _Logits(flat, targets.flatten(), weight, bias, cap)
    return _Losses.apply(logits_in_pieces, flat, weight, bias).view(targets.shape)


def losses_of_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """The same cross-entropy [...], from logits [..., vocabulary] that are written out."""
    chosen = logits.log_softmax(-1).gather(-1, targets.clamp(min=0)[..., None])[..., 0]
    return torch.where(targets >= 0, -chosen, 0.0)


class _Logits:
    """The logits of the positions in `places`. Each position's depend on that position alone."""

    def __init__(
        self, hidden: Tensor, targets: Tensor, weight: Tensor, bias: Tensor | None, cap: float | None
    ) -> None:
        kind = hidden.device.type
        # Fixed here, so that a piece is the same whenever it is computed again.
        self.dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        self._ignored = None if targets.is_cpu else targets[:, None] < 0
        if self._ignored is None:
            self.places = (targets >= 0).nonzero()[:, 0]
        else:
            self.places = torch.arange(len(targets), device=targets.device)
        self.hidden = self._masked(hidden.detach()[self.places].to(self.dtype))
        self._targets = self._masked(targets[self.places, None])
        self.weight = weight.detach()
        self._bias = None if bias is None else bias.detach()
        self._cap = cap
        self._pieces = [slice(at, min(at + PIECE, len(weight))) for at in range(0, len(weight), PIECE)]
        piece_bytes = max(len(self.places), 1) * PIECE * self.dtype.itemsize
        # The pieces that start below this token are kept, by their start.
        self._kept_below = PIECE * (KEPT_BYTES // piece_bytes) if torch.is_grad_enabled() else 0
        self._kept: dict[int, Tensor] = {}

    def losses(self) -> Tensor:
        """The cross-entropy [positions]. It is NaN for a target outside the vocabulary."""
        totals = []
        chosen = torch.full_like(self._targets, torch.nan, dtype=torch.float32)  # the targets' logits
        for piece in self._pieces:
            logits = self._logits(piece)
            place, inside = self._targets_in(piece)
            totals.append(logits.logsumexp(1))
            chosen = torch.where(inside, logits.gather(1, place), chosen)
        normaliser = torch.stack(totals, 1).logsumexp(1, keepdim=True)
        self._normaliser = torch.where(chosen.isnan(), torch.nan, normaliser)
        return self._masked(self._normaliser - chosen)[:, 0]

    def gradients(self) -> Iterator[tuple[slice, Tensor]]:
        """For each piece, the gradient [positions, piece] of each position's loss for the layer's outputs."""
        for piece in self._pieces:
            logits = self._logits(piece)
            place, inside = self._targets_in(piece)
            probabilities = (logits - self._normaliser).exp_()
            gradient = self._masked(probabilities.scatter_add_(1, place, -inside.float()))
            yield piece, gradient if self._cap is None else gradient * (1 - (logits / self._cap).square())

    def _masked(self, values: Tensor) -> Tensor:
        """The `values` [positions, ...], changed in place to be 0 at the positions without a target."""
        return values if self._ignored is None else values.masked_fill_(self._ignored, 0)

    def _logits(self, piece: slice) -> Tensor:
        outputs = self._kept.get(piece.start)
        if outputs is None:
            bias = None if self._bias is None else self._bias[piece].to(self.dtype)
            outputs = F.linear(self.hidden, self.weight[piece].to(self.dtype), bias)
            if piece.start < self._kept_below:
                self._kept[piece.start] = outputs
        return outputs.float() if self._cap is None else self._cap * (outputs.float() / self._cap).tanh()

    def _targets_in(self, piece: slice) -> tuple[Tensor, Tensor]:
        """Each target's place in the piece, and whether it is in the piece at all."""
        nearest = self._targets.clamp(piece.start, piece.stop - 1)
        return nearest - piece.start, nearest == self._targets


class _Losses(torch.autograd.Function):
    """The losses [positions] of `logits`. The other arguments are the tensors that get its gradients."""

    @staticmethod
    def forward(
        ctx: Any, logits: _Logits, hidden: Tensor, weight: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        ctx.logits = logits
        losses = hidden.new_zeros(len(hidden), dtype=torch.float32)
        return losses.index_copy_(0, logits.places, logits.losses())

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        logits = ctx.logits
        weight = logits.weight
        (scales,) = output_gradients
        own_scales = scales[logits.places, None]
        _, _, weight_needs_gradient, bias_needs_gradient = ctx.needs_input_grad
        of_hidden = torch.zeros_like(logits.hidden, dtype=torch.float32)
        of_weight = torch.zeros_like(weight) if weight_needs_gradient else None
        of_bias = weight.new_zeros(len(weight)) if bias_needs_gradient else None
        for piece, gradient in logits.gradients():
            of_hidden += gradient.to(logits.dtype) @ weight[piece].to(logits.dtype)
            if of_weight is not None:
                of_weight[piece] = gradient.T @ (own_scales * logits.hidden)
            if of_bias is not None:
                of_bias[piece] = own_scales[:, 0] @ gradient
        spread = of_hidden.new_zeros(len(scales), weight.shape[1])
        return None, spread.index_copy_(0, logits.places, own_scales * of_hidden), of_weight, of_bias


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
        self._logits = _Logits(inputs, self.by_row[0], weight, bias, self._cap)
        # Autograd is not given the weight and the bias, whose gradients come from the methods below.
        return _Losses.apply(self._logits, inputs, None, None)

    def weight_gradients(self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size) -> InPieces:
        """A linear layer's Outer for each piece of the vocabulary, over the positions that have a target."""
        logits = self._logits
        by_unit = _ByUnit(self.by_row[0].reshape(units, -1))
        scaled = by_unit(gradient[logits.places, None] * logits.hidden)[:, None]

        def pieces() -> Iterator[tuple[slice, Outer]]:
            for piece, outputs in logits.gradients():
                yield piece, Outer(scaled, by_unit(outputs)[:, None], logits.weight[piece].shape)

        return InPieces(pieces, scaled.nbytes)

    def bias_gradients(self, gradient: Tensor, units: int) -> Dense:
        """[units, vocabulary]."""
        by_unit = _ByUnit(self.by_row[0].reshape(units, -1))
        scales = gradient[self._logits.places, None]
        by_piece = [by_unit(scales * outputs).sum(1) for _, outputs in self._logits.gradients()]
        return Dense(torch.cat(by_piece, 1))


class _ByUnit:
    """Deals the positions that have a target back to their units.

    A unit with fewer of them than another is filled up with zeros, which add nothing to a norm or a sum.
    """

    def __init__(self, targets: Tensor) -> None:
        self._units = len(targets)
        self._slots = None
        if not targets.is_cpu:  # every position is there already
            return
        has_target = targets >= 0
        self._most = max(int(has_target.sum(1).max()), 1)
        starts = self._most * torch.arange(self._units, device=targets.device)
        self._slots = (starts[:, None] + has_target.cumsum(1) - 1)[has_target]

    def __call__(self, values: Tensor) -> Tensor:
        """[units, most positions, width], from values [positions, width]."""
        if self._slots is None:
            return values.unflatten(0, (self._units, -1))
        filled = values.new_zeros(self._units * self._most, values.shape[1])
        return filled.index_copy_(0, self._slots, values).unflatten(0, (self._units, -1))
