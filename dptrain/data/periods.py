"""From a person's rows, however they are laid out, to one follow-up with the inputs known at its start.

A risk is predicted at entry. A later row's inputs were not known then, and its mere presence foretells that
the person lived to have it. So only the first row is kept, with the outcome that all of them show.

Privacy: that row and its target depend on the rows of its own person, who is the unit, and on no others.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dptrain.data.events import CENSORED, EventCoding

# The values of objective.rows, which says what the rows of one person are.
SEPARATE = "separate"  # each is a follow-up of its own, as of two eyes
PERIODS = "periods"  # each goes up to its time, from its start or else from the time of the row before
LENGTHS = "lengths"  # each is a period, and its time is that period's length
VISITS = "visits"  # each has the time and the event of one unbroken follow-up, as a whole or so far
# The values of objective.since, which says from when times count.
SINCE_ENTRY = "entry"
SINCE_ZERO = "zero"

_SLIGHT_GAP = 0.02  # as a part of the period before it


@dataclass(frozen=True)
class FollowUpSettings:
    """What a reader needs of the keys of objective=survival. None stands for a key that is not set."""

    coding: EventCoding = field(default_factory=EventCoding)
    rows: str | None = None
    since: str | None = None
    times: list[float] | None = None


class People(NamedTuple):
    """Rows that are sorted by person. Each array is [rows]."""

    number: np.ndarray  # of the person, from 0
    position: np.ndarray  # of the row among its person's, from 0

    @staticmethod
    def of(owners: np.ndarray) -> "People":
        """From a number for each row's person, where a person's rows are adjacent."""
        begins = np.diff(owners, prepend=owners[:1] - 1) != 0
        number = begins.cumsum() - 1
        return People(number, np.arange(len(owners)) - np.flatnonzero(begins)[number])

    @property
    def firsts(self) -> np.ndarray:
        """[people]: the place of each one's first row."""
        return np.flatnonzero(self.position == 0)

    def how_many(self, chosen: np.ndarray) -> np.ndarray:
        """[people]: how many of each one's rows are `chosen`."""
        return np.bincount(self.number, chosen).astype(np.int64)

    def before(self, values: np.ndarray) -> np.ndarray:
        """For each row, the value of its person's previous row, or 0."""
        return np.where(self.position > 0, np.roll(values, 1), 0.0)

    def running_sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of each person's values so far. Nobody else's values enter it, even by rounding."""
        sums = values.astype(np.float64)
        reach = 1
        while reach <= self.position.max(initial=0):
            sums = sums + np.where(self.position >= reach, np.roll(sums, reach), 0.0)
            reach *= 2
        return sums


class Periods(NamedTuple):
    """The usable rows of a file, by person and in the order of time. Each array is [rows]."""

    rows: np.ndarray  # their numbers in the file
    people: People
    events: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def of(cells: np.ndarray, rows: np.ndarray, owners: np.ndarray | None, layout: str) -> "Periods":
        """Those `rows` of a file whose `cells` are each row's event, its time and perhaps its start."""
        has_starts = cells.shape[1] > 2
        if owners is None or layout == SEPARATE:
            people = People.of(rows)
        else:
            keys = [owners]
            if has_starts:
                keys.append(cells[:, 2])
            if layout != LENGTHS:
                keys.append(cells[:, 1])
            rows = rows[np.lexsort([key[rows] for key in reversed(keys)])]
            people = People.of(owners[rows])

        stops = cells[rows, 1]
        starts = cells[rows, 2] if has_starts else np.zeros(len(rows))
        if layout == LENGTHS:
            stops = starts + stops if has_starts else people.running_sums(stops)
        if layout in (LENGTHS, PERIODS) and not has_starts:
            starts = people.before(stops)
        return Periods(rows, people, cells[rows, 0], starts, stops)

    @property
    def gaps(self) -> np.ndarray:
        """The time from the end of the person's previous row. It is below 0 where the two overlap.

        Days 1 to 365 may be followed by days 366 to 730, so a slight one counts as none.
        """
        people = self.people
        gaps = np.where(people.position > 0, self.starts - people.before(self.stops), 0.0)
        is_slight = (gaps == 1) | (np.abs(gaps) <= _SLIGHT_GAP * people.before(self.stops - self.starts))
        return np.where(is_slight, 0.0, gaps)

    @property
    def after_an_event(self) -> np.ndarray:
        """Whether an earlier row of the same person has an event."""
        return self.people.before(self.people.running_sums(self.events != CENSORED)) > 0

    def followed(self, layout: str) -> np.ndarray:
        """The rows up to each person's first event, and before any gap, in which nobody saw what happened."""
        people = self.people
        if layout == VISITS:
            always_has_event = people.how_many(self.events == CENSORED) == 0  # each row has the final outcome
            return ~self.after_an_event | always_has_event[people.number]
        return ~self.after_an_event & (people.running_sums(self.gaps > 0) == 0)

    def joined(self, layout: str) -> tuple[np.ndarray, np.ndarray]:
        """Each follow-up's first row [follow-ups], and its outcome, time and entry [follow-ups, 3]."""
        firsts = self.people.firsts
        lasts = firsts + self.people.how_many(self.followed(layout)) - 1
        return self.rows[firsts], np.column_stack(
            [self.events[lasts], self.stops[lasts], self.starts[firsts]]
        )
