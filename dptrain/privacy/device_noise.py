"""Noise and random words made on a CUDA device by the kernel of noise_kernel.py. Only the key is sent."""

import struct
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from dptrain.errors import brief
from dptrain.findings.about_settings import KernelFault, NoiseKernelUnused
from dptrain.privacy import host_noise
from dptrain.privacy.inverse_cdf import GAUSSIAN, LAPLACE, InverseCdf
from dptrain.privacy.randomness import Keystream, chacha_words
from dptrain.privacy.transfer import send
from dptrain.privacy.whole_numbers import ceil_div

DEVICE_TYPE = "cuda"
_BLOCKS = 128  # how many blocks of the cipher one program makes: one for each thread of its four warps
_OPTIONS = {
    "sanitize_overflow": False
}  # The cipher's additions wrap round, which TRITON_DEBUG=1 would report.


@cache
def why_unavailable(device: torch.device) -> NoiseKernelUnused | None:
    """None if the kernel is in use on this CUDA device, and otherwise the reason why it is not.

    The first call compiles the kernel and compares it with the `cryptography` package and the CPU's noise,
    under a public key. It waits for the device.
    """
    try:
        _kernel()
    except Exception as error:
        return NoiseKernelUnused(KernelFault.NO_TRITON, brief(error))
    try:
        return _difference_from_the_reference(device)
    except Exception as error:  # Triton's failures have no common class: no C compiler, an old GPU, ...
        return NoiseKernelUnused(KernelFault.CANNOT_RUN, brief(error))


def in_use(device: torch.device) -> bool:
    """Whether the kernel makes the noise on `device`. For other devices than CUDA, Triton is not imported."""
    return device.type == DEVICE_TYPE and why_unavailable(device) is None


def add(total: Tensor, scale: Tensor, shape: InverseCdf, stream: Keystream) -> None:
    """Add `scale` times the noise of the stream's next ChaCha20 blocks to `total`, a bare float32 array."""
    key, first_block = stream.claim_chacha(total.numel())
    _launch(total, scale, shape.name, key, first_block)


def words(stream: Keystream, count: int, device: torch.device) -> Tensor:
    """int64 [count] on `device`: the stream's next uniform words.

    All CUDA devices get the same values, whether or not the kernel works on them, since ranks must agree on a
    mask. Other devices get those of `Keystream.words`.
    """
    if device.type != DEVICE_TYPE:
        return send(stream.words(count), device)
    key, first_block = stream.claim_chacha(count)
    if not in_use(device):
        return send(chacha_words(key, first_block, count), device)
    return _kernel_words(key, first_block, count, device)


def _kernel_words(key: bytes, first_block: int, count: int, device: torch.device) -> Tensor:
    out = torch.empty(count, dtype=torch.int64, device=device)
    _launch(out, out, "words", key, first_block)  # no scale is read
    return out


def _launch(out: Tensor, scale: Tensor, kind: str, key: bytes, first_block: int) -> None:
    count = out.numel()
    if count == 0:
        return
    programs = ceil_div(count, 8 * _BLOCKS)  # a block of the cipher is eight words
    kernel = _kernel().draw[(programs,)]
    with torch.cuda.device(out.get_device()):  # Triton launches on the current device, whatever it is given
        kernel(out, scale, count, first_block, *struct.unpack("<4q", key), kind, _BLOCKS, **_OPTIONS)


@cache
def _kernel() -> ModuleType:
    return import_module("dptrain.privacy.noise_kernel")


def _difference_from_the_reference(device: torch.device) -> NoiseKernelUnused | None:
    # The check spans several programs, ends inside a block, and its counter passes 32 bits.
    key = bytes(range(0, 256, 8))
    first_block = 2**32 - 100
    count = 3001
    expected = chacha_words(key, first_block, count)
    if not torch.equal(_kernel_words(key, first_block, count, device).cpu(), expected):
        return NoiseKernelUnused(KernelFault.WRONG_CIPHER)
    for shape in (GAUSSIAN, LAPLACE):
        reference = torch.full((count + 2,), 2.0**-10, dtype=torch.float32, device="cpu")
        total = reference.to(device, copy=True)
        _launch(total[1:-1], total.new_full((), 4.0), shape.name, key, first_block)
        host_noise.add_words(reference[1:-1].numpy(), 4.0, shape, expected.numpy())
        if not torch.equal(total.cpu(), reference):
            return NoiseKernelUnused(KernelFault.WRONG_NOISE, shape.name.capitalize())
    return None
