"""From the rows of a follow-up, however they are laid out, to the targets of outcomes.py.

Privacy: a row's target depends on the rows of its own person, who is the unit, and on no others. A unit's
gradient is clipped as a whole, and a Tally bounds a unit's weight, so that costs nothing.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dptrain.data.events import CENSORED, EventCoding
from dptrain.data.outcomes import WIDTH

# The values of objective.rows, which says what the rows of one person are.
SEPARATE = "separate"  # each is a follow-up of its own, as of two eyes
PERIODS = "periods"  # each goes from its start to its time
LENGTHS = "lengths"  # each is a period, and its time is that period's length
VISITS = "visits"  # each has the time and the event of the one follow-up, as a whole or so far
# The values of objective.since, which says from when times count.
SINCE_ENTRY = "entry"
SINCE_ZERO = "zero"

_SLIGHT_GAP = 0.02  # as a part of the period before it


@dataclass(frozen=True)
class FollowUpSettings:
    """What a reader needs of the keys of objective=survival."""

    coding: EventCoding = field(default_factory=EventCoding)
    rows: str | None = None
    since: str | None = None
    times: list[float] | None = None
    known: list[str] | None = None


class People(NamedTuple):
    """Rows that are sorted by person. Each array is [rows]."""

    number: np.ndarray  # of the person, from 0
    position: np.ndarray  # of the row among its person's, from 0
    size: np.ndarray  # the number of rows of that person

    @staticmethod
    def of(owners: np.ndarray) -> "People":
        """From a number for each row's person, where a person's rows are adjacent."""
        begins = np.diff(owners, prepend=owners[:1] - 1) != 0
        number = begins.cumsum() - 1
        position = np.arange(len(owners)) - np.flatnonzero(begins)[number]
        return People(number, position, np.bincount(number)[number])

    @property
    def first(self) -> np.ndarray:
        """For each row, the place of its person's first row."""
        return np.arange(len(self.number)) - self.position

    @property
    def is_last(self) -> np.ndarray:
        """Whether each row is its person's last."""
        return self.position == self.size - 1

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """For each row, how many of its person's rows are `chosen`."""
        return np.bincount(self.number, chosen)[self.number].astype(np.int64)

    def running_sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of each person's values so far. Nobody else's values enter it, even by rounding."""
        sums = values.astype(np.float64)
        reach = 1
        while reach <= self.position.max(initial=0):
            sums = sums + np.where(self.position >= reach, np.roll(sums, reach), 0.0)
            reach *= 2
        return sums


@dataclass(frozen=True)
class Timing:
    """The parsed label columns of some rows. Each array is [rows], with NaN for a cell that is unread."""

    events: np.ndarray
    times: np.ndarray
    starts: np.ndarray | None = None  # on the scale of `times`
    owners: np.ndarray | None = None  # a number for each row's person
    order: np.ndarray | None = None  # what a person's rows are sorted by, where they have no `starts`

    def usable(self, layout: str) -> np.ndarray:
        """bool [rows]: those whose cells were read, and whose period does not run backwards."""
        usable = np.isfinite(self.events) & (self.times >= 0)
        if self.starts is not None:
            usable &= self.starts >= 0
            if layout != LENGTHS:
                usable &= self.times >= self.starts
        return usable

    def in_order(self, rows: np.ndarray, layout: str) -> tuple[np.ndarray, People]:
        """These row numbers, by person and from each person's first row to the last."""
        if self.owners is None or layout == SEPARATE:
            return rows, People.of(rows)
        keys = [None if layout == LENGTHS else self.times, self.order, self.starts, self.owners]
        rows = rows[np.lexsort([key[rows] for key in keys if key is not None])]
        return rows, People.of(self.owners[rows])

    def repeats_its_time(self) -> np.ndarray:
        """bool [rows]: the rows of people who have several, all with the same time."""
        rows, people = self.in_order(np.arange(len(self.times)), VISITS)
        times = self.times[rows]
        repeats = np.empty(len(rows), bool)
        repeats[rows] = (people.size > 1) & (people.count(times == times[people.first]) == people.size)
        return repeats


def period_targets(timing: Timing, layout: str, since_entry: bool) -> np.ndarray:
    """The targets [rows, WIDTH], with NaN for a row that is not usable.

    With `since_entry`, times count from the start of each follow-up's first row.
    """
    targets = np.full((len(timing.times), WIDTH), np.nan)
    rows, people = timing.in_order(np.flatnonzero(timing.usable(layout)), layout)
    if not len(rows):
        return targets
    events = timing.events[rows]
    stops = timing.times[rows]
    starts = np.zeros(len(rows)) if timing.starts is None else timing.starts[rows]
    if layout == LENGTHS and timing.starts is None:
        stops = people.running_sums(stops)
        starts = np.where(people.position > 0, np.roll(stops, 1), 0.0)
    elif layout == LENGTHS:
        stops = starts + stops
    if since_entry:
        stops = stops - starts[people.first]
        starts = starts - starts[people.first]
    join = _joined_visits if layout == VISITS else _joined_periods
    targets[rows] = np.column_stack(join(events, starts, stops, people))
    return targets


def _joined_periods(
    events: np.ndarray, starts: np.ndarray, stops: np.ndarray, people: People
) -> list[np.ndarray]:
    """The targets' columns. Each period trains with its own inputs, up to the person's first event.

    A person's losses are averaged, and the likelihood is their sum. So each is weighted by their number.
    """
    # A row that reaches past the next one's start hands the rest of its time on, with its event.
    overlaps = ~people.is_last & (stops > np.roll(starts, -1))
    stops = np.where(overlaps, np.roll(starts, -1), stops)
    events = np.where(overlaps, CENSORED, events)

    # Days 1 to 365 may be followed by days 366 to 730. After a real gap, nobody saw what happened in it.
    gaps = np.where(people.position > 0, starts - np.roll(stops, 1), 0.0)
    is_slight = (gaps == 1) | (gaps <= _SLIGHT_GAP * np.roll(stops - starts, 1))
    starts = np.where(is_slight, starts - gaps, starts)

    has_event = events != CENSORED
    at_risk = people.running_sums(has_event) == has_event
    unbroken = at_risk & (people.running_sums(~is_slight) == 0)
    last = people.first + people.count(unbroken) - 1
    whole = [events[last], stops[last], starts[people.first], people.position == 0]
    return [*whole, events, stops, starts, people.size * at_risk]


def _joined_visits(
    events: np.ndarray, starts: np.ndarray, stops: np.ndarray, people: People
) -> list[np.ndarray]:
    """The targets' columns. The first row trains on the whole follow-up, since later inputs foretell it.

    Follow-up ends at the first row with an event, or at the last row if none has one or if all do.
    """
    has_event = events != CENSORED
    before_event = people.count(people.running_sums(has_event) == 0)
    last = people.first + np.minimum(before_event, people.size - 1)
    last = np.where(people.count(has_event) == people.size, people.first + people.size - 1, last)
    leads = people.position == 0
    whole = [events[last], stops[last], starts[people.first]]
    return [*whole, leads, *whole, people.size * leads]
