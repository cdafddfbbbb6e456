"""What the side of a table's row is drawn from: its own input cells, and nothing that other rows decide.

A column's type, unit and spelling come from all its cells. So each cell is reduced alone, to a form that all
its readings share. The split is then the same however the file spells its values, and one more row moves no
other. The form may be coarse, since rows that share it only fall on the same side.

Saved runs depend on these forms. A change to them, or to what counts as a date, needs a new `source.SPLIT`.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.labels import fold
from dptrain.data.tabular.dates import read_dates
from dptrain.data.tabular.grid import Cells, flags
from dptrain.data.tabular.records import Records
from dptrain.data.tabular.values import Values, digest
from dptrain.data.units import RowKey

_NUMBER = r"^\PL*?(?P<digits>\d(?:[\d.,' ]*\d)?)(?:e[-+]?\d+)?\PL*(?:\pL[\pL/°]{0,7}[23]?)?$"
_DIGITS_KEPT = 7  # as many as float32 holds
_EPOCH = np.datetime64("1899-12-30")
_BLOCK = 4096


def row_keys(records: Records, values: Values) -> Iterator[RowKey]:
    """For each row, a digest of its reduced input cells, and one that only its exact copies have."""
    grid = records.grid
    forms = [(grid.columns[at], _forms(grid.columns[at], values.missing(at, True))) for at in records.inputs]
    used = [grid.columns[at].codes for at in (*records.inputs, *records.labels)]
    for start in range(0, len(grid), _BLOCK):
        block = slice(start, start + _BLOCK)
        reduced = np.stack([form[cells.codes[block]] for cells, form in forms], axis=1).astype("<u8")
        for row, codes in zip(reduced, np.stack([codes[block] for codes in used], axis=1), strict=True):
            # Without a header, an empty last column is no column until some row fills it.
            yield _short(row.tobytes().rstrip(b"\0")), _short(codes.tobytes())


def _short(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def _forms(cells: Cells, missing: np.ndarray) -> np.ndarray:
    """uint64 [distinct values]: 0 if missing, a number's or a date's leading digits, or a text's digest."""
    month_first, day_first = read_dates(cells)
    days = np.fmin(month_first, day_first)
    parts = pc.extract_regex(cells.plain, _NUMBER)
    numeric = flags(parts.is_valid())
    digits = pc.utf8_trim(pc.replace_substring_regex(parts.field("digits"), r"\D", ""), "0")
    leading = pc.utf8_rpad(pc.utf8_slice_codeunits(digits.fill_null(""), 0, _DIGITS_KEPT), _DIGITS_KEPT, "0")
    forms = leading.cast(pa.uint64()).to_numpy() + np.uint64(1)
    dated = ~np.isnan(days)
    forms[dated] = _either_order(days[dated])
    words = np.flatnonzero(~numeric & ~dated)
    forms[words] = [digest(fold(text)) for text in cells.values.take(words).to_pylist()]
    forms[missing] = 0
    return forms


def _either_order(days: np.ndarray) -> np.ndarray:
    """A number for each moment, which is the same for the 1st of February and the 2nd of January."""
    whole = np.floor(days)
    dates = _EPOCH + whole.astype("timedelta64[D]")
    months = dates.astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)
    day = (dates - months).astype(np.int64)
    minute = np.rint((days - whole) * 86400).astype(np.int64) // 60
    return (
        (((year + 2000) * 32 + np.minimum(day, month)) * 32 + np.maximum(day, month)) * 1500 + minute
    ).astype(np.uint64)
