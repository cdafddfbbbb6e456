"""The gradients of a mixture of experts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import Outer, weighted_factors
from dptrain.gradients.products import add_product, product
from dptrain.privacy.contribution import Dense


@dataclass
class Routed:
    """The gradients of a stack of experts' matrices [experts, out, in], of which each position used one."""

    inputs: Tensor  # [units, positions, in]
    outputs: Tensor  # [units, positions, out]
    experts: Tensor  # [units, positions]
    shape: torch.Size
    _materialised: Dense | None = None

    @property
    def nbytes(self) -> int:
        """The bytes of the two factors."""
        return self.inputs.nbytes + self.outputs.nbytes

    def dense(self) -> Tensor:
        """[units, experts, out, in]."""
        if self._materialised is None:
            by_expert = []
            for expert in range(self.shape[0]):
                is_used = self.experts[..., None] == expert
                by_expert.append(product((self.outputs * is_used).mT, self.inputs))
            self._materialised = Dense(torch.stack(by_expert, 1))
        return self._materialised.values

    def squared_norms(self, mask: Tensor | None = None) -> Tensor:
        """[units]: as an Outer's, where the gradients of positions with different experts are orthogonal."""
        if mask is not None:
            return Dense(self.dense()).squared_norms(mask)
        same_expert = self.experts[:, None, :, None] == self.experts[:, None, None, :]
        return Outer(self.inputs[:, None], self.outputs[:, None], self.shape[1:]).gram_norms(same_expert)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        """Add to each expert's matrix the weighted sum over the positions that used it."""
        if self._materialised is not None:
            self._materialised.add_to(total, weights)
            return
        for sign, g, a in weighted_factors(self.outputs, self.inputs, weights):
            if total.is_cpu:
                self._add_sorted(total, g.flatten(0, 1), a.flatten(0, 1), sign)
            else:  # to sort, the host would have to wait for the number of each expert's positions
                self._add_masked(total, g.flatten(0, 1), a.flatten(0, 1), sign)

    def _add_sorted(self, total: Tensor, g: Tensor, a: Tensor, sign: int) -> None:
        """Multiplies only each expert's own positions."""
        experts, order = self.experts.flatten().sort(stable=True)
        counts = experts.bincount(minlength=len(total)).tolist()
        for matrix, own in zip(total, order.split(counts), strict=True):
            add_product(matrix, g.index_select(0, own), a.index_select(0, own), sign)

    def _add_masked(self, total: Tensor, g: Tensor, a: Tensor, sign: int) -> None:
        """Multiplies all the positions for each expert, with zeros for those of the other experts."""
        experts = self.experts.reshape(-1, 1)
        for expert, matrix in enumerate(total):
            if g.shape[1] <= a.shape[1]:
                add_product(matrix, g * (experts == expert), a, sign)
            else:
                add_product(matrix, g, a * (experts == expert), sign)
