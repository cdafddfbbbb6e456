"""Spectral normalisation, whose power iteration writes to buffers in each forward pass.

Those buffers follow the weights and no data. So the layers stay in eval mode, in which they do not iterate,
and one iteration is made before each step, as one forward pass of ordinary training would.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized
from torch.nn.utils.spectral_norm import SpectralNorm

from dptrain.torch_private import (
    CONV_FORWARD,
    SpectralParametrization,
    drop_forward_pre_hooks,
    forward_pre_hooks,
    singular_vectors,
)

_CONVOLUTIONS = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}  # by the number of the weight's axes
_STOCK_METHODS = [
    (kind.forward, getattr(kind, CONV_FORWARD, None)) for kind in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
]


class _Normalised(NamedTuple):
    """A weight before its normalisation, and its left and right singular vectors."""

    weight: Tensor
    u: Tensor
    v: Tensor


def iterates(layer: nn.Module) -> bool:
    """Whether the layer makes a power iteration in training mode, and does nothing else differently there."""
    if isinstance(layer, SpectralParametrization):
        return True
    if not any(_hooks(layer)) or getattr(layer, "dropout", False) or list(layer.children()):
        return False
    return type(layer).forward.__module__.startswith("torch.nn.")


@torch.no_grad()
def power_iteration(module: nn.Module) -> None:
    """Bring the singular vectors of all spectral normalisations one step closer to the weights'."""
    for layer in module.modules():
        for hook in _hooks(layer):
            hook.compute_weight(layer, do_power_iteration=True)
        if isinstance(layer, ParametrizationList):
            norms = [part for part in layer if isinstance(part, SpectralParametrization)]
            for norm in norms:
                norm.train()
            if norms:
                layer()  # computing the weight makes the iteration
            for norm in norms:
                norm.eval()


def dividable_layers(module: nn.Module) -> list[nn.Module]:
    """The linear and convolution layers whose weight is spectrally normalised, and not otherwise changed."""
    return [
        layer
        for layer in module.modules()
        if _has_stock_methods(layer) and getattr(layer, "groups", 1) == 1 and _normalised(layer) is not None
    ]


def divide_inputs(layers: list[nn.Module]) -> None:
    """Make those layers divide their input by the singular value, instead of their weight.

    The output is the same, but the fast engine's rules apply only to a weight as it is. Call this in
    isolation, which undoes it.
    """
    for layer in layers:
        normalised = _normalised(layer)
        if normalised is None:  # the layer has been given a hook since it was listed
            continue
        layer.forward = partial(_forward, layer, normalised)
        if any(_hooks(layer)):
            drop_forward_pre_hooks(layer)


def _forward(layer: Any, normalised: _Normalised, input: Tensor) -> Tensor:
    weight, u, v = normalised
    if isinstance(layer, nn.Linear):
        multiply = F.linear
        apply_layer = F.linear
    else:
        multiply = _CONVOLUTIONS[weight.ndim]
        apply_layer = getattr(layer, CONV_FORWARD)
    with torch.autocast(input.device.type, enabled=False):
        singular_value = (multiply(v.view(1, *weight.shape[1:]), weight).flatten() * u).sum()
    return apply_layer(input / singular_value, weight, layer.bias)


def _has_stock_methods(layer: nn.Module) -> bool:
    """Whether it computes what torch's own linear or convolution layer does, with nothing overridden."""
    methods = (getattr(layer, name, None) for name in ("forward", CONV_FORWARD))
    return tuple(getattr(method, "__func__", method) for method in methods) in _STOCK_METHODS


def _normalised(layer: Any) -> _Normalised | None:
    """None unless one spectral normalisation, of either kind, is all that is done to the layer's weight."""
    hooks = list(forward_pre_hooks(layer).values())
    if [type(hook) for hook in hooks] == [SpectralNorm] and (hooks[0].name, hooks[0].dim) == ("weight", 0):
        return _Normalised(layer.weight_orig, layer.weight_u, layer.weight_v)
    chain: Any = layer.parametrizations.weight if is_parametrized(layer, "weight") else []
    if not hooks and [type(part) for part in chain] == [SpectralParametrization] and chain[0].dim == 0:
        return _Normalised(chain.original, *singular_vectors(chain[0]))
    return None


def _hooks(layer: nn.Module) -> Iterator[SpectralNorm]:
    """The layer's hooks from torch's older interface, torch.nn.utils.spectral_norm."""
    return (hook for hook in forward_pre_hooks(layer).values() if isinstance(hook, SpectralNorm))
