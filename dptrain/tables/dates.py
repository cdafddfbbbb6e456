"""Dates as people write them, read as spreadsheet serial numbers: days since 30 December 1899."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.findings import Finding
from dptrain.findings.about_cells import AmbiguousTimeZone, ShortYears
from dptrain.formats.cells import Cells, flags
from dptrain.tables import time_zones

DAY_ZERO = np.datetime64("1899-12-30")
SERIAL_OF_1970 = 25569.0  # the days from DAY_ZERO to 1970, from which an export counts
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_NAME = r"(?P<month>[a-z]{3})[a-z]*"  # of a month
_YEAR = r"(?P<year>\d{4}|\d\d)"
_GAP = "[ ,./-]"
TIME = (
    r"(?:[ ,t]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>am|pm|)"
    r" ?(?:z|utc|gmt|(?P<east>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
UNAMBIGUOUS_FORMS = (
    rf"(?P<year>\d{{4}})[./-]{_MONTH}[./-]{_DAY}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)(?P<day>)",
    rf"{_DAY}\. ?{_MONTH}\. ?(?P<year>\d{{4}})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}(?:st|nd|rd|th)?{_GAP}*{_NAME}{_GAP}*{_YEAR}",
    rf"{_NAME}{_GAP}*{_DAY}(?:st|nd|rd|th)?{_GAP}+{_YEAR}",
)
MONTH_FIRST = f"{_MONTH}[/-]{_DAY}[/-]{_YEAR}"
DAY_FIRST = f"{_DAY}[/-]{_MONTH}[/-]{_YEAR}"
WEEKDAY = r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[ ,.]+)?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_ZONE_NAME = r"[a-z]{3,4}|[a-z]+/[a-z_/-]+"
# How other programs write timestamps, and what turns each habit into the forms above. They apply in order.
_REWRITES = (
    (r"\s+", " "),  # SQL Server and Unix pad the day
    (r"\b([ap])\.m\.", r"\1m"),
    (r" at (\d)", r" \1"),
    (r"^(\d{4})(\d\d)(\d\d)([t ]\d\d:|t\d{4})", r"\1-\2-\3\4"),  # ISO 8601's basic format
    (r"(\dt\d\d)(\d\d)(\d\d)", r"\1:\2:\3"),
    (r"(\dt\d\d)(\d\d)", r"\1:\2"),
    (r"^(\d\d?[/-]?[a-z]{3}[/-]?(?:\d{4}|\d\d)):", r"\1 "),  # SAS and web servers: 01JAN2022:10:30:00
    (r"(\d)[ t-](\d\d?)\.(\d\d)\.(\d\d)", r"\1 \2:\3:\4"),  # Oracle and Db2: 10.30.00
    (r"(\d:\d\d:\d\d)[,:](\d)", r"\1.\2"),  # a fraction after a comma, or after SQL Server's colon
    # Unix, Java and Postgres put the year after the time: Sat Jan 01 10:30:00 CET 2022
    (rf"^([a-z ,]+ \d\d?|[a-z ,]*\d\d? [a-z]+) ({_CLOCK}(?: [ap]m)?(?: \S+)?) (\d{{4}})\b", r"\1 \3 \2"),
    (r"(?:gmt|utc) ?([-+]\d)", r"\1"),
    (rf"({_CLOCK} ?(?:[ap]m)? ?[-+])(\d(?::\d\d)?)$", r"\10\2"),
    # An offset settles the zone, so a name after it is dropped, as are the seconds of Postgres's old offsets.
    (rf"({_CLOCK} ?(?:z|[-+]\d\d:?\d\d))(?: ?\(.*\)|\[.*\]| (?:{_ZONE_NAME})| [-+]\d+|:\d\d)$", r"\1"),
    (rf"^(\d{{4}}-\d\d-\d\d) ({_ZONE_NAME})$", r"\1 00:00 \2"),  # R leaves midnight out
)
_NAMED_ZONE = rf"^(?P<local>.*{_CLOCK}(?: ?[ap]m)?) ?(?P<zone>{_ZONE_NAME})$"
_SHORT_YEAR = r"^\d\d?([./-]\w+[./-]|[a-z]{3})\d\d([ :]|$)"  # as in 3/4/21 or 03APR21
_DECIMAL = r"^[-+]?\d+[.,]\d+$"
# These two are quick filters, which spare most texts the slower patterns above.
_MAYBE_DATE = r"\d(?:st|nd|rd|th)?[\s,./-]+\d|\d(?:st|nd|rd|th)?[\s,./-]*[a-z]{3,}[\s,./-]*\d|\d{8}t\d"
_MAYBE_TIMESTAMP = r"^.{0,40}(\d:\d\d|\d[ t-]\d\d?\.\d\d\.\d\d|\dt\d{4}|-\d\d [a-z]{3}).{0,80}$"


def read_dates(cells: Cells) -> np.ndarray:
    """Two readings of `cells.values` as serial numbers: with the month first, and with the day first.

    The result is float64 [2, distinct values], with NaN where the value is not a date in that order.
    """
    return cells.for_words(lambda words: words.once(_dates_in), np.full((2, cells.distinct), np.nan))


def _dates_in(cells: Cells) -> np.ndarray:
    readings = np.full((2, cells.distinct), np.nan)
    maybe = flags(pc.match_substring_regex(cells.plain, _MAYBE_DATE))
    if maybe.any():
        maybe &= ~flags(pc.match_substring_regex(cells.plain, _DECIMAL))
    if not maybe.any():
        return readings
    readings[:, maybe] = _both_orders(cells.plain.filter(maybe))
    others = maybe & np.isnan(readings).all(axis=0)
    if others.any():
        others &= flags(pc.match_substring_regex(cells.plain, _MAYBE_TIMESTAMP))
    if others.any():
        readings[:, others] = _read_timestamps(cells.plain.filter(others))
    return readings


def assumptions(cells: Cells, path: Path, title: str, is_past: bool = False) -> list[Finding]:
    """What `read_dates` had to assume about a column of dates. `title` is its Grid.title.

    The century needs no assuming in a column that `is_past`.
    """
    findings: list[Finding] = []
    if not is_past and cells.matching(_SHORT_YEAR).any():
        findings.append(ShortYears(path, title))
    # The name follows a time or a date. After an offset, as in +0800 CST, it is not used.
    pattern = rf"(?:[\d ][ap]m|[ :.t]\d+|^\d{{4}}-\d\d-\d\d) ?(?P<zone>{'|'.join(time_zones.AMBIGUOUS)})\b"
    zones = set()
    for block in cells.blocks():
        named = block.plain_texts(np.flatnonzero(block.matching(pattern)))
        if len(named):
            zones.update(pc.extract_regex(named, pattern).field("zone").unique().to_pylist())
    for name in sorted(zones):
        findings.append(AmbiguousTimeZone(path, title, name, time_zones.AMBIGUOUS[name]))
    return findings


def _both_orders(texts: pa.Array) -> np.ndarray:
    year_first, *other_forms = UNAMBIGUOUS_FORMS
    readings = np.tile(_read(texts, year_first), (2, 1))
    rest = np.isnan(readings[0])  # No text has both that form and another.
    if rest.any():
        texts = texts.filter(rest)
        days = np.fmax.reduce([_read(texts, form) for form in other_forms])
        readings[:, rest] = np.fmax(days, [_read(texts, MONTH_FIRST), _read(texts, DAY_FIRST)])
    return readings


def _read_timestamps(texts: pa.Array) -> np.ndarray:
    """Both readings of timestamps that need rewriting first, or that name their zone."""
    for pattern, replacement in _REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    parts = pc.extract_regex(texts, _NAMED_ZONE)
    named = flags(parts.is_valid())
    readings = _both_orders(pc.if_else(named, parts.field("local"), texts))
    names = pc.if_else(named & ~np.isnan(readings).all(axis=0), parts.field("zone"), None)
    for name in names.drop_null().unique().to_pylist():
        rows = flags(pc.equal(names, name))
        for days in readings:
            # Whole milliseconds, so that the result equals that of the same time written with an offset.
            seconds = (days[rows] * 86400).round(3) - 3600 * time_zones.offsets(name, days[rows])
            days[rows] = seconds / 86400
    return readings


def _read(texts: pa.Array, form: str) -> np.ndarray:
    """The serial number of each text that is a valid date of the pattern `form`, and NaN for the others."""
    parts = pc.extract_regex(texts, WEEKDAY + form + TIME)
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
        names = pa.array(MONTHS, pa.large_string())
        month = pc.index_in(parts.field("month"), names).fill_null(-1).to_numpy() + 1
    else:
        month = number("month")
    year = number("year")
    day = number("day", absent="1")
    hour = number("hour")
    # Two-digit years mean 1969 to 2068, as in POSIX.
    year = year + np.where(year < 69, 2000, np.where(year < 100, 1900, 0))
    month_start = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    date = month_start.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    # A day that its month does not have, such as 30 February, has run into another month.
    valid = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == month_start) & (hour <= 24)
    start_of_half = np.where(says("half", "pm"), 12, 0)
    hour = np.where(says("half", ""), hour, start_of_half + hour % 12)
    offset = np.where(says("east", "-"), -60, 60) * (60 * number("zone") + number("zone_minute"))
    seconds = 3600 * hour + 60 * number("minute") + number("second") - offset
    result[matched] = np.where(valid, ((date - DAY_ZERO).astype(float) * 86400 + seconds) / 86400, np.nan)
    return result
