"""Gradients that are written out in bfloat16, which halves a GPU's passes over memory."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.gradients.products import TWO_PARTS_ERROR, in_two_parts, product
from dptrain.privacy.contribution import row_norms, summable

_BLOCK = 1024  # the most values that are summed in one stage of a norm, as in `row_norms`


@dataclass
class Rounded:
    """The rounded numbers are the gradients: both the norms and the sums are theirs, taken in float32."""

    values: Tensor  # bfloat16 [units, out, kernel..., in], contiguous

    @property
    def nbytes(self) -> int:
        """The bytes of `values`."""
        return self.values.nbytes

    def dense(self) -> Tensor:
        """float32 [units, out, in, kernel...]."""
        return self.values.float().movedim(-1, 2)

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units], with an allowance for the rounding of the weights in `add_to`."""
        if mask is None:
            norms = self._norms_of_blocks()
        else:
            norms = self.dense() * mask
        return row_norms(norms, order=2).square_().mul_((1 + TWO_PARTS_ERROR) ** 2)

    def _norms_of_blocks(self) -> Tensor:
        """float32 [units, blocks], without a float32 copy of the values."""
        blocks = self.values.view(len(self.values), -1, math.gcd(self.values[0].numel(), _BLOCK))
        return torch.linalg.vector_norm(blocks, dim=2, dtype=torch.float32)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add the weighted sum over the units to `total`."""
        parts = torch.stack(in_two_parts(torch.ones_like(weights), weights))
        sums = product(parts, summable(self.values, weights).flatten(1)).view(2, *self.values.shape[1:])
        total.movedim(1, -1).add_(sums[0]).sub_(sums[1])
