"""The rules that read a cell as a number."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats.cells import Cells, flags
from dptrain.formats.grid import NUMBER
from dptrain.tables.descriptions import Description
from dptrain.tables.numerals import read_numbers, read_units
from dptrain.tables.rules.reading_rule import CellType, Certainty, Column, Recognised, Rule

BEFORE_A_LIMIT = (
    r"^(?:[<>]=?|=[<>]|[<>] ?or ?=|[≤≥≦≧⩽⩾]|&[lg]t;=?"
    r"|(?:less|more|greater|fewer|lower|higher) than|under|over|below|above|at (?:least|most)) ?"
)
AFTER_A_LIMIT = r" ?(?:\+|(?:or|and|&) (?:more|older|over|above|higher|less|under|below|younger))$"

# As pandas, Python and Postgres write a duration, and then as ISO 8601 does.
DAYS_AND_CLOCK = (
    r"^(?:(?P<days>-?\d{1,7}) days?,? )?(?P<sign>[-+]?)"
    r"(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)$"
)
ISO_DURATION = (
    r"^(?P<sign>-?)p(?:(?P<days>\d{1,7})d)?t"
    r"(?:(?P<hours>\d{1,7})h)?(?:(?P<minutes>\d{1,9})m)?(?:(?P<seconds>\d{1,12}(?:\.\d+)?)s)?$"
)
YES_WORDS = ("yes", "y", "true")
YES_AND_NO_WORDS = (*YES_WORDS, "no", "n", "false")


def _numerals(column: Column) -> Recognised:
    return _numbers_in(column.cells, np.arange(column.cells.distinct))


def _limits(column: Column) -> Recognised:
    pattern = f"{BEFORE_A_LIMIT}|{AFTER_A_LIMIT}"
    places, cells = column.unread_matching(pattern)
    without_limit = pc.replace_substring_regex(cells.values, pattern, "", max_replacements=1)
    return _numbers_in(Cells(without_limit), places)


def _numbers_in(cells: Cells, places: np.ndarray) -> Recognised:
    """Those of the `places` whose text, in `cells`, is a number in either spelling."""
    values = read_numbers(cells)
    read = ~np.isnan(values).all(axis=0)
    return Recognised(places[read], values.compress(read, axis=1), read_units(cells, read))


def _durations(column: Column) -> Recognised:
    places, cells = column.unread_matching(r":\d\d:|^-?p(\d+d)?t\d")
    days = np.fmax(_days(cells.values, DAYS_AND_CLOCK), _days(cells.values, ISO_DURATION))
    read = ~np.isnan(days)
    return Recognised(places[read], days[read], units="days")


def _days(texts: pa.Array, pattern: str) -> np.ndarray:
    """The length in days of each text that matches the pattern, and NaN for the others."""
    parts = pc.extract_regex(texts, pattern)

    def number(name: str) -> np.ndarray:
        field = parts.field(name).fill_null("")
        return pc.if_else(pc.equal(field, ""), "0", field).cast(pa.float64()).to_numpy()

    sign = np.where(flags(pc.equal(parts.field("sign"), "-")), -1, 1)
    clock = (3600 * number("hours") + 60 * number("minutes") + number("seconds")) / 86400
    # The sign of ISO 8601 comes before the days, and so holds for them too.
    days = sign * number("days") if pattern is ISO_DURATION else number("days")
    return np.where(flags(parts.is_valid()), days + sign * clock, np.nan)


def may_be_a_flag(described: Description) -> bool:
    """Whether a column of numbers may hold only 0 and 1, as far as its noised scale shows.

    In training there is none yet, and suspicions/answers_among_quantities.py judges the column.
    """
    if "scale" not in described or not described.get("clear", True):
        return True
    return 0 <= described["centre"] <= 1.5 and described["scale"] <= 0.9


def _yes_or_no(column: Column) -> Recognised:
    if column.described is None or not may_be_a_flag(column.described):
        return Recognised(column.unread[:0])
    places, cells = column.unread_matching(f"^({'|'.join(YES_AND_NO_WORDS)})$")
    return Recognised(places, cells.among(set(YES_WORDS)).astype(float))


NUMERALS = Rule("numbers", NUMBER, _numerals, Certainty.SURE, votes_as=CellType.NUMBER)
LIMITS = Rule(
    "values beyond a limit", NUMBER, _limits, Certainty.LIKELY, "is read at that limit", CellType.LIMIT
)
DURATIONS = Rule("durations", NUMBER, _durations, Certainty.SURE, votes_as=CellType.NUMBER)
YES_OR_NO = Rule("yes and no", NUMBER, _yes_or_no, Certainty.LIKELY, "is read as 1 for yes and 0 for no")
