"""A column's distinct values, as the reading rules find them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dptrain.formats.shelf import Shelved
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column, Rule


class ColumnReading:
    """What the rules of one kind make of a column. Each array has an entry for each distinct value.

    Args:
        rules: They are tried in this order.
        blocks: The column's `distinct` values in their order. None has a value yet.

    Attributes:
        units: Of measurement, or "". None if no value has one.
        recognised: Each rule that recognised some values without being sure of them, with their places.
    """

    def __init__(self, rules: Sequence[Rule], blocks: Iterable[Column], distinct: int) -> None:
        values = np.empty((2, distinct))
        unreadable = np.empty(distinct, bool)
        types = np.empty(distinct, np.int8)
        self.units: np.ndarray | None = None
        places_by_rule: dict[Rule, list[np.ndarray]] = {}
        start = 0
        for block in blocks:
            found = _apply_rules(rules, block)
            part = slice(start, start + block.cells.distinct)
            values[:, part] = block.values
            unreadable[part] = found.unreadable
            types[part] = found.types
            if found.units is not None:
                if self.units is None:
                    self.units = np.full(distinct, "", object)
                self.units[part] = found.units
            for rule, places in found.unsure:
                places_by_rule.setdefault(rule, []).append(start + places)
            start = part.stop
        self.recognised = [
            (rule, np.concatenate(places_by_rule[rule])) for rule in rules if rule in places_by_rule
        ]
        self._values = Shelved(values)
        self._unreadable = Shelved(unreadable)
        self._types = Shelved(types)

    @property
    def values(self) -> np.ndarray:
        """float64 [2 spellings, distinct values], with NaN where a value is missing or unreadable."""
        return self._values.read()

    @property
    def unreadable(self) -> np.ndarray:
        """Whether the value is not missing, and no rule recognised it."""
        return self._unreadable.read()

    @property
    def types(self) -> np.ndarray:
        """The CellType that the value has by these rules."""
        return self._types.read()

    def by_rule(self) -> Iterator[tuple[Rule, np.ndarray]]:
        """Each rule in `recognised`, with a mask of its values."""
        for rule, places in self.recognised:
            mask = np.zeros(len(self._unreadable), bool)
            mask[places] = True
            yield rule, mask


class _Found(NamedTuple):
    """What a ColumnReading has of one block, but for its values."""

    units: np.ndarray | None
    unreadable: np.ndarray
    types: np.ndarray
    unsure: list[tuple[Rule, np.ndarray]]


def _apply_rules(rules: Sequence[Rule], column: Column) -> _Found:
    """Try the rules in turn on a block whose cells are `unread` or missing, and fill in `column.values`."""
    count = column.cells.distinct
    present = np.zeros(count, bool)
    present[column.unread] = True
    missing = np.flatnonzero(~present)
    unreadable = present.copy()
    types = np.full(count, CellType.WORD.value, np.int8)
    types[missing] = CellType.MISSING.value
    units = None
    unsure = []
    for rule in rules:
        if not len(column.unread) and not rule.rereads:
            continue
        found = rule.recognise(column)
        places = found.places[present[found.places]]
        if not len(places):
            continue
        in_each_spelling = np.broadcast_to(found.values, (2, len(found.places)))
        for spelling, values in zip(column.values, in_each_spelling, strict=True):
            spelling[found.places] = values
            spelling[missing] = np.nan
        if np.any(found.units != ""):
            if units is None:
                units = np.full(count, "", object)
            units[found.places] = found.units
        if rule.votes_as is not None:
            types[places] = rule.votes_as.value
        unreadable[places] = False
        if rule.certainty is not Certainty.SURE:
            unsure.append((rule, places))
        column = column._replace(unread=np.flatnonzero(unreadable))
    if units is not None:
        units[np.isnan(column.values).all(axis=0)] = ""
    return _Found(units, unreadable, types, unsure)
