"""The checksum by which saved weights are known again."""

import zlib

import torch
from torch import Tensor


def checksum(state: dict[str, Tensor]) -> str:
    """The CRC-32 of the tensors' values, in the order of their names."""
    crc = 0
    for name in sorted(state):
        crc = zlib.crc32(state[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)
