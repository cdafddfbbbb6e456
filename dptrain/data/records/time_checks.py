"""The owner's check of a follow-up's times, and of how each person's rows fit together."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from dptrain.data.estimates.follow_up_votes import holds_dates
from dptrain.data.periods import LENGTHS, PERIODS, VISITS, FollowUpSettings, Periods
from dptrain.data.records.record_files import Records
from dptrain.findings import Finding, about_follow_up
from dptrain.findings.about_cells import FlaggedCells
from dptrain.tables import id_names
from dptrain.tables.column_places import setting_name
from dptrain.tables.doubts import flagged_cells
from dptrain.tables.material_loss import is_material
from dptrain.tables.values import Values

_NAMES_FOR_A_START = re.compile(r"t?start\w*|\w*entry\w*|enter\w*|begin\w*|from|t|time|enrol\w*|truncat\w+")
_NEARLY_ALL = 0.99
_MOST = 0.8
_FIRST_YEAR = 1850  # starts from here up may be calendar years, or a spreadsheet's numbers for dates


def about_dates(records: Records, values: Values, dated: bool) -> Iterator[Finding]:
    """Objections to dates beside numbers. `dated` says whether the times are read as dates."""
    grid = records.grid

    _, time, *start = records.labels
    dated_starts = holds_dates(values, start[0]) if start else np.zeros(len(grid), bool)
    if is_material(dated_starts, records.owners):
        if not dated:
            yield about_follow_up.DatesAsStarts(flagged_cells(grid, start[0], dated_starts))
    elif is_material(dated_times := holds_dates(values, time), records.owners) and not (
        dated and dated_starts.any()
    ):
        yield about_follow_up.DatesAsTimes(flagged_cells(grid, time, dated_times))


def about_times(
    records: Records, quantities: Mapping[int, np.ndarray], settings: FollowUpSettings, dated: bool
) -> Iterator[Finding]:
    """Objections to times that cannot be."""
    grid = records.grid
    for column in records.labels[1:]:
        negative = quantities[column] < 0
        if is_material(negative, records.owners):
            yield about_follow_up.NegativeTimes(flagged_cells(grid, column, negative))
    _, time, *start = records.labels
    if start and settings.rows != LENGTHS:
        backwards = quantities[time] < quantities[start[0]]
        if is_material(backwards, records.owners):
            yield about_follow_up.EndsBeforeStart(flagged_cells(grid, time, backwards), dated)


def about_unnamed_start(records: Records, quantities: Mapping[int, np.ndarray]) -> Iterator[Finding]:
    """An objection to an input that is never after the time, and that its name or its values give away."""
    grid = records.grid
    time = records.labels[1]
    times = quantities[time]
    order = np.arange(len(grid)) if records.owners is None else np.lexsort([times, records.owners])
    for column in filter(quantities.__contains__, records.inputs):
        starts = quantities[column]
        if np.mean(starts <= times) < _NEARLY_ALL or not is_material(starts > 0, records.owners):
            continue
        later = starts[order] > np.nanmin(starts)
        continues = np.isin(starts[order] - np.roll(times[order], 1), (0, 1))[later]
        chains = len(np.unique(starts)) > 2 and later.any() and continues.mean() > _MOST
        if chains or _is_named_as_start(grid.name(column), grid.name(time)):
            yield about_follow_up.UnnamedStart(grid.title(column), setting_name(grid, column))


def _is_named_as_start(name: str, name_of_time: str) -> bool:
    words = id_names.words(name)
    if any(word.startswith("age") for word in words):  # an age is a start only where the time is an age too
        return any(word.startswith("age") for word in id_names.words(name_of_time))
    named = [word for word in words if _NAMES_FOR_A_START.fullmatch(word)]
    return bool(named) and (len(words) == 1 or not {"t", "time", "from"}.issuperset(named))


def about_rows(records: Records, periods: Periods, layout: str) -> Iterator[Finding]:
    """Objections to people whose rows do not fit the `layout` that was taken without a setting."""
    people = periods.people
    if layout == VISITS:
        differs = (periods.stops != people.before(periods.stops)) | (
            periods.events != people.before(periods.events)
        )
        unclear = (people.position > 0) & differs
    else:
        unclear = periods.gaps < 0

    def flagged(chosen: np.ndarray, column: int) -> FlaggedCells | None:
        if not is_material(people.how_many(chosen) > 0, owners=None):
            return None
        return flagged_cells(
            records.grid, column, np.isin(np.arange(len(records.grid)), periods.rows[chosen])
        )

    if cells := flagged(unclear, records.labels[1]):
        yield about_follow_up.UnclearRows(cells)
    if layout == PERIODS and (
        cells := flagged((periods.gaps > 0) & ~periods.after_an_event, records.labels[-1])
    ):
        yield about_follow_up.GapsInFollowUp(cells)


def about_scale(records: Records, entries: np.ndarray, settings: FollowUpSettings) -> Iterator[Finding]:
    """An objection if times that count from 0 seem to have been meant from each person's entry."""
    earliest, middle = np.quantile(entries, [0.01, 0.5])
    if settings.times:
        is_doubtful = min(settings.times) <= earliest
    else:
        is_doubtful = settings.since is None and earliest > _FIRST_YEAR
    if is_doubtful and earliest > middle / 4:
        yield about_follow_up.EntriesFarFromZero(records.grid.title(records.labels[-1]), float(earliest))
