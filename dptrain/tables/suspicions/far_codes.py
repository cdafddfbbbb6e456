"""Codes for a missing value, such as 99 among answers from 1 to 5, that could be real in another column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.findings import Finding
from dptrain.findings.about_readings import LikelyMissingCodes
from dptrain.formats.cells import flags
from dptrain.tables.dates import DAY_ZERO
from dptrain.tables.suspicions.suspect import Suspect

# 7, 8 and 9; 66, 77, 88 and 95 to 99; their like with more digits; and 99.9 and its like.
_HIGH_CODES = np.array(
    [7, 8, 9]
    + [int(digit * length) for digit in "678" for length in range(2, 10)]
    + [10**length - less for length in range(2, 11) for less in range(1, 6)]
    + [float("9" * length + ending) for length in range(2, 7) for ending in (".9", ".99")]
)
_NUMBER_CODES = np.concatenate([_HIGH_CODES, -_HIGH_CODES, -np.arange(1, 7)])

# The first and the last dates of spreadsheets, databases and statistics programs, and others that clerks use.
_PLACEHOLDERS = (
    "0001-01-01 1582-10-14 1753-01-01 1800-01-01 1840-12-31 1899-12-30 1899-12-31 1900-01-01 1901-01-01 "
    "1904-01-01 1960-01-01 1970-01-01 2099-01-01 2099-12-31 2100-01-01 2999-01-01 2999-12-31 3000-01-01 "
    "4712-12-31 9999-01-01 9999-09-09 9999-12-31"
)
_DATE_CODES = (np.array(_PLACEHOLDERS.split(), "datetime64[D]") - DAY_ZERO).astype(float)

_TAIL = 0.005  # the share of the other values at each end that may be slips, and so do not count
_FEWEST_CELLS = 3
_LEAST_GAP = 3  # so that 8 is no code beside 4 and 6
_WIDEST_SCALE_THROUGH_ZERO = 10  # -1 belongs to a scale that ends below this, such as one from -1 to 3


def among_numbers(suspect: Suspect) -> Iterator[Finding]:
    """Usual codes beyond a gap as wide as the others' range, or below values that are never negative."""
    is_code = flags(pc.is_in(suspect.parsed, pa.array(_NUMBER_CODES)))
    usual = _usual_range(suspect, is_code)
    if usual is None:
        return
    low, high = usual
    far = _beyond_a_gap(suspect.parsed, is_code, low, high, gap=max(high - low, _LEAST_GAP))
    negative = is_code & (suspect.parsed < 0)
    if low >= 0 and negative.any():
        steps_to_zero = suspect.parsed[negative].max() == -1 and high < _WIDEST_SCALE_THROUGH_ZERO
        if not steps_to_zero and not _tails_off(suspect) and not (suspect.parsed[~is_code] < 0).any():
            far |= negative
    if np.isin(suspect.parsed[far], (7, 8)).all():  # without a 9, these are more likely a dose or a count
        return
    yield from _findings(suspect, far)


def _tails_off(suspect: Suspect) -> bool:
    """Whether 0, -1, -2 and -3 are ever rarer, as in a quantity that can dip below zero."""
    counts = [suspect.cells.counts[suspect.parsed == value].sum() for value in (0, -1, -2, -3)]
    return counts[0] > counts[1] > counts[2] > counts[3] > 0


def among_dates(suspect: Suspect) -> Iterator[Finding]:
    """Placeholders that lie at least a tenth of the other dates' range, and two years, from all of them."""
    is_code = np.isin(np.floor(suspect.parsed), _DATE_CODES)
    usual = _usual_range(suspect, is_code)
    if usual is not None:
        low, high = usual
        yield from _findings(
            suspect, _beyond_a_gap(suspect.parsed, is_code, low, high, gap=max((high - low) / 10, 730))
        )


def _usual_range(suspect: Suspect, is_code: np.ndarray) -> tuple[float, float] | None:
    """The range of the values that are no codes. None if codes are few, or the others hardly differ."""
    others = ~is_code & ~np.isnan(suspect.parsed)
    if suspect.cells.counts[is_code].sum() < _FEWEST_CELLS or not others.any():
        return None
    order = np.argsort(suspect.parsed[others])
    reached = suspect.cells.counts[others][order].cumsum()
    ends = np.searchsorted(reached, [_TAIL * reached[-1], (1 - _TAIL) * reached[-1]])
    low, high = suspect.parsed[others][order[ends]]
    return (low, high) if low < high else None


def _beyond_a_gap(parsed: np.ndarray, is_code: np.ndarray, low: float, high: float, gap: float) -> np.ndarray:
    """The codes that no chain of steps shorter than `gap` joins to the range from `low` to `high`."""
    far = np.zeros(len(parsed), bool)
    for outward, edge in ((parsed, high), (-parsed, -low)):
        chain = np.unique(np.append(outward[is_code & (outward > edge)], edge))
        breaks = np.flatnonzero(np.diff(chain) >= gap)
        if len(breaks):
            far |= is_code & (outward > chain[breaks[0]])
    return far


def _findings(suspect: Suspect, far: np.ndarray) -> Iterator[Finding]:
    if suspect.bounds is not None:  # the user has said that values within them are real
        far = far & ((suspect.parsed < suspect.bounds[0]) | (suspect.parsed > suspect.bounds[1]))
    if suspect.cells.counts[far].sum() < _FEWEST_CELLS:
        return
    codes = tuple(sorted(suspect.cells.texts(np.flatnonzero(far)).to_pylist()))
    remark = LikelyMissingCodes(suspect.flagged(far), suspect.setting, codes)
    yield suspect.values.doubts.weigh(remark, suspect.rows(far))
