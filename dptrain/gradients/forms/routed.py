"""The gradients of a mixture of experts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import Outer
from dptrain.privacy.contribution import Dense, summable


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
                by_expert.append((self.outputs * is_used).mT @ self.inputs)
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
        elif total.is_cpu:
            self._add_sorted(total, weights)
        else:  # to sort, the host would have to wait for the number of each expert's positions
            self._add_masked(total, weights)

    def _add_sorted(self, total: Tensor, weights: Tensor) -> None:
        """Multiplies only each expert's own positions."""
        experts, order = self.experts.flatten().sort(stable=True)
        counts = experts.bincount(minlength=len(total)).tolist()
        a = summable(self.inputs.flatten(0, 1)[order], weights)
        g = summable(self.outputs.flatten(0, 1)[order], weights)
        owners = order // self.experts.shape[1]
        g.mul_(weights[owners, None])
        for matrix, own_a, own_g in zip(total, a.split(counts), g.split(counts), strict=True):
            matrix.addmm_(own_g.T, own_a)

    def _add_masked(self, total: Tensor, weights: Tensor) -> None:
        """Multiplies all the positions for each expert, with zeros for those of the other experts."""
        a = summable(self.inputs, weights)
        g = summable(self.outputs, weights) * weights.view(-1, 1, 1)
        for expert, matrix in enumerate(total):
            is_used = self.experts[..., None] == expert
            matrix.addmm_((g * is_used).flatten(0, 1).T, a.flatten(0, 1))
