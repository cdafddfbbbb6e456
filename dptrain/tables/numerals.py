"""Numbers as people write them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats.cells import Cells, flags
from dptrain.formats.plain_numbers import Shape

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_MONEY = "[$€£¥₹]"
# The parts of a number: a sign (before it, after it, or as brackets), a currency symbol, digits and a unit.
NUMBER_PARTS = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?)(?P<money>{_MONEY}?) ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:e[-+]?\d+)?)(?P<close>\)?)(?P<after>-?)"
    rf"(?P<unit> ?(?:%|{_MONEY}|°[cf]?|[kmc]?[gml])| \pL[\pL/°]*[23]?|)$"
)
_NOT_OF_A_UNIT = re.compile(r"[.,]?\d(?:[\d.,' ]*\d)?\.?(?:e[-+]?\d+)?|[-+() \u2212\u2013]")
_SPELLINGS_OF_UNITS = {
    "years": "year yr yrs y yo y/o",
    "months": "month mo mos mth mths",
    "weeks": "week wk wks",
    "days": "day d",
    "hours": "hour hr hrs h",
    "minutes": "minute min mins",
    "seconds": "second sec secs",
    "kg": "kgs",
    "lb": "lbs",
}
_UNITS = {spelling: unit for unit, others in _SPELLINGS_OF_UNITS.items() for spelling in others.split()}


def usual_unit(unit: str) -> str:
    """One name for the spellings of a unit, such as "days" for "day"."""
    return _UNITS.get(unit, unit)


def read_units(cells: Cells, numbers: np.ndarray) -> np.ndarray | str:
    """The unit or currency of each of the distinct values that are `numbers`; just "" if none has any."""
    marked = numbers & cells.matching(r"[^\d.,' -]")
    if not marked.any():
        return ""
    units = np.full(cells.distinct, "", object)
    texts = cells.plain_texts(np.flatnonzero(marked)).to_pylist()
    units[marked] = [usual_unit(_NOT_OF_A_UNIT.sub("", text)) for text in texts]
    return units[numbers]


def are_ranges(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is a band such as 13-15 or "20 to 29 years"."""
    number = rf"{_MONEY}?\d[\d.,]*"
    return cells.matching(f"^{number} ?(-|\u2013|to) ?{number}( ?[a-z]+|%)?$")


def read_numbers(cells: Cells) -> np.ndarray:
    """Two readings of `cells.values` as numbers: with a decimal point, and with a decimal comma.

    The result is float64 [2, distinct values], with NaN where the value is not a number in that spelling.
    Each value is read alone, whatever its unit.
    """
    return cells.for_words(lambda words: words.once(_written_numbers), cells.each(_plain_numbers))


def _plain_numbers(cells: Cells) -> np.ndarray:
    shapes = cells.shapes
    readings = np.full((2, cells.distinct), np.nan)
    point, comma = readings
    point[:] = cells.numbers
    np.copyto(comma, point, where=shapes == Shape.WHOLE.value)
    thousands = np.flatnonzero(shapes == Shape.MAYBE_THOUSANDS.value)
    comma[thousands] = (point[thousands] * 1000).round()
    return readings


def _written_numbers(words: Cells) -> np.ndarray:
    """Both readings of any texts, which may have thousands marks, brackets, a currency or a unit."""
    readings = np.full((2, words.distinct), np.nan)
    has_digit = flags(pc.match_substring_regex(words.plain, r"\d"))
    if has_digit.any():
        readings[:, has_digit] = _in_both_spellings(words.plain.filter(has_digit))
    return readings


def _in_both_spellings(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    parts = pc.extract_regex(pc.replace_substring_regex(texts, "[\u2212\u2013]", "-"), NUMBER_PARTS)
    opens = flags(pc.equal(parts.field("open"), "("))
    closes = flags(pc.equal(parts.field("close"), ")"))
    minuses = opens.astype(int)  # accountants put a negative number in brackets
    for place in ("sign", "inner", "after"):
        minuses += flags(pc.equal(parts.field(place), "-"))
    valid = flags(parts.is_valid()) & (opens == closes) & (minuses <= 1)
    valid &= ~flags(pc.match_substring_regex(texts, r"\d\. \pL"))  # a numbered answer, as in "1. Yes"
    sign = np.where(valid, np.where(minuses, -1.0, 1.0), np.nan)
    digits = parts.field("digits")
    point = sign * _magnitudes(digits, decimal=".", thousands=",")
    comma = sign * _magnitudes(digits, decimal=",", thousands=".")
    return point, comma


def _magnitudes(digits: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    # Digits are grouped in threes, or in twos before the last three, as in India.
    grouped = rf"^[1-9]\d{{0,2}}(([{thousands}' ]\d{{3}})+|(,\d\d)+,\d{{3}})([{decimal}]\d*)?$"
    in_groups = pc.match_substring_regex(digits, grouped)
    if pc.any(in_groups).as_py():
        digits = pc.if_else(in_groups, pc.replace_substring_regex(digits, f"[{thousands}' ]", ""), digits)
    if decimal == ",":  # a point that is left is no part of a number, so it becomes a letter
        digits = pc.replace_substring(pc.replace_substring(digits, ".", "x"), ",", ".")
    return _floats(pc.if_else(pc.match_substring_regex(digits, _PLAIN), digits, None))


def _floats(texts: pa.Array) -> np.ndarray:
    values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)
