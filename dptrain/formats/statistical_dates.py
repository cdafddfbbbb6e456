"""Dates as statistics packages store them: numbers, which a variable's display format marks as dates.

A package's function takes the format and the numbers, and gives datetime64, or None if they are not dates.
"""

import re

import numpy as np

_DAY = 86_400_000  # milliseconds
_STATA_MONTHS = {"m": 1, "q": 3, "h": 6}  # in a month, a quarter and a half year
_SPSS_DATES = re.compile(r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*")
_SAS_SECONDS = re.compile(
    r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|(E|B|IS)8601(D[TNZX]|LX)|NLDATM[A-Z]*|EURDFDT)[\d.]*"
)
_SAS_DAYS = re.compile(
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN|(E|B|IS)8601DA"
    r"|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)|MINGUO|NENGO)[\d.]*"
)
_TIMES = re.compile(r"([DM]?TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601TM|NLTIME)[\d.]*")


def counts_seconds(display: str) -> bool:
    """Whether SAS or SPSS shows the numbers as durations or times of day, which both store in seconds."""
    return _TIMES.fullmatch(display.upper()) is not None


def stata(display: str, numbers: np.ndarray) -> np.ndarray | None:
    """Stata counts milliseconds, days, weeks, months, quarters or half years from 1960."""
    match = re.match(r"%-?(?:t([cCdwmqh])|d)", display)
    if not match:
        return None
    unit = match[1] or "d"
    if unit in _STATA_MONTHS:
        return np.datetime64("1960-01") + _whole(numbers * _STATA_MONTHS[unit], limit=1e8)
    if unit == "w":  # Stata's years have 52 weeks each, and week 1 starts on 1 January.
        years, weeks = np.divmod(_whole(numbers, limit=1e8), 52)
        return (np.datetime64("1960") + years).astype("datetime64[D]") + 7 * weeks
    if unit == "d":
        return _after("1960-01-01", numbers * _DAY)
    return _after("1960-01-01", numbers)


def spss(display: str, numbers: np.ndarray) -> np.ndarray | None:
    """SPSS counts seconds from the eve of the Gregorian calendar."""
    return _after("1582-10-14", numbers * 1000) if _SPSS_DATES.fullmatch(display.upper()) else None


def sas(display: str, numbers: np.ndarray) -> np.ndarray | None:
    """SAS counts days or seconds from 1960."""
    if _SAS_SECONDS.fullmatch(display.upper()):
        return _after("1960-01-01", numbers * 1000)
    if _SAS_DAYS.fullmatch(display.upper()):
        return _after("1960-01-01", numbers * _DAY)
    return None


def _after(origin: str, milliseconds: np.ndarray) -> np.ndarray:
    return np.datetime64(origin, "ms") + _whole(milliseconds, limit=1e18)


def _whole(numbers: np.ndarray, limit: float) -> np.ndarray:
    """The limit prevents overflow, and lies so far out that such a cell is refused as no date."""
    return numbers.clip(-limit, limit).round().astype(np.int64)
