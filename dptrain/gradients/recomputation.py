"""Activation checkpointing: a layer keeps only its inputs, and runs again in the backward pass.

torch's own cannot be used under torch.vmap, whose tensors are gone by the time of the backward pass.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function
from torch.utils.checkpoint import checkpoint

from dptrain.gradients.engine import Batch, Loss
from dptrain.gradients.stacked import inside_vmap, on_all_units
from dptrain.torch_private import tree_flatten, tree_unflatten

# The fast engine's forward and backward pass over a loss and units. It records the parameters' gradients,
# and returns those of the listed tensors.
Backward = Callable[[Loss, Batch, list[Tensor]], list[Tensor | None]]
_OUTPUT_GRADIENT = "output gradient"


def recomputed(layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """layer(*args, **kwargs), without keeping its activations.

    The layer runs twice, so it must draw nothing at random. It returns a tensor, or a tuple of which only the
    first part needs a gradient.
    """
    tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
    if has_torch_function(tensors):
        return handle_torch_function(recomputed, tensors, layer, *args, **kwargs)
    if inside_vmap() or not torch.is_grad_enabled():
        return layer(*args, **kwargs)
    return checkpoint(layer, *args, use_reentrant=False, **kwargs)


def without_activations(
    recorder: AbstractContextManager[object],
    any_unit: Tensor,
    anchor: Tensor,
    backward: Backward,
    layer: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`recomputed`, as the fast engine runs it. The second pass is under vmap too, so units stay apart."""
    leaves, structure = tree_flatten((args, kwargs))
    tensors = {str(at): leaf for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}

    def loss(rows: Batch) -> Tensor:
        """The output times its gradient. By the chain rule, this has the gradients that the layer needs."""
        args, kwargs = tree_unflatten([rows.get(str(at), leaf) for at, leaf in enumerate(leaves)], structure)
        return (_first(layer(*args, **kwargs)) * rows[_OUTPUT_GRADIENT]).sum()

    def gradients(output_gradient: Tensor, inputs: list[Tensor]) -> list[Tensor | None]:
        units = dict(zip(tensors, inputs, strict=True)) | {_OUTPUT_GRADIENT: output_gradient}
        differentiable = [tensor for tensor in inputs if tensor.requires_grad]
        input_gradients = iter(backward(loss, units, differentiable))
        return [next(input_gradients) if tensor.requires_grad else None for tensor in inputs]

    with torch.no_grad(), recorder:
        result = layer(*args, **kwargs)
    output = on_all_units(
        lambda *stacked: _Rerun.apply(gradients, anchor, *stacked),
        any_unit,
        _first(result),
        *tensors.values(),
    )
    return output if isinstance(result, Tensor) else (output, *result[1:])


def _first(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]


class _Rerun(torch.autograd.Function):
    """Passes an output on as it is, and asks a function for the gradients of the inputs."""

    @staticmethod
    def forward(ctx: Any, gradients: Any, anchor: Tensor, output: Tensor, *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.save_for_backward(*inputs)
        return output.clone()

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in ctx.saved_tensors]
        with torch.enable_grad():
            return None, None, None, *ctx.gradients(*output_gradients, inputs)
