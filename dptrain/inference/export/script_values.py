"""For score.py: what one cell means. This follows tables/rules/ with their own patterns, but without pyarrow.

It may read less than they do, and never more. `column` is one of those in script_settings.py, and each text
is in lower case.
"""

import datetime
import math
import re
from typing import Any, NamedTuple

from dptrain.tables.dates import DAY_FIRST, MONTH_FIRST, MONTHS, TIME, UNAMBIGUOUS_FORMS, WEEKDAY
from dptrain.tables.descriptions import Description
from dptrain.tables.misfits import in_range
from dptrain.tables.missing_values import MISSING, MISSING_QUANTITY
from dptrain.tables.numerals import NUMBER_PARTS, usual_unit
from dptrain.tables.rules.for_dates import SERIALS_OF_SPREADSHEETS_ALONE
from dptrain.tables.rules.for_missing import NO_VALUE
from dptrain.tables.rules.for_numbers import (
    AFTER_A_LIMIT,
    BEFORE_A_LIMIT,
    DAYS_AND_CLOCK,
    ISO_DURATION,
    YES_AND_NO_WORDS,
    YES_WORDS,
    may_be_a_flag,
)

_FIRST_DAY = datetime.date(1899, 12, 30)
# Python's patterns have no \pL for a letter.
_NUMBER = re.compile(NUMBER_PARTS.replace(r"[\pL/°]", r"(?:\pL|[/°])").replace(r"\pL", r"[^\W\d_]"))
_EIGHT_DIGITS = r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?$"


class Cell(NamedTuple):
    """A cell's two readings, each of which is NaN where it makes no sense."""

    first: float = math.nan  # with a decimal point, or with the month first
    second: float = math.nan  # with a decimal comma, or with the day first
    unit: str = ""
    fault: str = ""  # why it gets no score; a cell without a reading or a fault is missing


def read_cell(text: str, column: dict[str, Any]) -> Cell:
    """A cell of a column of numbers or dates."""
    kind = column["saved"]["kind"]
    if text in MISSING or text in MISSING_QUANTITY or text in column["missing_words"]:
        return Cell()
    if re.search(NO_VALUE, text):
        return Cell()
    cell = None
    if not re.search(r"[^\D0-9]", text):  # only Python would read the digits of other scripts
        cell = _read_date(text, column) if kind == "date" else _read_number(text, column)
    return cell or Cell(fault="is not a date that this script reads" if kind == "date" else "is not a number")


def _read_number(text: str, column: dict[str, Any]) -> Cell | None:
    """A text such as 1.234,5, $12, (3.5), 71 kg or >89. The last is read at its limit."""
    cell = _numeral(text) or _numeral(re.sub(f"{BEFORE_A_LIMIT}|{AFTER_A_LIMIT}", "", text, count=1))
    if cell is None and column["reads_durations"]:
        cell = _duration(text)
    cell = cell or _yes_or_no(text, column["saved"])
    if cell is None:
        return None
    if _is_code(cell, column["missing_codes"]):
        return Cell()
    if _is_code(cell, column["doubtful_codes"]):
        return Cell(fault="is far outside the column's range, and may be a code for a missing value")
    return cell


def _is_code(cell: Cell, codes: list[float]) -> bool:
    return (cell.second if math.isnan(cell.first) else cell.first) in codes


def _numeral(text: str) -> Cell | None:
    parts = _NUMBER.match(re.sub("[\u2212\u2013]", "-", text))
    if not parts or bool(parts["open"]) != bool(parts["close"]) or re.search(r"\d\. [^\W\d_]", text):
        return None
    minuses = len(parts["open"]) + [parts["sign"], parts["inner"], parts["after"]].count("-")
    sign = -1 if minuses else 1
    point = sign * _magnitude(parts["digits"], decimal=".", thousands=",")
    comma = sign * _magnitude(parts["digits"], decimal=",", thousands=".")
    if minuses > 1 or (math.isnan(point) and math.isnan(comma)):
        return None
    return Cell(point, comma, usual_unit(re.sub(r"[\d ]", "", parts["money"] + parts["unit"])))


