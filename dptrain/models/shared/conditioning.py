"""The fixed first part of model=tabular, and the column of its results for a table's rows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dptrain.data.encoding import Encoding
from dptrain.data.records.one_hot_column import OneHotColumn
from dptrain.data.records.reference_row import ReferenceRow
from dptrain.data.rows import Column
from dptrain.models.shared.summed_weights import SummedWeights
from dptrain.tables import features

# A wider row is scaled down to the norm of this many columns, or each further one would add to the noise.
_COLUMNS_AT_FULL_SCALE = 4
_STEP_SCALE = 1.5  # the weight of a number's bins, where its scaled value has 1


class Conditioned(nn.Module):
    """A fixed map of each row's inputs that makes a model less sensitive to the noise on its weights.

    A number's one-hot bins become centred steps, which are on from the value's bin up. So neighbouring bins
    share most of their weights, and noise makes a smooth effect rather than a jagged one.
    """

    # Each is [inputs before the hashed ones].
    is_bin: Tensor
    missing_flag: Tensor  # for a bin, the position of the input that says that its number is missing
    even_share: Tensor  # for a bin, 1 over the number of bins in its column; 0 for any other input
    gain: Tensor  # what the input is multiplied by at the end

    def __init__(self, encoding: Encoding, inputs: int) -> None:
        super().__init__()
        self.columns = len(encoding.table.columns) if encoding.table else inputs
        self.hashed_width = features.hashed_width(encoding.table.columns) if encoding.table else 0
        self.plain_width = inputs - self.hashed_width
        self.bins: dict[int, list[int]] = {}  # for each column that has bins, by its number: their positions
        even_share = torch.zeros(self.plain_width)
        missing_flag = torch.zeros(self.plain_width, dtype=torch.long)
        row = ReferenceRow.of(encoding)
        for number, column in enumerate([] if row is None else row.columns):
            if column.description.get("edges"):
                _, flag, *bins = column.positions[column.positions < self.plain_width].tolist()
                even_share[bins] = 1 / len(bins)
                missing_flag[bins] = flag
                self.bins[number] = bins
        is_bin = even_share > 0
        self.scale = min(1.0, math.sqrt(_COLUMNS_AT_FULL_SCALE / self.columns))
        gain = self.scale * torch.where(is_bin, _STEP_SCALE * even_share.sqrt(), 1.0)
        self.register_buffer("is_bin", is_bin, persistent=False)
        self.register_buffer("missing_flag", missing_flag, persistent=False)
        self.register_buffer("even_share", even_share, persistent=False)
        self.register_buffer("gain", gain, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """The mapped inputs [rows, inputs], for inputs [rows, ...], which are flattened."""
        inputs = inputs.flatten(1)
        if not self.hashed_width:
            return self._plain(inputs)
        plain = self._plain(inputs[:, : self.plain_width])
        return torch.cat([plain, self.scale * inputs[:, self.plain_width :]], dim=1)

    def _plain(self, inputs: Tensor) -> Tensor:
        present = 1 - inputs.index_select(1, self.missing_flag)
        # Each column's centred bins add up to 0, so one running sum starts afresh in every column.
        steps = (inputs * self.is_bin - present * self.even_share).cumsum(1)
        return self.gain * torch.where(self.is_bin, steps, inputs)

    def of_column(self, inputs: Column) -> "ConditionedColumn":
        """What `forward` gives for each of a table's rows, as a column that stays compact."""
        assert isinstance(inputs, OneHotColumn)
        most = max(map(len, self.bins.values()), default=0)
        places = torch.zeros(len(self.bins), most, dtype=torch.long)
        is_real = torch.zeros(len(self.bins), most, dtype=torch.bool)
        for column, bins in enumerate(self.bins.values()):
            places[column, : len(bins)] = torch.tensor(bins)
            is_real[column, : len(bins)] = True
        # No column's steps depend on another column, so row k can try the k-th bin of them all. A column that
        # has fewer bins is missing there.
        flags = self.missing_flag.cpu()[places[:, :1]]
        tried = torch.zeros(most, self.plain_width).scatter_(1, places.where(is_real, flags).T, 1.0)
        results = self._plain(tried.to(self.gain.device)).cpu()[:, places] * is_real
        steps = torch.zeros(inputs.width, most)
        steps[places[is_real]] = results.transpose(0, 1)[is_real]
        steps[places[is_real], is_real.nonzero()[:, 1]] -= self.scale  # the bin's own 1 is there already
        binned = torch.tensor(list(self.bins), dtype=torch.long)
        return ConditionedColumn(inputs, self.scale, binned, places.flatten(), steps)


@dataclass(frozen=True)
class ConditionedColumn:
    """Looks up each bin's steps as a batch is taken, which is several times as fast as working them out."""

    inputs: OneHotColumn
    scale: float  # of all the inputs
    binned: Tensor  # int64 [columns with bins]: their numbers among the one-hot blocks
    places: Tensor  # int64 [columns with bins x most bins]: the positions of their bins, padded with 0
    steps: Tensor  # [one-hot slots, most bins]: what a bin adds to its column's bins; 0 for other slots

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Tensor) -> Tensor:
        """float32 [len(rows), model inputs]."""
        compact = self.inputs.compact(rows)
        inputs = self.inputs.with_words(compact.expanded(), rows).mul_(self.scale)
        bins = compact.slots.to(self.steps.device)[:, self.binned]
        steps = self.steps.index_select(0, bins.flatten()).view(len(rows), len(self.places))
        return inputs.to(steps.device).scatter_add_(1, self.places.expand(len(rows), -1), steps)

    def times(self, weights: Tensor, bias: Tensor) -> SummedWeights:
        """The column of these rows times `weights` [model inputs, outputs], plus `bias` [outputs]."""
        places = self.places.to(weights.device).view(len(self.binned), self.steps.shape[1])
        of_steps = self.steps.to(weights)[places] @ weights[places]
        folded = (self.scale * weights).index_add(0, places.flatten(), of_steps.flatten(0, 1))
        return SummedWeights(self.inputs, folded.contiguous(), bias)

    def to(self, device: torch.device) -> "ConditionedColumn":
        """The same column, which makes its batches on `device`."""
        return replace(
            self,
            inputs=self.inputs.to(device),
            binned=self.binned.to(device),
            places=self.places.to(device),
            steps=self.steps.to(device),
        )
