"""Arithmetic on whole numbers that must not pass through floats."""

import torch
from torch import Tensor


def ceil_div(numerator: int, denominator: int) -> int:
    """The quotient rounded up, which is exact however large the numbers are."""
    return -(-numerator // denominator)


def joined_ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """int64 [sum of lengths]: the ranges [starts[i], starts[i] + lengths[i]), one after another."""
    starts_in_result = lengths.cumsum(0) - lengths
    shifts = starts - starts_in_result
    return torch.arange(int(lengths.sum())) + shifts.repeat_interleave(lengths)
