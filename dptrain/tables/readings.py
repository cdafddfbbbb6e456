"""A column's distinct values, as the reading rules find them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dptrain.tables.rules.reading_rule import CellType, Column, Rule


@dataclass(frozen=True)
class ColumnReading:
    """What the rules of one kind make of a column. Each array has an entry for each distinct value.

    Attributes:
        values: float64 [2 spellings, distinct values], with NaN where a value is missing or unreadable.
        units: Of measurement, or "". None if no value has one.
        unreadable: Whether the value is not missing, and no rule recognised it.
        types: The CellType that the value has by these rules.
        recognised: Each rule that recognised some values, with their places.
    """

    values: np.ndarray
    units: np.ndarray | None
    unreadable: np.ndarray
    types: np.ndarray
    recognised: list[tuple[Rule, np.ndarray]]

    def by_rule(self) -> Iterator[tuple[Rule, np.ndarray]]:
        """Each rule that recognised some values, with a mask of them."""
        for rule, places in self.recognised:
            mask = np.zeros(len(self.unreadable), bool)
            mask[places] = True
            yield rule, mask


def apply_rules(rules: Sequence[Rule], column: Column) -> ColumnReading:
    """Try the rules in turn on a column that has no values yet, and whose cells are `unread` or missing."""
    count = len(column.cells.values)
    present = np.zeros(count, bool)
    present[column.unread] = True
    unreadable = present.copy()
    types = np.where(present, CellType.WORD, CellType.MISSING).astype(np.int8)
    units = None
    recognised = []
    for rule in rules:
        found = rule.recognise(column)
        if not present[found.places].any():
            continue
        column.values[:, found.places] = found.values
        if np.any(found.units != ""):
            if units is None:
                units = np.full(count, "", object)
            units[found.places] = found.units
        places = found.places[present[found.places]]
        if rule.votes_as is not None:
            types[places] = rule.votes_as
        unreadable[places] = False
        recognised.append((rule, places))
        column.values[:, ~present] = np.nan
        column = column._replace(unread=np.flatnonzero(unreadable))
    if units is not None:
        units[np.isnan(column.values).all(axis=0)] = ""
    return ColumnReading(column.values, units, unreadable, types, recognised)
