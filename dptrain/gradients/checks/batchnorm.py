"""BatchNorm mixes the rows of a batch and stores their statistics, so it is replaced or frozen.

InstanceNorm mixes no rows, but may store statistics too. It loses them, or is frozen.
"""

from collections.abc import Collection

import torch
from torch import nn

from dptrain.errors import DptrainError
from dptrain.torch_private import BatchNorm, BatchOrInstanceNorm, InstanceNorm

_TORCH_BATCHNORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def repair_batchnorm(
    module: nn.Module, policy: str, held: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Replace BatchNorm layers by GroupNorm in place, and drop InstanceNorm's statistics, as `policy` says.

    `held` names the layers whose statistics a checkpoint holds, and which must therefore keep them.
    Returns the names of the replaced layers, and the names of those that `set_training` will freeze.
    """
    replaced = []
    frozen = []
    first = next((layer for layer in module.modules() if list(layer.parameters(recurse=False))), None)
    for name, layer in module.named_modules():
        if isinstance(layer, BatchNorm):
            # A subclass may do more than normalise, and one channel alone would be normalised to a constant.
            replaceable = type(layer) in _TORCH_BATCHNORMS and layer.num_features > 1
            # On the inputs themselves, GroupNorm would erase each row's level and scale, which carry signal.
            auto_may_replace = layer is not first
        elif isinstance(layer, InstanceNorm) and layer.track_running_stats:
            replaceable = name not in held
            auto_may_replace = True
        elif isinstance(layer, BatchOrInstanceNorm) and layer.track_running_stats:  # of neither kind
            frozen.append(name)
            continue
        else:
            continue
        wanted = policy == "group" or (policy == "auto" and auto_may_replace and not has_seen_data(layer))
        if replaceable and (wanted or not layer.track_running_stats):
            replaced.append(name)
        elif layer.track_running_stats:
            frozen.append(name)
        else:
            raise DptrainError(
                f"layer {name} ({type(layer).__name__}) mixes rows, and cannot be replaced or frozen"
            )
    replace_batchnorm(module, replaced)
    return replaced, frozen


def replace_batchnorm(module: nn.Module, names: list[str]) -> None:
    """Put a GroupNorm, with the same affine parameters, wherever each of the named layers is used.

    An InstanceNorm stays, and from now on normalises each example by its own statistics in either mode.
    """
    named = [module.get_submodule(name) for name in names]
    for layer in named:
        if isinstance(layer, InstanceNorm):
            layer.track_running_stats = False
            layer.running_mean = None
            layer.running_var = None
            layer.num_batches_tracked = None
    replacements = {id(layer): _group_norm(layer) for layer in named if isinstance(layer, BatchNorm)}
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if id(layer) in replacements:
            module.set_submodule(name, replacements[id(layer)])


def has_seen_data(layer: nn.Module) -> bool:
    """Whether the layer has running statistics other than the initial ones."""
    if not isinstance(layer, BatchOrInstanceNorm) or layer.running_mean is None or layer.running_var is None:
        return False
    return bool(torch.any(layer.running_mean != 0) or torch.any(layer.running_var != 1))


def _group_norm(layer: BatchNorm) -> nn.GroupNorm:
    channels = layer.num_features
    # A group of one value normalises to 0, and a group of two to a sign, so groups must not be small.
    # BatchNorm1d may have no spatial positions, so it gets a single group.
    max_groups = 1 if isinstance(layer, nn.BatchNorm1d) else min(32, max(1, channels // 4))
    groups = max(count for count in range(1, max_groups + 1) if channels % count == 0)
    replacement = nn.GroupNorm(groups, channels, layer.eps, affine=False)
    replacement.affine = layer.affine
    replacement.weight = layer.weight
    replacement.bias = layer.bias
    return replacement
