"""Spectral normalisation, whose power iteration writes to buffers in each forward pass.

Those buffers follow the weights and no data. So the layers stay in eval mode, in which they do not iterate,
and one iteration is made before each step, as one forward pass of ordinary training would.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized
from torch.nn.utils.spectral_norm import SpectralNorm

_STOCK_METHODS = [
    (kind.forward, getattr(kind, "_conv_forward", None))
    for kind in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
]


def iterates(layer: nn.Module) -> bool:
    """Whether the layer makes a power iteration in training mode, and does nothing else differently there."""
    if isinstance(layer, _SpectralNorm):
        return True
    if not any(_hooks(layer)) or getattr(layer, "dropout", False) or layer._modules:
        return False
    return type(layer).forward.__module__.startswith("torch.nn.")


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


def dividable_layers(module: nn.Module) -> list[nn.Module]:
    """The linear and convolution layers whose weight is spectrally normalised, and not otherwise changed."""
    found = []
    for layer in module.modules():
        methods = (getattr(layer, name, None) for name in ("forward", "_conv_forward"))
        is_stock = tuple(getattr(method, "__func__", method) for method in methods) in _STOCK_METHODS
        if is_stock and getattr(layer, "groups", 1) == 1 and _weight_and_vectors(layer) is not None:
            found.append(layer)
    return found


def divide_inputs(layers: list[nn.Module]) -> None:
    """Make those layers divide their input by the singular value, instead of their weight.

    The output is the same, but the fast engine's rules apply only to a weight as it is. Call this in
    isolation, which undoes it.
    """
    for layer in layers:
        if (parts := _weight_and_vectors(layer)) is None:  # it has been given a hook since
            continue
        layer.forward = partial(_forward, layer, parts)
        if any(_hooks(layer)):
            layer._forward_pre_hooks = type(layer._forward_pre_hooks)()


def _forward(layer: Any, parts: Any, input: Tensor) -> Tensor:
    weight, u, v = parts
    if isinstance(layer, nn.Linear):
        product, apply = F.linear, F.linear
    else:
        product, apply = (F.conv1d, F.conv2d, F.conv3d)[weight.ndim - 3], layer._conv_forward
    with torch.autocast(input.device.type, enabled=False):
        singular_value = (product(v.view(1, *weight.shape[1:]), weight).flatten() * u).sum()
    return apply(input / singular_value, weight, layer.bias)


def _weight_and_vectors(layer: Any) -> tuple[Tensor, Tensor, Tensor] | None:
    """The weight before its normalisation, and its left and right singular vectors."""
    hooks = list(layer._forward_pre_hooks.values())
    if [type(hook) for hook in hooks] == [SpectralNorm] and (hooks[0].name, hooks[0].dim) == ("weight", 0):
        return layer.weight_orig, layer.weight_u, layer.weight_v
    chain: Any = layer.parametrizations.weight if is_parametrized(layer, "weight") else []
    if not hooks and [type(part) for part in chain] == [_SpectralNorm] and chain[0].dim == 0:
        return chain.original, chain[0]._u, chain[0]._v
    return None


def _hooks(layer: nn.Module) -> Iterator[SpectralNorm]:
    """Those of torch's older interface, torch.nn.utils.spectral_norm."""
    return (hook for hook in layer._forward_pre_hooks.values() if isinstance(hook, SpectralNorm))
