"""Attention: its fused kernel has no vmap rule, and nn.MultiheadAttention hides its linear layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dptrain.gradients.stacked import on_all_units

_POSITIONAL = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def fused_attention(
    recorder: Any, func: Callable[..., Tensor], types: Any, args: Any, kwargs: dict[str, Any]
) -> Tensor:
    """F.scaled_dot_product_attention, with the units folded into its batch axis."""
    options = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
    tensors = {name: options.pop(name) for name in list(options) if isinstance(options[name], Tensor)}
    query = tensors["query"]
    if query.ndim < 3 or any(_is_larger(tensor, query) for tensor in tensors.values()):
        return func(*args, **kwargs)

    def attend(*stacked: Tensor) -> Tensor:
        folded = {name: tensor.flatten(0, 1) for name, tensor in zip(tensors, stacked, strict=True)}
        return func(**folded, **options).unflatten(0, (len(stacked[0]), -1))

    return on_all_units(attend, recorder.any_unit, *(_aligned(tensor, query) for tensor in tensors.values()))


def _is_larger(tensor: Tensor, query: Tensor) -> bool:
    """Whether the query would have to be broadcast to this tensor's batch axis."""
    return tensor.ndim > query.ndim or (tensor.ndim == query.ndim and len(tensor) > len(query))


def _aligned(tensor: Tensor, query: Tensor) -> Tensor:
    """A view with as many axes as the query has, and with its batch axis."""
    new_axes = (None,) * (query.ndim - tensor.ndim)
    tensor = tensor[new_axes]
    return tensor.expand(len(query), *tensor.shape[1:])


def multi_head_attention(
    recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    """F.multi_head_attention_forward, run so that the recorder also sees the linear layers inside it.

    In a version of torch that cannot do that, its weights get their gradients from ordinary autograd.
    """
    if not hasattr(torch.overrides, "redispatch_function"):
        return func(*args, **kwargs)
    with recorder:
        return torch.overrides.redispatch_function(func, types, args, kwargs)
