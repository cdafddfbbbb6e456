"""Copies of a model's parameters, for code that sees rows and might write what it has seen to them."""

import torch
from torch import Tensor, nn

from dptrain.deferred import Deferred, Memory

# A smaller tensor is copied in less time than a deferred one takes to pass on an operation.
_LEAST_BYTES_DEFERRED = 1 << 18


class _CopiedOnWrite(Deferred):
    """It reads a parameter's own memory until something writes to it."""

    def data_ptr(self) -> int:
        """The address of a copy, since a kernel that is not torch's may write there."""
        self._prepare_for_write()
        return self.fetched().data_ptr()


def parameter_copies(module: nn.Module) -> dict[str, Tensor]:
    """A leaf for each parameter, by name. No write to one reaches the model."""
    return {name: parameter_copy(parameter) for name, parameter in module.named_parameters()}


def parameter_copy(parameter: Tensor) -> Tensor:
    """A large frozen parameter is copied only if it is written to. Under LoRA, nearly all of a model is."""
    is_ordinary = type(parameter) is nn.Parameter and parameter.layout == torch.strided
    if parameter.requires_grad or not is_ordinary or parameter.nbytes < _LEAST_BYTES_DEFERRED:
        return parameter.detach().clone().requires_grad_(parameter.requires_grad)
    template = torch.empty_strided(parameter.shape, parameter.stride(), dtype=parameter.dtype, device="meta")
    return _CopiedOnWrite(template, parameter.device, Memory(parameter.detach))
