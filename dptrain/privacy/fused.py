"""The noise of randomness.py, added in one pass on all of torch's threads by the optional C extension."""

from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from dptrain.privacy.randomness import InverseCdf, Keystream, gaussian, laplace


@cache
def why_unavailable() -> str | None:
    """None if the fused noise is in use, and otherwise the reason why it is not.

    The first call compares the extension with the `cryptography` package and torch, under a public key.
    """
    try:
        extension = _extension()
    except ImportError as error:
        return f"the C extension was not built, or cannot be loaded ({error})"
    if not extension.FEATURES:
        return "this processor lacks AES-NI, AVX2 or FMA"
    if not all(map(_agrees_with_the_reference, (gaussian, laplace))):
        return "the C extension's noise differs from the reference"
    return None


def suits(total: Tensor, scale: Tensor, shape: InverseCdf) -> bool:
    """Whether `add` can take these arguments on this machine."""
    return (
        shape in (gaussian, laplace)
        and all(tensor.is_cpu and is_plain(tensor) for tensor in (total, scale))
        and scale.numel() == 1
        and why_unavailable() is None
    )


def add(total: Tensor, scale: Tensor, shape: InverseCdf, stream: Keystream) -> None:
    """Add `scale` times the noise of the stream's next words to `total`. Ask `suits` first."""
    extension = _extension()
    threads = torch.get_num_threads()
    key, start = stream.claim(total.numel())
    extension.add(total.numpy(), scale.item(), key, start, shape is laplace, threads, extension.FEATURES)
    torch.autograd.graph.increment_version(total)  # as any of torch's operations in place does


@cache
def _extension() -> ModuleType:
    # torch is imported by now, so the extension gets the OpenMP library, and the threads, that torch loaded.
    return import_module("dptrain.privacy._fused")


def is_plain(tensor: Tensor) -> bool:
    """Whether compiled code can take the tensor as a bare array of float32."""
    return (
        type(tensor) is Tensor
        and tensor.dtype == torch.float32
        and tensor.is_contiguous()
        and not tensor.requires_grad
    )


def _agrees_with_the_reference(shape: InverseCdf) -> bool:
    fused = Keystream(bytes(range(32)), "check")
    reference = Keystream(bytes(range(32)), "check")
    for stream in (fused, reference):
        stream.claim(2**33 - 1001)  # The check starts inside a block, and its counter passes 32 bits.
    total = torch.zeros(2000, dtype=torch.float32, device="cpu")
    add(total, total.new_ones(()), shape, fused)
    return torch.equal(total, reference.noise(len(total), shape).float())
