"""Finding the columns that say whose row it is, where some people have several rows.

The less that a column's name says (see id_names.py), the more its values must show.
scripts/people_question.py measures these rules on public tables.
"""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats.grid import Cells, Grid
from dptrain.tables.dates import read_dates
from dptrain.tables.id_names import Meaning, has_first_name, is_sex, is_time, is_trait, meaning, words

_FEW_PEOPLE = 5  # below which values are taken for answers, such as yes or no
_MANY_PEOPLE = 20  # below which values may as well be the levels of an experiment
_SAMPLE = 3000  # rows or distinct values, so that the cost hardly grows with the table
_MOST_WITNESSES = 40
_BLANKS = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-", "."}


class Form(Enum):
    """What the values of a column look like."""

    NO_ID = auto()  # fractions, amounts, dates, sentences, or codes such as Ward 3
    NUMBERS = auto()  # whole and not negative
    WORDS = auto()
    CODES = auto()  # numbers after one prefix, such as AB-017
    PERSONAL = auto()  # e-mail addresses, UUIDs, hashes, people's names, or codes such as user17


def people_columns(grid: Grid, columns: list[int], missing: Callable[[int], np.ndarray]) -> list[int]:
    """Those of `columns` that seem to hold the ids of people who repeat, with the likeliest first.

    `missing(column)` says for each of the column's distinct values whether it marks a missing one. Only the
    columns with the most telling kind of name are given, since the others then describe those people.
    """
    meanings = {column: meaning(grid.names[column] if grid.names else "") for column in columns}
    witnesses = _witnesses(grid)
    # An id of a person that differs in every row outweighs any column that is not named for people.
    has_unique_ids = any(
        named == Meaning.PERSON_ID and grid.columns[column].distinct == len(grid)
        for column, named in meanings.items()
    )
    weakest = Meaning.SUBJECT if has_unique_ids else Meaning.UNKNOWN
    for named in sorted({named for named in meanings.values() if named >= weakest}, reverse=True):
        people_counts = {}
        for column in columns:
            if meanings[column] != named:
                continue
            form = _form(grid.columns[column])
            if form == Form.NO_ID and named != Meaning.PERSON_ID:
                continue
            groups = Groups(grid, column, ~missing(column), form, witnesses)
            if _are_people(groups, named):
                people_counts[column] = groups.count
        if people_counts:
            return sorted(people_counts, key=lambda column: -people_counts[column])
    return []


def seems_to_name_people(name: str, ids: Sequence[object]) -> bool:
    """Whether one array, key or attribute, called `name`, seems to hold the ids of people who repeat."""
    if words(name) in (["groups"], ["group", "id"], ["group", "ids"]):  # as scikit-learn calls them
        name = "person"
    named = max(meaning(name), meaning(name.removesuffix("s")))
    if meaning(name) == Meaning.OTHER and named < Meaning.SUBJECT:
        return False
    if getattr(ids, "ndim", 1) != 1 or len(ids) == 0:
        return False
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    cells = Cells.of(pa.chunked_array([texts], pa.large_string()))
    form = _form(cells)
    if form == Form.NO_ID and named != Meaning.PERSON_ID:
        return False
    if named < Meaning.SUBJECT and form != Form.PERSONAL:  # Sorted class labels look just like ids.
        return False
    grid = Grid(Path(), None, [cells], np.arange(len(texts)))
    groups = Groups(grid, column=0, present=~cells.among(_BLANKS), form=form, witnesses={})
    return _are_people(groups, named)


def _are_people(groups: "Groups", named: Meaning) -> bool:
    """Whether the groups are people, some of them with several rows, given what the column's name says."""
    if groups.count < 2 or groups.sizes.max() < 2:
        return False
    if named == Meaning.PERSON_ID:
        return True
    if groups.count < _FEW_PEOPLE:
        return named >= Meaning.SUBJECT and groups.count > 2 and groups.are_followed_up()
    if groups.form == Form.PERSONAL:
        return True
    if groups.differ(is_sex) and groups.never_repeated and not groups.are_followed_up():
        return False  # Different people share a number, as where pupils are numbered within each school.
    if named == Meaning.PERSON:
        return True
    if named == Meaning.SUBJECT:
        return _are_subjects(groups)
    if groups.look_like_measurements() and not groups.in_runs():
        return False
    if groups.differ(is_sex):
        return False
    if groups.are_followed_up():
        return True
    return groups.count >= _MANY_PEOPLE and not groups.differ(is_trait) and _signs(groups, named) >= 3


