"""The checksum that tells whether weights are the ones that a run saved or started from."""

import zlib

import torch
from torch import Tensor

from dptrain.deferred import fetched


def checksum(state: dict[str, Tensor]) -> str:
    """The CRC-32 of the tensors' values, in the order of their names."""
    crc = 0
    for name in sorted(state):
        crc = zlib.crc32(raw_bytes(state[name]), crc)
    return str(crc)


def raw_bytes(tensor: Tensor) -> memoryview:
    """The tensor's values as they lie in a file, in row-major order."""
    return fetched(tensor).detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
