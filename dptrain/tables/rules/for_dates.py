"""The rules that read a cell as a date, which is a serial number: the days since 30 December 1899."""

import numpy as np
import pyarrow.compute as pc

from dptrain.formats.grid import DATE, Cells
from dptrain.tables import centuries
from dptrain.tables.dates import read_dates
from dptrain.tables.numerals import read_numbers
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column, Recognised, Rule

# The years 1982 to 2099. SAS, Stata and R count from 1960 or 1970, so their days are below this range.
SERIALS_OF_SPREADSHEETS_ALONE = (30_000, 73_050)


def _dates(column: Column) -> Recognised:
    return _dates_in(column.cells, np.arange(column.cells.distinct))


def _digits(column: Column) -> Recognised:
    places, cells = column.unread_matching(r"^(19|20)\d{6}(\.0)?$")
    with_dashes = pc.replace_substring_regex(cells.values, r"^(\d{4})(\d\d)(\d\d).*", r"\1-\2-\3")
    return _dates_in(Cells(with_dashes), places)


def _dates_in(cells: Cells, places: np.ndarray) -> Recognised:
    """Those of the `places` whose text, in `cells`, is a date in either order."""
    days = read_dates(cells)
    read = ~np.isnan(days).all(axis=0)
    return Recognised(places[read], days[:, read])


def _past_century(column: Column) -> Recognised:
    if not centuries.is_past(column.name, column.dataset):
        return Recognised(column.unread[:0])
    in_the_future = (column.values >= centuries.tomorrow()) & centuries.has_short_year(column.cells)
    places = np.flatnonzero(in_the_future.any(axis=0))
    days = column.values[:, places]
    return Recognised(places, np.where(in_the_future[:, places], centuries.a_century_earlier(days), days))


def _serials(column: Column) -> Recognised:
    places, cells = column.unread_matching(r"^\d{5}([.,]\d+)?$")
    days = np.fmin(*read_numbers(cells))
    first, last = SERIALS_OF_SPREADSHEETS_ALONE
    believable = (first <= days) & (days <= last)
    if column.described is not None and "scale" in column.described:
        reach = column.described["limit"] * column.described["scale"]
        believable |= np.abs(days - column.described["centre"]) <= reach
    return Recognised(places[believable], days[believable])


DATES = Rule("dates", DATE, _dates, Certainty.SURE, votes_as=CellType.DATE)
PAST_CENTURY = Rule(
    "years of the last century",
    DATE,
    _past_century,
    Certainty.LIKELY,
    "is read as a date in the past",
    rereads=True,
)
DIGITS = Rule("dates in eight digits", DATE, _digits, Certainty.SURE)
SERIALS = Rule("serial numbers", DATE, _serials, Certainty.LIKELY, "is read as a spreadsheet's date")
