"""Time zones that a timestamp gives by name."""

import datetime
import zoneinfo
from functools import cache

import numpy as np

# Hours east of UTC.
_NAMES_BY_OFFSET = {
    -10: "hst", -9: "akst hdt", -8: "akdt", -7: "mst pdt", -6: "mdt", -5: "est", -4: "edt", -3.5: "nst",
    -3: "brt art", -2.5: "ndt", -2: "brst", 0: "utc gmt wet", 1: "cet met mez west wat",
    2: "cest mest mesz eet sast cat", 3: "eest msk eat idt trt", 5: "pkt", 5.75: "npt", 7: "wib ict",
    8: "hkt sgt awst wita myt pht", 9: "jst kst wit", 9.5: "acst", 10: "aest", 10.5: "acdt", 11: "aedt",
    12: "nzst", 13: "nzdt",
}  # fmt: skip
_CLEAR = {name: hours for hours, names in _NAMES_BY_OFFSET.items() for name in names.split()}
# Each of these names several zones. The usual one is taken, and the user is told.
AMBIGUOUS = {
    "cst": -6,
    "cdt": -5,
    "pst": -8,
    "ast": -4,
    "adt": -3,
    "bst": 1,
    "ist": 5.5,
    "gst": 4,
    "sst": -11,
}
_EPOCH = datetime.datetime(1899, 12, 30)


def offsets(name: str, days: np.ndarray) -> np.ndarray:
    """The hours east of UTC of a lower-case zone, at local times given as serial numbers. NaN if unknown."""
    if "/" not in name or name not in _regions():  # it is not a region such as europe/paris
        return np.full(len(days), (_CLEAR | AMBIGUOUS).get(name, np.nan), float)
    zone = zoneinfo.ZoneInfo(_regions()[name])
    hours = np.full(len(days), np.nan)
    for at in np.flatnonzero(np.abs(days) < 600_000):  # the years that Python has
        offset = zone.utcoffset(_EPOCH + datetime.timedelta(seconds=round(days[at] * 86400)))
        hours[at] = (offset or datetime.timedelta()).total_seconds() / 3600
    return hours


@cache
def _regions() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}