def _are_subjects(groups: "Groups") -> bool:
    """Whether a column with a name such as `subject` or `child` holds ids, and not topics or counts."""
    if groups.are_followed_up() or groups.form == Form.CODES:
        return True
    regular = bool(groups.never_repeated) or groups.even()
    if groups.form == Form.WORDS:
        # In a table of people, the same word twice may be a shared first name, but more is a person.
        of_people = any(is_sex(groups.grid.name(other)) for other in groups.witnesses)
        telling = groups.sizes.mean() >= 1.5 or " " in groups.cells.texts(np.array([0]))[0].as_py()
        return (regular or (of_people and telling)) and not groups.differ(is_sex)
    if regular:
        return True
    if groups.look_like_measurements():
        return False
    return groups.count >= 2 * _FEW_PEOPLE or groups.sizes.mean() <= 50 or groups.in_runs()


def _signs(groups: "Groups", named: Meaning) -> int:
    """How many things speak for a column of ids, of which none would be enough alone."""
    issued = groups.form == Form.CODES or groups.serial()
    if not issued and named != Meaning.SOME_ID and not groups.never_repeated:
        return 0
    signs = [
        issued,
        named == Meaning.SOME_ID,
        groups.count >= max(50, groups.sizes.sum() / 10),
        groups.in_runs(),
        groups.even(),
        bool(groups.never_repeated),
        len(groups.constant) >= 1,
        len(groups.constant) >= 2,
    ]
    return sum(signs)


