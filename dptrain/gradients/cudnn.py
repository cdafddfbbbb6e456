"""Keeping recurrent layers off cuDNN, which CUDA would otherwise run them with.

For cuDNN a layer moves its weights into one buffer, which torch.vmap refuses and the checks take for a write.
Its kernel has no backward pass in eval mode and no second derivative, and keeps a dropout state of its own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import nn

# Only these methods run without cuDNN, so the convolutions of the same model keep their speed.
_METHODS = (
    (nn.RNNBase, "flatten_parameters"),
    (nn.RNN, "forward"),
    (nn.GRU, "forward"),
    (nn.LSTM, "forward"),
)


@contextmanager
def recurrence_without_cudnn(device: torch.device) -> Iterator[None]:
    """Meanwhile recurrent layers use torch's own kernels, and `flatten_parameters` does nothing."""
    if device.type == "cpu":
        yield
        return
    originals = [(kind, name, vars(kind)[name]) for kind, name in _METHODS]
    try:
        for kind, name, method in originals:
            setattr(kind, name, _without_cudnn(method))
        yield
    finally:
        for kind, name, method in originals:
            setattr(kind, name, method)


def _without_cudnn(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        was_enabled = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = False
        try:
            return method(*arguments, **keywords)
        finally:
            torch.backends.cudnn.enabled = was_enabled

    return call
