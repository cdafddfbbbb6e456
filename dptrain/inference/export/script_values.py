"""The card's script, part 1: what one cell means. It follows tables/rules/, and reads no more than they do.

Each function gives a cell's two readings: with a decimal point and with a decimal comma, or with the month
first and with the day first. A reading is NaN where the cell makes no sense in that spelling.
"""

import datetime
import math
import re
from typing import Any, NamedTuple

NAN = math.nan
DAY_ZERO = datetime.date(1899, 12, 30)
MONEY = "[$€£¥₹]"
NUMBER = re.compile(
    rf"(?P<open>\(?)(?P<sign>[-+]?)(?P<money>{MONEY}?) ?(?P<inner>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:e[-+]?[0-9]+)?)(?P<close>\)?)(?P<after>-?)"
    rf"(?P<unit> ?(?:%|{MONEY}|°[cf]?|[kmc]?[gml])| [^\W\d_](?:[^\W\d_]|[/°])*[23]?|)"
)
LIMIT = re.compile(
    r"^(?:[<>]=?|[≤≥]|(?:less|more|greater) than|under|over|below|above) ?| ?(?:\+|or (?:more|older|less))$"
)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DAY = r"(?P<day>\d\d?)"
MONTH = r"(?P<month>\d\d?)"
MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
YEAR = r"(?P<year>\d{4}|\d\d)"
DATES_OF_ONE_MEANING = (
    rf"(?P<year>\d{{4}})[./-]{MONTH}[./-]{DAY}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)$",
    rf"{DAY}\. ?{MONTH}\. ?(?P<year>\d{{4}})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{DAY}(?:st|nd|rd|th)?[ ,./-]*{MONTH_NAME}[ ,./-]*{YEAR}",
    rf"{MONTH_NAME}[ ,./-]*{DAY}(?:st|nd|rd|th)?[ ,./-]+{YEAR}",
)
DATES_BY_ORDER = (f"{MONTH}[/-]{DAY}[/-]{YEAR}", f"{DAY}[/-]{MONTH}[/-]{YEAR}")
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[ ,.]+)?"
TIME = (
    r"(?:[ ,t]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>am|pm|)"
    r" ?(?:z|utc|gmt|(?P<east>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)


class Cell(NamedTuple):
    """A number's or a date's two readings, with its unit. `fault` says why it has neither, unless missing."""

    first: float = NAN
    second: float = NAN
    unit: str = ""
    fault: str = ""


def read_number(text: str, column: dict[str, Any], unit_names: dict[str, str]) -> Cell:
    """A lower-case text such as 1.234,5, $12, (3.5), 71 kg or >89. The last is read at its limit."""
    text = text.replace("\u2212", "-").replace("\u2013", "-")
    if not NUMBER.fullmatch(text):
        text = LIMIT.sub("", text, count=1)
    parts = NUMBER.fullmatch(text)
    if not parts or bool(parts["open"]) != bool(parts["close"]) or re.search(r"\d\. [^\W\d]", text):
        return Cell(fault="is not a number")
    minuses = len(parts["open"]) + [parts["sign"], parts["inner"], parts["after"]].count("-")
    sign = -1 if minuses else 1
    point = sign * magnitude(parts["digits"], decimal=".", thousands=",")
    comma = sign * magnitude(parts["digits"], decimal=",", thousands=".")
    number = comma if math.isnan(point) else point
    if minuses > 1 or math.isnan(number):
        return Cell(fault="is not a number")
    if number in column["missing_codes"]:
        return Cell()
    if number in column["doubtful_codes"]:
        return Cell(fault="is far outside the column's range, and may be a code for a missing value")
    unit = re.sub(r"[\d ]", "", parts["money"] + parts["unit"])
    return Cell(point, comma, unit_names.get(unit, unit))


def magnitude(digits: str, decimal: str, thousands: str) -> float:
    """The number without its sign. Digits are grouped in threes, or in twos before the last three."""
    if re.fullmatch(rf"[1-9]\d{{0,2}}(([{thousands}' ]\d{{3}})+|(,\d\d)+,\d{{3}})([{decimal}]\d*)?", digits):
        digits = re.sub(f"[{thousands}' ]", "", digits)
    if not re.fullmatch(rf"(\d+[{decimal}]?\d*|[{decimal}]\d+)(e[-+]?\d+)?", digits):
        return NAN
    number = float(digits.replace(",", "."))
    return number if math.isfinite(number) else NAN


def read_date(text: str, column: dict[str, Any]) -> Cell:
    """A lower-case date or timestamp, in days since DAY_ZERO."""
    if re.fullmatch(r"[0-9]{5}([.,][0-9]+)?", text):
        days = float(text.replace(",", "."))
        if days in column["missing_codes"]:
            return Cell()
        if any(low <= days <= high for low, high in column["serials"]):
            return Cell(days, days)
    for form in DATES_OF_ONE_MEANING:
        if not math.isnan(days := days_in(text, form + TIME, column["past"])):
            return Cell(days, days)
    first, second = (days_in(text, form + TIME, column["past"]) for form in DATES_BY_ORDER)
    if math.isnan(first) and math.isnan(second):
        return Cell(fault="is not a date that this script reads")
    return Cell(first, second)


def orders_of_date(text: str) -> list[bool]:
    """Whether the text starts with a date whose month is first, and with one whose day is, whatever follows."""
    return [not math.isnan(days_in(text, rf"{form}(?:\D.*)?", past=False)) for form in DATES_BY_ORDER]


def days_in(text: str, form: str, past: bool) -> float:
    """A two-digit year is from 1969 to 2068, or a century earlier where a date that is `past` lies ahead."""
    match = re.fullmatch(WEEKDAY + form, text, re.ASCII)
    if not match:
        return NAN
    parts = {name: part for name, part in match.groupdict().items() if part}
    year = int(parts["year"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    month = MONTHS.index(parts["month"]) + 1 if parts["month"] in MONTHS else int(parts["month"])
    try:
        date = datetime.date(year, month, int(parts.get("day", 1)))
    except ValueError:
        return NAN
    hour = int(parts.get("hour", 0))
    if hour > 24:
        return NAN
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    offset = 3600 * int(parts.get("zone", 0)) + 60 * int(parts.get("zone_minute", 0))
    seconds = 3600 * hour + 60 * int(parts.get("minute", 0)) + float(parts.get("second", 0))
    seconds += offset if parts.get("east") == "-" else -offset
    days = ((date - DAY_ZERO).days * 86400 + seconds) / 86400
    if past and len(parts["year"]) == 2 and days >= (datetime.date.today() - DAY_ZERO).days + 2:
        days -= (date.replace(day=1) - date.replace(year=year - 100, day=1)).days
    return days
