"""Quantities in a column that is read as categories, which loses their order."""

from collections.abc import Iterator

import numpy as np

from dptrain.findings import Finding
from dptrain.findings.about_readings import NumbersAmongFewWords, PairsOfNumbers
from dptrain.tables.rules.reading_rule import CellType
from dptrain.tables.suspicions.suspect import Suspect

_FEWEST_QUANTITIES = 30  # distinct ones; fewer can be learned as categories
_MOST_WORDS = 5  # distinct ones; more suggest a list of codes, some of which have letters
_LEAST_SHARE_OF_NUMBERS = 0.05


def among_few_words(suspect: Suspect) -> Iterator[Finding]:
    """Such as a lab value that most rows give as "negative", or as below the limit of detection."""
    types = suspect.values.cell_types(suspect.column)
    counts = suspect.cells.counts
    numbers = types == CellType.NUMBER
    words = types == CellType.WORD
    others = words | (types == CellType.LIMIT) | (types == CellType.RANGE)
    are_many = np.count_nonzero(numbers) >= _FEWEST_QUANTITIES
    if not are_many or np.count_nonzero(words) > _MOST_WORDS or (types == CellType.CODE).any():
        return
    if others.any() and counts[numbers].sum() >= _LEAST_SHARE_OF_NUMBERS * counts.sum():
        unreadable = others & (types != CellType.LIMIT)
        texts = tuple(sorted(suspect.cells.texts(np.flatnonzero(unreadable)).to_pylist())[:_MOST_WORDS])
        yield NumbersAmongFewWords(suspect.flagged(others), suspect.setting, texts)


def in_pairs(suspect: Suspect) -> Iterator[Finding]:
    """Such as blood pressures written as 120/80."""
    cells = suspect.cells
    if cells.distinct < 2 * _FEWEST_QUANTITIES:
        return
    pairs = cells.matching(r"^[1-9]\d\d? ?/ ?[1-9]\d\d?( ?mmhg)?$")
    if 2 * np.count_nonzero(pairs) > len(pairs):
        yield PairsOfNumbers(suspect.flagged(pairs))