class Groups:
    """The groups of rows that share a value of one column, and how other columns behave within them.

    `present` says for each distinct value whether it forms a group, which a missing one does not.
    `witnesses` has the other columns to compare rows on, as `_witnesses` gives them.
    """

    def __init__(
        self, grid: Grid, column: int, present: np.ndarray, form: Form, witnesses: dict[int, float]
    ) -> None:
        self.grid = grid
        self.cells = grid.columns[column]
        self.present = present
        self.form = form
        self.witnesses = {other: chance for other, chance in witnesses.items() if other != column}
        self.sizes = self.cells.counts[present]
        self.count = len(self.sizes)

    def are_followed_up(self) -> bool:
        """Whether each group has one row for each time, or keeps a trait such as its sex, as people do."""
        if any(map(is_time, self.never_repeated)):
            return True
        return self.count >= 2 * _FEW_PEOPLE and any(map(is_trait, self.constant))

    def differ(self, is_wanted: Callable[[str], bool]) -> bool:
        """Whether rows of one group often differ in a column with a wanted name, as a family does in sex."""
        for other, chance in self.witnesses.items():
            if is_wanted(self.grid.name(other)) and self._changes(other).mean() > 0.3 * (1 - chance):
                return True
        return False

    def in_runs(self) -> bool:
        """Whether the rows of each group follow one another in the file."""
        codes = self.cells.codes[self.present[self.cells.codes]]
        followers = np.count_nonzero(codes[1:] == codes[:-1])
        return bool(followers > 0.9 * (len(codes) - self.count))

    def even(self) -> bool:
        """Whether the groups are more alike in size than random draws would make them."""
        return bool(self.sizes.min() > 1 and self.sizes.var() < self.sizes.mean() / 4)

    def look_like_measurements(self) -> bool:
        """Whether these are numbers that repeat far more in one part of their range, as measurements do."""
        if self.form != Form.NUMBERS:
            return False
        _, sizes = self._numbers
        quarters = [np.log(part).mean() for part in np.array_split(sizes, 4)]
        return bool(max(quarters) - min(quarters) > 0.8)

    def serial(self) -> bool:
        """Whether these are numbers that are counted up from a round one, or else long and of one length."""
        if self.form != Form.NUMBERS:
            return False
        numbers, _ = self._numbers
        if self.count > 0.8 * (numbers[-1] - numbers[0]):
            return bool(numbers[0] % 100 <= 1 or self.count > 200)
        rounded = np.mean(numbers % 10 == 0) > 0.3
        dates = 19_000_000 < numbers[0] <= numbers[-1] < 21_000_000
        long = numbers[0] >= 100_000 and numbers[-1] < 10 * numbers[len(numbers) // 5]
        if rounded or dates or not long:
            return False
        digit_counts = np.log10(numbers).astype(int)
        return bool(digit_counts.min() == digit_counts.max())

    @cached_property
    def constant(self) -> list[str]:
        """The names of the columns that stay the same within a group, which chance would not explain.

        A column with about as many values as there are groups may only spell this one differently, and does
        not count. Nor does any if the rows of a group are all copies.
        """
        names = []
        copies = True
        for other, chance in self.witnesses.items():
            changes = self._changes(other)
            coarser = self.grid.columns[other].distinct < 0.9 * self.count
            if changes.mean() > 0.03 * (1 - chance):
                copies = False
            elif coarser and chance ** len(changes) < 1e-4:
                names.append(self.grid.name(other))
        return [] if copies else names

    @cached_property
    def never_repeated(self) -> list[str]:
        """The names of the columns whose values come once in a group, which chance would not explain."""
        codes = self.cells.codes[self._rows].astype(np.int64)
        _, sizes = np.unique(codes, return_counts=True)
        pairs_in_groups = (sizes * (sizes - 1) / 2).sum()
        names = []
        for other, chance in self.witnesses.items():
            expected_repeats = min(chance * pairs_in_groups, len(codes) / 3)
            if expected_repeats < 7:  # too few for their absence to mean anything
                continue
            group_and_value = np.sort(codes << 32 | self.grid.columns[other].codes[self._rows])
            repeats = np.count_nonzero(np.diff(group_and_value) == 0)
            if repeats < 0.05 * expected_repeats:
                names.append(self.grid.name(other))
        return names

    @cached_property
    def _rows(self) -> np.ndarray:
        """A sample of the rows whose value repeats, with the rows of each group next to each other."""
        repeated = np.flatnonzero(self.present & (self.cells.counts > 1))
        step = min(self.cells.counts[repeated].sum() // _SAMPLE, len(repeated) // 50)
        chosen = np.zeros(len(self.present), bool)
        chosen[repeated[:: max(1, step)]] = True
        rows = np.flatnonzero(chosen[self.cells.codes])
        if len(rows) > 2 * _SAMPLE:
            rows = np.random.default_rng(0).choice(rows, 2 * _SAMPLE, replace=False)
        return rows[np.argsort(self.cells.codes[rows], kind="stable")]

    def _changes(self, other: int) -> np.ndarray:
        """For each pair of sampled neighbours in a group, whether they differ in the column `other`."""
        return np.diff(self.grid.columns[other].codes[self._rows])[self._together] != 0

    @cached_property
    def _together(self) -> np.ndarray:
        """For each pair of neighbours among `_rows`, whether they are in one group."""
        return np.diff(self.cells.codes[self._rows]) == 0

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the values as numbers in rising order, and the size of each one's group."""
        chosen = np.flatnonzero(self.present)[:: max(1, self.count // _SAMPLE)]
        texts = self.cells.texts(chosen)
        whole = pc.match_substring_regex(texts, r"^[0-9]{1,30}(\.0)?$")
        numbers = pc.if_else(whole, texts, "1").cast(pa.float64()).to_numpy()
        order = np.argsort(numbers)
        return numbers[order], self.cells.counts[chosen][order]


def _witnesses(grid: Grid) -> dict[int, float]:
    """The columns to compare the rows of a group on, each with the chance that any two rows agree in it."""
    columns = list(range(len(grid.columns)))
    # Traits and times tell the most, so they come first.
    columns.sort(key=lambda column: not (is_trait(grid.name(column)) or is_time(grid.name(column))))
    chances = {}
    for column in columns[:_MOST_WITNESSES]:
        counts = grid.columns[column].counts
        chances[column] = float((counts * (counts - 1)).sum() / max(1, len(grid) * (len(grid) - 1)))
    return {column: chance for column, chance in chances.items() if chance < 0.9}


def _form(cells: Cells) -> Form:
    """What a sample of the column's distinct values looks like."""
    sample = cells.texts(np.arange(0, cells.distinct, max(1, cells.distinct // 100)))
    texts = [text for text in sample.to_pylist() if text.lower() not in _BLANKS]

    def mostly(pattern: str) -> bool:
        return sum(re.fullmatch(pattern, text) is not None for text in texts) > 0.9 * len(texts)

    if mostly(r"\d+(\.0)?"):
        return Form.NUMBERS
    if mostly(r"\S+@\S+\.\w+|[\da-fA-F-]{16,}"):
        return Form.PERSONAL
    amounts = mostly(r"[-+<>$€£]?[\d.,]+([eE][-+]\d+)?( ?[a-z%]{1,3})?|[\d:]+")
    if amounts or not mostly(r"\S+( +\S+){0,4}"):
        return Form.NO_ID
    days = np.fmax(*read_dates(Cells(sample)))
    if np.isfinite(days).mean() > 0.5:
        return Form.NO_ID
    if mostly(r"[^!?]+ [^!?]+") and sum(map(has_first_name, texts)) > 0.15 * len(texts):
        return Form.PERSONAL
    prefix = re.split(r"\d", texts[0])[0]
    if not mostly(rf"{re.escape(prefix)}\d[\d_-]*"):
        return Form.WORDS
    if meaning(prefix) >= Meaning.SUBJECT:
        return Form.PERSONAL
    return Form.NO_ID if meaning(prefix) == Meaning.OTHER else Form.CODES
