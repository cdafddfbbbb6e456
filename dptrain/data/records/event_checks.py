"""The owner's check of a column of events: whether each value's meaning is beyond doubt."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dptrain.data.events import DEATH, NO, YES, EventCoding, Says, plain_word, words_say_no_event
from dptrain.findings import Finding, about_follow_up
from dptrain.formats.grid import Grid
from dptrain.tables import id_names
from dptrain.tables.column_places import setting_name
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.material_loss import is_material
from dptrain.user_text import fold

# In a column with such a word in its name, a yes often means that there was no event.
_NAMES_FOR_NO_EVENT = re.compile(r"cnsr\w*|cens\w*|alive|living|surviv(ed|or|es?)|free|lost")
_FEWEST_EVENTS = 3
_FEWEST_TO_COMPARE = 10
_MOST_VALUES_OF_A_COPY = 20
_ALIKE = 0.8  # difflib's ratio, from which one spelling is taken for a slip of another


@dataclass(frozen=True)
class EventColumn:
    """One file's column of events, with the settings that it is read by."""

    grid: Grid
    column: int
    coding: EventCoding
    owners: np.ndarray | None

    @cached_property
    def says(self) -> np.ndarray:
        """The Says of each row."""
        return np.array([self.coding.says(text) for text in self._texts], np.int64)[self._codes]

    def findings(self, times: np.ndarray, competes: bool, trains: bool) -> Iterator[Finding]:
        """What is in doubt. `competes` says whether the model has an output for competing events.

        `trains` is true of the training file. Any other may be small, and so lack some value.
        """
        if self.coding.event is None:
            yield from self._about_plain_values(times, trains)
        else:
            yield from self._about_spellings()
        events = self.says == Says.EVENT
        if trains and events.sum() < _FEWEST_EVENTS:
            yield about_follow_up.NoEvent(self._source, int(events.sum()), self._values(~events))
        if self.coding.event is not None:
            yield from self._about_other_values(competes, trains)

    def about_copies(self, inputs: list[int]) -> Iterator[Finding]:
        """A remark on each of these columns that tells every row's event, as a flag for censoring does."""
        events = self.says == Says.EVENT
        if min(events.sum(), (~events).sum()) < _FEWEST_TO_COMPARE:
            return
        for column in inputs:
            cells = self.grid.columns[column]
            if cells.distinct > _MOST_VALUES_OF_A_COPY:
                continue
            with_event = np.bincount(cells.codes, events, minlength=cells.distinct)
            if not np.minimum(with_event, cells.counts - with_event).any():
                yield about_follow_up.InputTellsEvent(
                    self.grid.title(column), setting_name(self.grid, column)
                )

    def _about_plain_values(self, times: np.ndarray, trains: bool) -> Iterator[Finding]:
        unclear = self.says == Says.UNCLEAR
        if is_material(unclear, self.owners):
            every_value = self._values(np.ones(len(unclear), bool))
            yield about_follow_up.UnnamedEvent(flagged_cells(self.grid, self.column, unclear), every_value)
        yes = self._rows_with(YES)
        no = self._rows_with(NO)
        if not (trains and yes.any() and no.any()):
            return
        by_name = any(map(_NAMES_FOR_NO_EVENT.fullmatch, id_names.words(self.grid.name(self.column))))
        at_the_end = times == np.fmax.reduce(times)
        if by_name or (at_the_end.sum() >= _FEWEST_TO_COMPARE and yes[at_the_end].mean() > 0.9):
            yield about_follow_up.MayMarkCensoring(
                self._source, self._values(no)[0], self._values(yes)[0], by_name
            )

    def _about_spellings(self) -> Iterator[Finding]:
        named = self.coding.event or []
        if self.coding.censored is None:
            yield from (about_follow_up.EventIsNoEvent(name) for name in named if words_say_no_event(name))
        unlisted = [text for text in self._texts if self.coding.listed(text) is None]
        alike = {plain_word(text) for text in unlisted if any(_are_alike(text, name) for name in named)}
        rows = self._rows_with(alike) & (self.says != Says.EVENT)
        if self._matter(rows):
            present = self._values(rows | (self.says == Says.EVENT))
            yield about_follow_up.EventSpelledOtherwise(flagged_cells(self.grid, self.column, rows), present)

    def _about_other_values(self, competes: bool, trains: bool) -> Iterator[Finding]:
        plain, competing, codes, unclear = (
            self.says == says for says in (Says.NO_EVENT, Says.COMPETING, Says.CODE, Says.UNCLEAR)
        )
        has_plain_value = is_material(plain, self.owners)
        if has_plain_value or (competes and not trains):
            competing = competing | codes
        else:
            unclear = unclear | codes

        # The one value that could stand for no event does so, as 1 does in a coding by 1 and 2.
        doubtful = unclear & ~self._commonest(unclear)
        if has_plain_value or self.coding.censored is not None or (trains and competes and codes.any()):
            doubtful = unclear
        takes_the_rest = self.coding.competing is not None and self.coding.censored is None
        if self._matter(doubtful) and not takes_the_rest:
            yield about_follow_up.UnclearOutcomes(self._source, self._values(unclear))
        elif not competes and is_material(competing, self.owners):
            yield about_follow_up.UnnoticedCompetingEvents(self._source, self._values(competing))
        if not trains:
            return
        if competes and competing.any():
            yield about_follow_up.OutcomesRead(self._source, self._values(competing), compete=True)
        assumed = unclear if competes else unclear | competing
        if assumed.any():
            yield about_follow_up.OutcomesRead(self._source, self._values(assumed), compete=False)

    def _matter(self, rows: np.ndarray) -> bool:
        """Whether these rows are many beside all the rows, or beside the events."""
        compared = rows | (self.says == Says.EVENT)
        if rows.sum() >= _FEWEST_EVENTS and rows.sum() > compared.sum() / 10:
            return True
        return is_material(rows, self.owners)

    @cached_property
    def _texts(self) -> list[str]:
        return self.grid.columns[self.column].values.to_pylist()

    @property
    def _codes(self) -> np.ndarray:
        return self.grid.columns[self.column].codes

    @property
    def _source(self) -> str:
        return f"dataset.label: {self.grid.title(self.column)}"

    def _rows_with(self, words: set[str]) -> np.ndarray:
        return np.array([plain_word(text) in words for text in self._texts])[self._codes]

    def _commonest(self, rows: np.ndarray) -> np.ndarray:
        """bool [rows]: those that have the commonest value among these."""
        return self._rows_with({plain_word(value) for value in self._values(rows)[:1]})

    def _values(self, rows: np.ndarray) -> tuple[str, ...]:
        """One spelling of each value in these rows, the commonest first."""
        counts = np.bincount(self._codes[rows], minlength=len(self._texts))
        spellings: dict[str, str] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            spellings.setdefault(fold(self._texts[code]), self._texts[code])
        return tuple(spellings.values())


def _are_alike(text: str, named: str) -> bool:
    """Whether a cell seems to be another spelling of a value of objective.event."""
    word = plain_word(text)
    name = plain_word(named)
    if {word, name} <= YES or {word, name} <= NO or {word, name} <= DEATH:
        return True
    if words_say_no_event(text) or any(map(str.isdigit, word + name)):
        return False
    is_short_for_it = word.isalpha() and name.startswith(word) and word not in NO
    is_its_opposite = word.startswith(("no", "other"))
    return is_short_for_it or (
        difflib.SequenceMatcher(None, word, name).ratio() >= _ALIKE and not is_its_opposite
    )
