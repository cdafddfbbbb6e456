"""Dates as people write them, read as spreadsheet serial numbers: days since 30 December 1899."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.tabular.grid import Cells, flags

_EPOCH = np.datetime64("1899-12-30")
_MONTHS = pa.array("jan feb mar apr may jun jul aug sep oct nov dec".split(), pa.large_string())  # noqa: SIM905
_DAY, _YEAR, _GAP = r"(?P<day>\d\d?)", r"(?P<year>\d{4}|\d\d)", "[ ,./-]"
_MONTH, _NAME = r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3})[a-z]*"
_TIME = (
    r"(?:[ ,t]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>am|pm|)"
    r" ?(?:z|utc|gmt|(?P<east>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_UNAMBIGUOUS_FORMS = (
    rf"(?P<year>\d{{4}})[./-]{_MONTH}[./-]{_DAY}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)",
    rf"{_DAY}\. ?{_MONTH}\. ?(?P<year>\d{{4}})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}(?:st|nd|rd|th)?{_GAP}*{_NAME}{_GAP}*{_YEAR}",
    rf"{_NAME}{_GAP}*{_DAY}(?:st|nd|rd|th)?{_GAP}+{_YEAR}",
)
_MONTH_FIRST, _DAY_FIRST = f"{_MONTH}[/-]{_DAY}[/-]{_YEAR}", f"{_DAY}[/-]{_MONTH}[/-]{_YEAR}"
_WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[ ,.]+)?"


def read_dates(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Two readings of `cells.values` as serial numbers: with the month first, and with the day first.

    Each is float64 [distinct values], with NaN where the value is not a date in that order.
    """
    days = np.full(len(cells.values), np.nan)
    if not pc.any(
        pc.match_substring_regex(cells.plain, r"\d[ ,./-]+\d|\d[ ./-]*[a-z]{3,}[ ,./-]*\d")
    ).as_py():
        return days, days
    for form in _UNAMBIGUOUS_FORMS:
        days = np.fmax(days, _read(cells.plain, form))
    return np.fmax(days, _read(cells.plain, _MONTH_FIRST)), np.fmax(days, _read(cells.plain, _DAY_FIRST))


def has_short_years(cells: Cells) -> bool:
    """Whether any value is a date with a two-digit year, such as 3/4/21."""
    return bool(pc.any(pc.match_substring_regex(cells.plain, r"^\d\d?[./-]\w+[./-]\d\d( |$)")).as_py())


def _read(texts: pa.Array, form: str) -> np.ndarray:
    """The serial number of each text that is a valid date of the pattern `form`, and NaN for the others."""
    parts = pc.extract_regex(texts, _WEEKDAY + form + _TIME)
    result = np.full(len(texts), np.nan)
    matched = flags(parts.is_valid())
    if not matched.any():
        return result
    parts = parts.drop_null()

    def number(name: str, absent: str = "0") -> np.ndarray:
        field = parts.field(name)
        return pc.if_else(pc.equal(field, ""), absent, field).cast(pa.float64()).to_numpy()

    def says(name: str, word: str) -> np.ndarray:
        return flags(pc.equal(parts.field(name), word))

    if _NAME in form:
        month = pc.index_in(parts.field("month"), _MONTHS).fill_null(-1).to_numpy() + 1
    else:
        month = number("month")
    year, day, hour = number("year"), number("day", "1"), number("hour")
    # Two-digit years mean 1969 to 2068, as in POSIX.
    year = year + np.where(year < 69, 2000, np.where(year < 100, 1900, 0))
    month_start = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    date = month_start.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == month_start) & (hour <= 24)
    hour = np.where(says("half", ""), hour, hour % 12 + 12 * says("half", "pm"))
    offset = np.where(says("east", "-"), -60, 60) * (60 * number("zone") + number("zone_minute"))
    seconds = 3600 * hour + 60 * number("minute") + number("second") - offset
    result[matched] = np.where(valid, ((date - _EPOCH).astype(float) * 86400 + seconds) / 86400, np.nan)
    return result
