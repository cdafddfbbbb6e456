"""Kernel selection (Chavan et al. 2022): one gate for each (output, input) kernel of each convolution.

Nothing here reads data. Gates and weights change by noised gradients only, so pruning by them is free.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dptrain.models.network import logits
from dptrain.objectives.meta.task_settings import MetaSettings
from dptrain.torch_private import own_parameters

# The stages of a run, as they are checkpointed.
DENSE = 0  # every kernel is kept
SELECTING = 1  # the gates are trained, and decide the mask
FIXED = 2  # the mask no longer changes


def convolution_weights(network: nn.Module) -> dict[str, Tensor]:
    """The trainable convolution weights [outputs, inputs, *kernel] by name. A shared one is listed once."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    weights = {id(own_parameters(layer).get("weight")) for layer in layers}
    return {
        name: value
        for name, value in network.named_parameters()
        if id(value) in weights and value.requires_grad
    }


class Gated(nn.Module):
    """`network` with some kernels masked. Without a kernel budget it has no gates and masks nothing."""

    kept: Tensor  # bool [kernels]: the mask of the model as it would be saved now
    stage: Tensor  # stays on the CPU, since each step reads it

    def __init__(self, network: nn.Module, settings: MetaSettings) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        weights = convolution_weights(network) if settings.kernel_budget < 1 else {}
        self.kernels = {name: value.shape[0] * value.shape[1] for name, value in weights.items()}
        any_weight = next(network.parameters())  # for its type and device
        count = sum(self.kernels.values())
        # A gate is gate_scale x its entry here, so that it can cross zero at the weights' learning rate.
        self.gates = nn.Parameter(any_weight.new_zeros(count), requires_grad=count > 0)
        self.register_buffer("kept", any_weight.new_ones(count, dtype=torch.bool))
        self.register_buffer("stage", torch.tensor(DENSE, device="cpu"))
        self.selecting = False  # whether the gates decide the mask, and so take gradients
        self.ramp = 0.0  # the budget penalty's weight, which rises to 1 while they do

    def forward(self, inputs: Tensor) -> Tensor:
        """The network's outputs, with the masked kernels at zero."""
        return logits(functional_call(self.network, self.masked_weights(), (inputs,)))

    def masked_weights(self) -> dict[str, Tensor]:
        """The gated convolution weights by name, with the masked kernels at zero.

        While the gates are selecting, they get gradients through a straight-through estimator.
        """
        if not self.kernels:
            return {}
        sizes = list(self.kernels.values())
        masks = (self.gates > 0 if self.selecting else self.kept).split(sizes)
        slopes = self._straight_through().split(sizes) if self.selecting else None
        weights = dict(self.network.named_parameters())
        masked = {}
        for index, name in enumerate(self.kernels):
            weight = weights[name]
            shape = (*weight.shape[:2], *[1] * (weight.ndim - 2))
            masked[name] = weight * masks[index].view(shape)
            if slopes:  # This adds zero, but gives each gate its gradient with the weights held fixed.
                masked[name] = masked[name] + weight.detach() * slopes[index].view(shape)
        return masked

    @contextmanager
    def masked_by(self, kept: Tensor) -> Iterator[None]:
        """A context in which `kept` masks every task and the gates are ignored, as in a saved model."""
        kept_before = self.kept
        was_selecting = self.selecting
        self.kept = kept
        self.selecting = False
        try:
            yield
        finally:
            self.kept = kept_before
            self.selecting = was_selecting

    def kernel_norms(self) -> list[Tensor]:
        """The L2 norm of each kernel, as one tensor [outputs, inputs] for each gated layer."""
        weights = dict(self.network.named_parameters())
        return [weights[name].detach().flatten(2).norm(dim=2) for name in self.kernels]

    def share_kept(self) -> float:
        """The fraction of the gated kernels that are not masked; 1 if there are no gates."""
        return int(self.kept.sum()) / len(self.kept) if self.kernels else 1.0

    @torch.no_grad()
    def begin_step(self, step: int, steps: int) -> None:
        """Move through the stages DENSE, SELECTING and FIXED as `step` reaches prune_start and prune_end.

        The last step is always FIXED, so every run ends within the kernel budget.
        """
        if not self.kernels:
            return
        end = min(math.ceil(self.settings.prune_end * steps), steps - 1)
        start = min(math.ceil(self.settings.prune_start * steps), end)
        # The stage is checkpointed, because a resumed run may skip the step at which it changes.
        stage = int(self.stage)
        if stage == DENSE and step >= start:
            self._rank_by_norm()
            stage = SELECTING
        if stage == SELECTING:
            self.kept.copy_(self.gates > 0)
            if step >= end:
                self._fix_mask()
                stage = FIXED
        self.stage.fill_(stage)
        self.selecting = stage == SELECTING
        self.ramp = (step + 1 - start) / max(end - start, 1)

    @torch.enable_grad()
    def penalty_gradient(self) -> Tensor:
        """The gradient [kernels] of the sparsity penalty with respect to the gates.

        The penalty is ramp x budget_penalty x (share kept - kernel_budget)^2 + gate_l1 x mean |gate|.
        """
        settings = self.settings
        share = ((self.gates > 0) + self._straight_through()).mean()
        penalty = self.ramp * settings.budget_penalty * (share - settings.kernel_budget) ** 2
        penalty = penalty + settings.gate_l1 * (settings.gate_scale * self.gates).abs().mean()
        return torch.autograd.grad(penalty, self.gates)[0]

    def _straight_through(self) -> Tensor:
        """Zeros [kernels] whose gradient is that of the gates' sigmoid: a straight-through estimator."""
        soft = (self.settings.gate_scale * self.gates).sigmoid()
        return soft - soft.detach()

    def _rank_by_norm(self) -> None:
        """Open every gate, evenly spread over (0, 1] with the weakest kernel nearest to closing."""
        # Relative to a typical filter of the layer, so that a layer of few inputs is not emptied first.
        norms = torch.cat([(layer / layer.norm(dim=1).mean()).flatten() for layer in self.kernel_norms()])
        norms = norms.nan_to_num(0.0)  # a layer of zeros
        ranks = norms.argsort(stable=True).argsort()
        self.gates.copy_((ranks + 1) / len(norms) / self.settings.gate_scale)

    def _fix_mask(self) -> None:
        """Keep exactly the budgeted number of kernels, by highest gate. The penalty only gets near it."""
        count = max(math.floor(self.settings.kernel_budget * len(self.gates)), 1)
        ranks = self.gates.argsort(descending=True, stable=True).argsort()
        self.kept.copy_(ranks < count)
