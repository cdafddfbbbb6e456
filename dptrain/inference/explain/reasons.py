"""The columns that moved a row's score most.

A column's effect is the row's score, less the score that it would have with that one column at its reference
value. This asks nothing of the model but to be run, and no row has a part in another's reasons.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dptrain.data.records.reference_row import ReferenceRow
from dptrain.inference.explain.scores import NUMBERS_AT_ONCE, Scores
from dptrain.objectives.shared.thresholds import Decision

_SPARE = 9  # in a wide table, how many more columns than were asked for are tried in each direction


class Explanation(NamedTuple):
    """One row's reasons. A column without an effect is left out, so a row may have fewer than were asked."""

    score: str  # the name of the score that is explained
    effects: list[tuple[int, float]]  # (column, effect) pairs, from the largest effect down


@dataclass(frozen=True)
class Reasons:
    """Finds `count` reasons a row, for the `score` at that position; or with None, for the usual score."""

    scores: Scores
    reference: ReferenceRow
    decision: Decision | None
    count: int
    score: int | None = None

    def __call__(self, inputs: Tensor) -> list[Explanation]:
        """The explanation of each row of `inputs` [rows, model inputs]."""
        inputs = inputs.cpu()
        chosen = self._explained(inputs)
        tried = self._candidates(inputs, chosen)
        at_once = max(1, NUMBERS_AT_ONCE // ((tried.shape[1] + 1) * inputs.shape[1]))
        parts = zip(inputs.split(at_once), tried.split(at_once), chosen.split(at_once), strict=True)
        effects = torch.cat([self._effects(*part) for part in parts]).nan_to_num(0, 0, 0)
        order = effects.abs().argsort(dim=1, descending=True, stable=True)[:, : self.count]
        top_columns = tried.gather(1, order).tolist()
        top_effects = effects.gather(1, order).tolist()
        explanations = []
        for score, columns, sizes in zip(chosen.tolist(), top_columns, top_effects, strict=True):
            pairs = [(column, size) for column, size in zip(columns, sizes, strict=True) if size != 0]
            explanations.append(Explanation(self.scores.names[score], pairs))
        return explanations

    def _explained(self, inputs: Tensor) -> Tensor:
        """int64 [rows]: the position of the score that is explained for each row."""
        decision = self.decision
        if self.score is not None:
            return torch.full((len(inputs),), self.score)
        if decision is None:
            return torch.full((len(inputs),), len(self.scores.names) - 1)
        if decision.is_binary:
            return torch.full((len(inputs),), decision.positive)
        return torch.tensor([decision.leading(row) for row in self.scores(inputs).tolist()])

    def _candidates(self, inputs: Tensor, chosen: Tensor) -> Tensor:
        """int64 [rows, candidates]: the columns to try for each row.

        To try all of a wide table's would cost the square of its width. So the gradient estimates every
        effect, and the largest in each direction are tried. That misses none where the score rises with one
        linear output, as with two classes, a label or a quantity.
        """
        width = len(self.reference.columns)
        each_way = self.count + _SPARE
        slopes = self.scores.slopes(inputs, chosen) if width > 2 * each_way else None
        if slopes is None:
            return torch.arange(width).expand(len(inputs), width)
        moves = slopes * (inputs - self.reference.inputs)
        estimates = moves.new_zeros(len(inputs), width).index_add_(1, self.reference.owners, moves)
        order = estimates.argsort(dim=1, stable=True)
        return torch.cat([order[:, :each_way], order[:, -each_way:]], 1).sort(1).values

    def _effects(self, inputs: Tensor, tried: Tensor, chosen: Tensor) -> Tensor:
        """float64 [rows, candidates]: the effect of each column that is tried."""
        reference = self.reference.inputs
        # Each row's first variant is the row itself.
        variants = inputs[:, None].repeat(1, tried.shape[1] + 1, 1)
        variant_of = tried.new_zeros(len(inputs), len(self.reference.columns))
        variant_of.scatter_(1, tried, torch.arange(1, tried.shape[1] + 1).expand_as(tried))
        # [rows, model inputs]: the variant in which each input is replaced
        places = variant_of[:, self.reference.owners]
        variants.scatter_(1, places[:, None], reference.expand_as(inputs)[:, None])
        variants[:, 0] = inputs
        scores = self.scores(variants.flatten(0, 1)).unflatten(0, variants.shape[:2])
        scores = scores[torch.arange(len(inputs)), :, chosen]
        # Rounding differs within a batch, and must not make a reason of a column that is at its reference.
        differs = scores.new_zeros(scores.shape).scatter_add_(1, places, (inputs != reference).double()) > 0
        return (scores[:, :1] - scores).where(differs, 0)[:, 1:]
