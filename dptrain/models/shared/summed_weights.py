"""A linear layer's outputs for a table's rows, as sums of the weights of the inputs that each one sets."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.data.records.one_hot_column import OneHotColumn


@dataclass(frozen=True)
class SummedWeights:
    """A Column of `inputs @ weights + bias`, for weights that no longer change."""

    inputs: OneHotColumn
    weights: Tensor  # [model inputs, outputs]
    bias: Tensor  # [outputs]

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Tensor) -> Tensor:
        """[len(rows), outputs], of the weights' type."""
        weights = self.weights
        compact = self.inputs.compact(rows)
        slots = compact.slots.to(weights.device)
        is_set = (slots >= 0).to(weights.dtype)
        outputs = F.embedding_bag(slots.clamp(min=0), weights, mode="sum", per_sample_weights=is_set)
        scaled = compact.scaled.to(weights)
        outputs.addmm_(scaled, weights[: scaled.shape[1]])
        if self.inputs.words:
            words = self.inputs.with_words(scaled[:, :0].float(), rows)
            outputs.addmm_(words.to(weights), weights[compact.width :])
        return outputs.add_(self.bias)

    def to(self, device: torch.device) -> "SummedWeights":
        """The same column, which makes its batches on `device`."""
        return replace(
            self, inputs=self.inputs.to(device), weights=self.weights.to(device), bias=self.bias.to(device)
        )
