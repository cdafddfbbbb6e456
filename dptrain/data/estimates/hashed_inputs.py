"""Which columns of a table get hashed inputs: free text for its words, and whole numbers for their codes.

Text is found before the categories are selected, so that no note becomes a category's name. Codes are found
after the scales, which their test needs. Both take a part of the same budget. Whether that part is set aside
follows from the settings, the columns' names and types, and the public or noised size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dptrain.data.estimates import coded_numbers, free_text
from dptrain.data.estimates.coded_numbers import Candidate, LabelAnswers
from dptrain.data.estimates.column_descriptions import InputColumn, bin_count
from dptrain.data.estimates.row_blocks import TrainingValues
from dptrain.data.estimates.scales import ABOVE_ZERO
from dptrain.data.texts.ngrams import DEFAULT_FEATURES
from dptrain.formats.grid import NUMBER, Cells
from dptrain.privacy.statistics import PublicFacts
from dptrain.privacy.tally import Tally
from dptrain.tables.descriptions import Description
from dptrain.tables.features import CODE_SLOTS
from dptrain.tables.number_names import states_codes, suggests_quantity

# Each is a share of the statistics' budget, in squares.
_TEXT_SHARE = 0.05
_CODES_SHARE = 0.2
# With fewer units than this many deviations of its noise, a search could find nothing, and is not made.
_FEWEST_FOR_TEXT = 8
_FEWEST_FOR_CODES = 30
# The owner hears of missed codes with an effect this large, as coded_numbers.py measures it.
_PLAIN_EFFECT = 0.01
# All the texts of a row together have this times the norm of its other inputs, which is about the root of the
# number of columns.
_TEXT_WEIGHT = 1.5
_FEWEST_COLUMNS = 4  # that are counted for that norm, so that a text alone still outweighs the bias


@dataclass(frozen=True)
class Search:
    """The columns to decide on, by their places among the inputs."""

    for_text: list[int]
    for_codes: list[int]
    named_as_codes: list[int]  # these need no test
    size: int  # the public or noised number of units
    tally: Tally | None  # of the training rows, with the whole budget of the statistics

    @staticmethod
    def of(columns: list[InputColumn], size: int, tally: Tally | None) -> "Search":
        """Among the undeclared columns, as far as `tally` has little enough noise for so many units."""
        numbers = [at for at, column in enumerate(columns) if _may_be_codes(column)]
        named_as_codes = [at for at in numbers if states_codes(columns[at].name)]
        for_text = []
        for_codes = []
        if tally and size > _FEWEST_FOR_TEXT * tally.part(_TEXT_SHARE).deviation:
            for_text = [at for at, column in enumerate(columns) if column.text is None]
        if tally and size > _FEWEST_FOR_CODES * tally.part(_CODES_SHARE).deviation:
            for_codes = [at for at in numbers if at not in named_as_codes]
        return Search(for_text, for_codes, named_as_codes, size, tally)

    @property
    def share(self) -> float:
        """What `with_texts` and `codes` may spend together of the budget of the statistics."""
        share = 0.0
        if self.for_text:
            share += _TEXT_SHARE
        if self.for_codes:
            share += _CODES_SHARE
        return share

    def with_texts(
        self, columns: list[InputColumn], values: Sequence[np.ndarray], cells: list[Cells], rows: np.ndarray
    ) -> list[InputColumn]:
        """The columns, marked where they hold free text. Only the training `rows` vote."""
        if self.tally is None or not self.for_text:
            return columns
        candidates = {at: cells[at] for at in self.for_text}
        digests = {at: TrainingValues(values, at, rows) for at in self.for_text}
        texts = free_text.text_columns(candidates, digests, rows, self.size, self.tally.part(_TEXT_SHARE))
        return [replace(column, text=True) if at in texts else column for at, column in enumerate(columns)]

    def codes(
        self,
        described: list[Description],
        values: Sequence[np.ndarray],
        rows: np.ndarray,
        outcomes: LabelAnswers,
    ) -> list[int]:
        """The columns whose numbers also act as categories. `outcomes` are those of the training `rows`."""
        if self.tally is None:
            return self.named_as_codes
        tested = [at for at in self.for_codes if not _is_a_binned_count(described[at], self.size)]
        candidates = {at: Candidate(described[at], TrainingValues(values, at, rows)) for at in tested}
        found = coded_numbers.code_columns(candidates, outcomes, self.size, self.tally.part(_CODES_SHARE))
        return self.named_as_codes + found


def missed_codes(
    columns: list[InputColumn],
    described: list[Description],
    values: Sequence[np.ndarray],
    rows: np.ndarray,
    outcomes: LabelAnswers,
) -> list[int]:
    """For the owner's check: the columns that have no codes, though without noise they plainly would."""
    candidates = {
        at: Candidate(described[at], TrainingValues(values, at, rows))
        for at, column in enumerate(columns)
        if _may_be_codes(column)
        and "codes" not in described[at]
        and not _is_a_binned_count(described[at], len(rows))
    }
    exact = Tally.of(PublicFacts(), len(rows), users=None)
    return coded_numbers.code_columns(candidates, outcomes, len(rows), exact, _PLAIN_EFFECT)


def with_hashed_inputs(described: list[Description], texts: list[int], codes: list[int]) -> list[Description]:
    """The descriptions, with words for the columns at the places `texts`, and codes for those at `codes`."""
    columns = list(described)
    for at in codes:
        columns[at] = columns[at] | {"codes": CODE_SLOTS}
    for at in texts:
        norm = _TEXT_WEIGHT * math.sqrt(max(len(columns), _FEWEST_COLUMNS) / len(texts))
        columns[at] = columns[at] | {"words": DEFAULT_FEATURES, "norm": norm}
    return columns


def _may_be_codes(column: InputColumn) -> bool:
    return column.kind == NUMBER and column.bounds is None and not suggests_quantity(column.name)


def _is_a_binned_count(described: Description, size: int) -> bool:
    """Whether the numbers are often 0, and so small that the column's bins already tell them apart."""
    edges = described.get("edges", [])
    return ABOVE_ZERO in edges and described["scale"] < bin_count(size) / 2
