"""Spectral normalisation, whose power iteration writes to buffers in each forward pass.

Those buffers follow the weights and no data. So the layers stay in eval mode, in which they do not iterate,
and one iteration is made before each step, as one forward pass of ordinary training would.
"""

from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList
from torch.nn.utils.spectral_norm import SpectralNorm


def iterates(layer: nn.Module) -> bool:
    """Whether the layer makes a power iteration in training mode, and does nothing else differently there."""
    if isinstance(layer, _SpectralNorm):
        return True
    return not getattr(layer, "dropout", 0) and not layer._modules and any(_hooks(layer))


@torch.no_grad()
def power_iteration(module: nn.Module) -> None:
    """Bring the singular vectors of all spectral normalisations one step closer to the weights'."""
    for layer in module.modules():
        for hook in _hooks(layer):
            hook.compute_weight(layer, do_power_iteration=True)
        if isinstance(layer, ParametrizationList):
            norms = [part for part in layer if isinstance(part, _SpectralNorm)]
            for norm in norms:
                norm.train()
            if norms:
                layer()
            for norm in norms:
                norm.eval()


def _hooks(layer: nn.Module) -> Iterator[SpectralNorm]:
    """Those of torch's older interface, torch.nn.utils.spectral_norm."""
    return (hook for hook in layer._forward_pre_hooks.values() if isinstance(hook, SpectralNorm))
