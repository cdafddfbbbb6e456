"""Handing a caller's module back as it came, but for its trained weights and any replaced layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor, nn

HALF_TYPES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class _Form:
    """All of a parameter or a buffer that training changes, other than its values."""

    device: torch.device
    dtype: torch.dtype
    requires_grad: bool
    strides: tuple[int, ...] | None  # None for a tensor that is lazy, sparse or plainly laid out


@contextmanager
def lent(module: nn.Module) -> Iterator[None]:
    """Let a run change the caller's module, and afterwards undo all that is not the result of training.

    Each layer gets its mode back, and each tensor its device, type, memory layout and `requires_grad`. But a
    module with 16-bit weights stays in float32, since rounding would undo small updates.
    """
    modes = {name: layer.training for name, layer in module.named_modules()}
    forms = {name: _form(tensor) for name, tensor in _tensors(module)}
    # Training in single precision rounds these buffers, so the originals are kept to be put back.
    precise = {name: tensor for name, tensor in module.named_buffers() if tensor.dtype.itemsize > 4}
    keeps_types = not any(parameter.dtype in HALF_TYPES for parameter in module.parameters())
    try:
        yield
    finally:
        for name, layer in module.named_modules():  # from the top, since `train` reaches all below it
            if layer.training != modes.get(name, layer.training):
                layer.train(modes[name])
        for name, tensor in list(_tensors(module)):
            if name not in forms or nn.parameter.is_lazy(tensor):
                continue
            values = _in_form(tensor.detach(), forms[name], keeps_types)
            if isinstance(tensor, nn.Parameter):
                tensor.data = values
                tensor.requires_grad_(forms[name].requires_grad)
            else:
                layer_name, _, buffer_name = name.rpartition(".")
                setattr(module.get_submodule(layer_name), buffer_name, _unrounded(values, precise.get(name)))


def _tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    return chain(module.named_parameters(), module.named_buffers(remove_duplicate=False))


def _form(tensor: Tensor) -> _Form:
    plain = nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or tensor.is_contiguous()
    strides = None if plain else torch.empty_like(tensor, device="meta").stride()
    return _Form(tensor.device, tensor.dtype, tensor.requires_grad, strides)


def _in_form(values: Tensor, form: _Form, keeps_type: bool) -> Tensor:
    values = values.to(form.device, form.dtype if keeps_type else values.dtype)
    if values.layout != torch.strided or values.stride() == form.strides:
        return values
    if form.strides is None:
        return values.contiguous()
    return values.new_empty_strided(values.shape, form.strides).copy_(values)


def _unrounded(values: Tensor, original: Tensor | None) -> Tensor:
    """The original, if the values differ from it only by having been in single precision."""
    if original is None or nn.parameter.is_lazy(original) or original.layout != torch.strided:
        return values
    if original.dtype != values.dtype or not (values.is_floating_point() or values.is_complex()):
        return values
    single = torch.complex64 if values.is_complex() else torch.float32
    return original if torch.equal(original.to(single), values.to(single)) else values
