"""Yes and no in a column of numbers, where they stand for 1 and 0 only if it has no other numbers."""

from collections.abc import Iterator

import numpy as np

from dptrain.findings import Finding
from dptrain.findings.about_cells import ManyUnreadableCells, UnreadableCells
from dptrain.formats.grid import NUMBER
from dptrain.tables.rules.for_numbers import YES_OR_NO
from dptrain.tables.suspicions.suspect import Suspect


def yes_and_no(suspect: Suspect) -> Iterator[Finding]:
    """Such as "yes" among the numbers of cigarettes a day, which would be read as one cigarette."""
    doubts = suspect.values.doubts
    for rule, answers in suspect.values.reading(suspect.column, NUMBER).by_rule():
        if rule is not YES_OR_NO:
            continue
        other_numbers = ~np.isin(suspect.parsed, (0, 1)) & ~np.isnan(suspect.parsed)
        if doubts.matter(suspect.rows(answers)) and doubts.matter(suspect.rows(other_numbers)):
            yield ManyUnreadableCells(UnreadableCells(suspect.flagged(answers), NUMBER, unit=None))