def _magnitude(digits: str, decimal: str, thousands: str) -> float:
    """The number without its sign. Digits are grouped in threes, or in twos before the last three."""
    if re.fullmatch(rf"[1-9]\d{{0,2}}(([{thousands}' ]\d{{3}})+|(,\d\d)+,\d{{3}})([{decimal}]\d*)?", digits):
        digits = re.sub(f"[{thousands}' ]", "", digits)
    if not re.fullmatch(rf"(\d+([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?", digits):
        return math.nan
    number = float(digits.replace(",", "."))
    return number if math.isfinite(number) else math.nan


def _duration(text: str) -> Cell | None:
    parts = re.match(DAYS_AND_CLOCK, text) or re.match(ISO_DURATION, text)
    if not parts or text.endswith("t"):
        return None
    days, hours, minutes, seconds = (
        float(parts[name] or 0) for name in ("days", "hours", "minutes", "seconds")
    )
    sign = -1 if parts["sign"] == "-" else 1
    if parts.re.pattern == ISO_DURATION:  # its sign comes before the days, and so holds for them too
        days *= sign
    days += sign * (3600 * hours + 60 * minutes + seconds) / 86400
    return Cell(days, days, "days")


def _yes_or_no(text: str, saved: Description) -> Cell | None:
    if not may_be_a_flag(saved) or text not in YES_AND_NO_WORDS:
        return None
    number = float(text in YES_WORDS)
    return Cell(number, number)


def _read_date(text: str, column: dict[str, Any]) -> Cell | None:
    """A date or a timestamp, as a spreadsheet's serial number."""
    number = _numeral(text)
    if number and _is_code(number, column["missing_codes"]):
        return Cell()
    if number and re.fullmatch(r"\d{5}([.,]\d+)?", text):
        days = float(text.replace(",", "."))
        first, last = SERIALS_OF_SPREADSHEETS_ALONE
        is_like_training = "scale" in column["saved"] and in_range(column["saved"], days)
        return Cell(days, days) if first <= days <= last or is_like_training else None
    for pattern in (_EIGHT_DIGITS, *(WEEKDAY + form + TIME for form in UNAMBIGUOUS_FORMS)):
        days = _days_in(text, pattern, column["past"])
        if not math.isnan(days):
            return Cell(days, days)
    month_first = _days_in(text, WEEKDAY + MONTH_FIRST + TIME, column["past"])
    day_first = _days_in(text, WEEKDAY + DAY_FIRST + TIME, column["past"])
    return None if math.isnan(month_first) and math.isnan(day_first) else Cell(month_first, day_first)


def needs_other_order(text: str, spelling: int) -> bool:
    """Whether the text starts with a date that makes sense only in the other order, whatever follows it."""
    fits = [
        not math.isnan(_days_in(text, rf"{WEEKDAY}{form}(?!\d)", past=False))
        for form in (MONTH_FIRST, DAY_FIRST)
    ]
    return fits[1 - spelling] and not fits[spelling]


def _days_in(text: str, pattern: str, past: bool) -> float:
    """A two-digit year is from 1969 to 2068, or a century earlier where a date that is `past` lies ahead."""
    match = re.match(pattern, text)
    if not match:
        return math.nan
    parts = {name: part for name, part in match.groupdict().items() if part}
    year = int(parts["year"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    try:
        month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.index(parts["month"]) + 1
        date = datetime.date(year, month, int(parts.get("day", 1)))
    except ValueError:
        return math.nan
    days = ((date - _FIRST_DAY).days * 86400 + _seconds_in(parts)) / 86400
    if past and len(parts["year"]) == 2 and days >= (datetime.date.today() - _FIRST_DAY).days + 2:
        days -= (date.replace(day=1) - date.replace(year=year - 100, day=1)).days
    return days


def _seconds_in(parts: dict[str, str]) -> float:
    """The time of day in UTC; NaN if there is no such hour."""
    hour = int(parts.get("hour", 0))
    if hour > 24:
        return math.nan
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    offset = 3600 * int(parts.get("zone", 0)) + 60 * int(parts.get("zone_minute", 0))
    if parts.get("east") == "-":
        offset = -offset
    return 3600 * hour + 60 * int(parts.get("minute", 0)) + float(parts.get("second", 0)) - offset
