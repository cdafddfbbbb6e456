"""Finding the columns that say whose row it is, where some people have several rows."""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from dptrain.data.tabular.dates import read_dates
from dptrain.data.tabular.grid import Cells, Grid
from dptrain.data.tabular.id_names import Meaning, has_first_name, is_time, is_trait, meaning, words

_SAMPLED_VALUES = 100
_SAMPLED_ROWS = 3000
_MOST_WITNESSES = 40
_FEWEST_PEOPLE = 5
_MANY_PEOPLE = 20


class Form(Enum):
    """What the values of a column look like."""

    NO_ID = auto()  # fractions, amounts, dates or sentences
    NUMBERS = auto()
    WORDS = auto()
    CODES = auto()  # such as P017
    PERSONAL = auto()  # e-mail addresses, UUIDs, hashes or people's names


def people_columns(grid: Grid, columns: list[int], missing: Callable[[int], np.ndarray]) -> list[int]:
    """Those of `columns` that seem to hold the ids of people who repeat, with the likeliest first.

    `missing(column)` says for each of the column's distinct values whether it marks a missing one.
    """
    meanings = [meaning(grid.name(column)) for column in range(len(grid.columns))]
    witnesses = _witnesses(grid)
    for level in (Meaning.PERSON_ID, Meaning.SUBJECT, Meaning.LABEL, Meaning.UNKNOWN):
        found = {}
        for column in columns:
            if meanings[column] != level:
                continue
            form = _form(grid.columns[column])
            if form == Form.NO_ID and level != Meaning.PERSON_ID:
                continue
            groups = Groups(grid, column, ~missing(column), witnesses)
            if _are_people(groups, level, form):
                found[column] = len(groups.sizes)
        if found:
            return sorted(found, key=lambda column: -found[column])
    return []


def seems_to_name_people(name: str, ids: Sequence[object]) -> bool:
    """Whether one array or attribute, called `name`, seems to hold the ids of people who repeat."""
    if words(name) in (["group"], ["groups"]):
        name = "subject"
    name = name.removesuffix("s")
    if meaning(name) == Meaning.OTHER or len(ids) == 0:
        return False
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    cells = Cells.of(pa.chunked_array([[str(each) for each in items]], pa.large_string()))
    grid = Grid(Path(name), [name], [cells], np.arange(len(ids)))
    return bool(people_columns(grid, [0], lambda _: cells.among({"", "none", "nan"})))


class Groups:
    """The groups of rows that share a value of one column, and how other columns behave within them."""

    def __init__(self, grid: Grid, column: int, present: np.ndarray, witnesses: dict[int, float]) -> None:
        self.grid = grid
        self.cells = grid.columns[column]
        self.present = present
        self.sizes = self.cells.counts[present]
        self.witnesses = {other: chance for other, chance in witnesses.items() if other != column}

    @cached_property
    def rows(self) -> np.ndarray:
        """A sample of the rows whose value repeats, with the rows of each group next to each other."""
        repeated = np.flatnonzero(self.present & (self.cells.counts > 1))
        step = max(1, min(self.sizes[self.sizes > 1].sum() // _SAMPLED_ROWS, len(repeated) // 50))
        chosen = np.zeros(len(self.present), bool)
        chosen[repeated[::step]] = True
        rows = np.flatnonzero(chosen[self.cells.codes])
        rows = rows[:: max(1, len(rows) // _SAMPLED_ROWS // 2)]
        return rows[np.argsort(self.cells.codes[rows], kind="stable")]

    @cached_property
    def constant(self) -> list[str]:
        """The names of the columns that stay the same within a group, which chance would not explain."""
        together = np.diff(self.cells.codes[self.rows]) == 0
        names = []
        for other, chance in self.witnesses.items():
            changes = np.diff(self.grid.columns[other].codes[self.rows])[together] != 0
            if chance ** len(changes) < 1e-5 and changes.mean() < 0.03 * (1 - chance):
                names.append(self.grid.name(other))
        return names

    @cached_property
    def once_each(self) -> list[str]:
        """The names of the columns whose values come once in a group, which chance would not explain."""
        codes = self.cells.codes[self.rows].astype(np.int64)
        sizes = np.unique(codes, return_counts=True)[1]
        names = []
        for other, chance in self.witnesses.items():
            expected = min(chance * (sizes * (sizes - 1) / 2).sum(), len(codes) / 3)
            if expected < 7:
                continue
            pairs = np.sort(codes * len(self.grid) + self.grid.columns[other].codes[self.rows])
            if np.count_nonzero(np.diff(pairs) == 0) < 0.05 * expected:
                names.append(self.grid.name(other))
        return names

    def in_runs(self) -> bool:
        """Whether the rows of each group follow one another in the file."""
        runs = 1 + np.count_nonzero(np.diff(self.cells.codes[self.present[self.cells.codes]]))
        return bool(runs - len(self.sizes) < 0.1 * (self.sizes.sum() - len(self.sizes)))

    def even(self) -> bool:
        """Whether the groups are more alike in size than random draws would make them."""
        return bool(self.sizes.min() > 1 and self.sizes.var() < self.sizes.mean() / 4)

    def serial(self) -> bool:
        """Whether the values are numbers that are counted up, or else long and of one length."""
        texts = self.cells.values.filter(self.present)
        return len(texts) > 0


def _are_people(groups: Groups, level: Meaning, form: Form) -> bool:
    """Whether the groups are people. The less the column's name says, the more its values must show."""
    count = len(groups.sizes)
    if count < 2 or groups.sizes.max() < 2:
        return False
    if level == Meaning.PERSON_ID:
        return True
    if count < _FEWEST_PEOPLE:
        return False
    if form == Form.PERSONAL or level == Meaning.SUBJECT:
        return True
    if count < _MANY_PEOPLE:
        return False
    return any(map(is_trait, groups.constant)) or any(map(is_time, groups.once_each))


def _witnesses(grid: Grid) -> dict[int, float]:
    """The columns to compare groups on, each with the chance that two rows agree in it."""
    columns = list(range(len(grid.columns)))
    columns.sort(key=lambda column: not (is_trait(grid.name(column)) or is_time(grid.name(column))))
    chances = {}
    for column in columns[:_MOST_WITNESSES]:
        counts = grid.columns[column].counts
        chances[column] = float((counts * (counts - 1)).sum() / max(1, len(grid) * (len(grid) - 1)))
    return {column: chance for column, chance in chances.items() if chance < 0.9}


def _form(cells: Cells) -> Form:
    """What a sample of the column's distinct values looks like."""
    sample = cells.values[:: max(1, len(cells.values) // _SAMPLED_VALUES)]
    texts = [text for text in sample.to_pylist() if text.lower() not in ("", "na", "nan", "null", "?")]

    def mostly(pattern: str) -> bool:
        return sum(re.fullmatch(pattern, text) is not None for text in texts) > 0.9 * len(texts)

    if mostly(r"\d+(\.0)?"):
        return Form.NUMBERS
    if mostly(r"\S+@\S+\.\w+|[\da-fA-F-]{16,}"):
        return Form.PERSONAL
    if mostly(r"[-+<>$€£]?[\d.,]+(e[-+]\d+)?( ?[a-z%]{1,3})?") or not mostly(r"\S+( \S+){0,4}"):
        return Form.NO_ID
    if np.isfinite(np.fmax(*read_dates(Cells(sample, np.arange(len(sample)))))).mean() > 0.5:
        return Form.NO_ID
    if sum(map(has_first_name, texts)) > 0.15 * len(texts):
        return Form.PERSONAL
    if mostly(r"\S*\d\S*"):
        return Form.CODES
    return Form.WORDS
