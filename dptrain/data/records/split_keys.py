"""What the side of a table's row is drawn from: its own cells, and nothing that other rows decide.

A column's type, unit and spelling come from all its cells. So each cell is reduced alone, to a form that all
its readings share. The split is then the same however the file spells its values, and one more row moves no
other. The form may be coarse, since rows that share it only fall on the same side.

Saved runs depend on these forms. A change to them, or to what counts as a date, needs a new `source.SPLIT`.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.records.record_files import Records
from dptrain.data.split import RowKey
from dptrain.formats.grid import Cells, flags, name_key
from dptrain.tables.dates import read_dates
from dptrain.tables.values import Values, digest
from dptrain.user_text import fold

_NUMBER = (
    r"^\PL*?(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?:e\+?(?P<exponent>-?\d{1,3}))?"
    r"\PL*(?:\pL[\pL/°]{0,7}[23]?)?$"
)
# The same for ASCII texts. Unicode's letters take far longer to compile than most columns take to match.
_ASCII_NUMBER = _NUMBER.replace(r"\PL", "[^a-zA-Z]").replace(r"[\pL", "[a-zA-Z").replace(r"\pL", "[a-zA-Z]")
_NEGATIVE = "^\\D*[-(\u2212\u2013]|\\d-"
_DIGITS_KEPT = 7  # as many as float32 holds
_EPOCH = np.datetime64("1899-12-30")


def row_keys(records: Records, values: Values, with_labels: bool) -> Iterator[RowKey]:
    """For each row, a digest of its reduced cells, and one that only its exact copies have.

    Without `with_labels`, all the rows with equal inputs would fall together, however many they are.
    """
    grid = records.grid
    coins = np.zeros(len(grid), "<u8")
    for at in records.inputs + (records.labels if with_labels else []):
        cells, column = grid.columns[at], digest(name_key(grid.names[at]) if grid.names else str(at))
        # A sum to which a missing cell adds nothing. One row that brings a column then changes no other.
        terms = _mixed(_mixed(_forms(cells)) ^ np.uint64(column))
        coins += np.where(values.missing(at, True), np.uint64(0), terms)[cells.codes]
    copies = np.zeros(len(grid), "<u8")
    for at in records.inputs + records.labels:
        copies = _mixed(copies + grid.columns[at].codes.astype(np.uint64))
    yield from ((coin.tobytes(), copy.tobytes()) for coin, copy in zip(coins, copies, strict=True))


def _mixed(words: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit word: the output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def _forms(cells: Cells) -> np.ndarray:
    """uint64 [distinct values]: each one's form as a date, or else as a number, or else its text's digest."""
    forms, numeric = _number_forms(cells.plain)
    days = np.fmin(*read_dates(cells))
    dated = ~np.isnan(days)
    forms[dated] = _either_order(days[dated])
    words = np.flatnonzero(~numeric & ~dated)
    forms[words] = [digest(fold(text)) for text in cells.values.take(words).to_pylist()]
    return forms


def _number_forms(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each number's leading digits, sign and power of ten as one uint64, and which texts are numbers.

    The power is taken modulo 3, so that 1,234 has one form whether its comma marks thousands or decimals.
    """
    parts = pc.extract_regex(texts, _ASCII_NUMBER if pc.all(pc.string_is_ascii(texts)).as_py() else _NUMBER)
    written, exponent = (parts.field(name).fill_null("") for name in ("digits", "exponent"))
    digits = pc.utf8_ltrim(pc.replace_substring_regex(written, r"\D", ""), "0")
    decimals = pc.replace_substring_regex(written, r"^[^.,]*$|^.*[.,]|\D", "")
    power = pc.utf8_length(digits).to_numpy() - pc.utf8_length(decimals).to_numpy()
    power = power + pc.if_else(pc.equal(exponent, ""), "0", exponent).cast(pa.int64()).to_numpy()
    leading = pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, _DIGITS_KEPT), _DIGITS_KEPT, "0")
    size = leading.cast(pa.int64()).to_numpy()
    forms = (3 * size + power % 3) * 2 + flags(pc.match_substring_regex(texts, _NEGATIVE))
    return np.where(size, forms, 0).astype(np.uint64), flags(parts.is_valid())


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
