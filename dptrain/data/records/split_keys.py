"""The key whose hash puts a table's row on the training side or on the test side.

Privacy: the accounting assumes that adding a row adds it to one side, and moves no other row. So a row's key
may depend on its own cells alone. Its parsed values would not do, because a column's type, unit and spelling
are decided from all of its cells: one more row could change how the others are read, and move them across the
split.

Each cell is therefore reduced alone, to a *form* that all its possible readings share. 01/02/2024 has one
form whether it is read day first or month first, and so has 1,234 whatever its comma means. A form may be
coarse, since all that follows for rows with equal forms is that they fall on the same side.

Saved runs depend on these forms. A change to them, or to what counts as a date, needs a new `encoding.SPLIT`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.estimates.row_blocks import row_blocks
from dptrain.data.records.record_files import Records
from dptrain.data.split import KeyArrays, digests
from dptrain.formats.cells import Cells, flags
from dptrain.formats.grid import name_key, side_by_side
from dptrain.tables.category_names import digest
from dptrain.tables.dates import read_dates
from dptrain.tables.values import Values
from dptrain.user_text import fold

# Digits, with anything but letters around them, and perhaps a short unit such as mg/dl at the end.
_NUMBER = (
    r"^\PL*?(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?)(?:e\+?(?P<exponent>-?\d{1,3}))?"
    r"\PL*(?:\pL[\pL/°]{0,7}[23]?)?$"
)
# The same for ASCII texts. Unicode's letters take far longer to compile than most columns take to match.
_ASCII_NUMBER = _NUMBER.replace(r"\PL", "[^a-zA-Z]").replace(r"[\pL", "[a-zA-Z").replace(r"\pL", "[a-zA-Z]")
_NEGATIVE = "^\\D*[-(\u2212\u2013]|\\d-"  # a minus or a bracket before the digits, or a minus after them
# No date looks like this, and a code such as P0042 is no number.
_CODE = r"^[A-Za-z]+[-_]?\d+$"
_DIGITS_KEPT = 7  # as many as float32 holds
_EXACT_LENGTH = 15  # A longer text may be read as the same float as a shorter one that it is just below.
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly
_EPOCH = np.datetime64("1899-12-30")


def row_keys(records: Records, values: Values, with_labels: bool, groups: list[int]) -> KeyArrays:
    """For each row, the key that its side is drawn from, and a digest that only its exact copies share.

    Without `with_labels`, all the rows with equal inputs fall on one side, however many they are. `groups`
    are the columns of dataset.groups.
    """
    return KeyArrays(side_keys(records, values, with_labels), _copy_digests(records, groups))


def side_keys(records: Records, values: Values, with_labels: bool) -> np.ndarray:
    """uint64 [rows]: the sum over each row's cells of a hash of the cell's form and its column's name.

    A missing cell adds nothing. So a row that brings a new column, as in a JSON file, changes no other key.
    """
    grid = records.grid
    columns = records.inputs + records.labels if with_labels else records.inputs

    def terms_of(column: int) -> np.ndarray:
        """One term for each row."""
        cells = grid.columns[column]
        name = np.uint64(digest(name_key(grid.names[column]) if grid.names else str(column)))
        terms = cells.each(lambda block: _mixed(_mixed(_forms(block)) ^ name))
        # Every mark of a missing quantity counts, since whether the column holds one depends on other rows.
        terms[values.missing(column, quantity=True)] = 0
        return terms[cells.codes]

    keys = np.zeros(len(grid), "<u8")
    for terms in side_by_side(terms_of, columns, len(grid)):
        keys += terms
    return keys


def _copy_digests(records: Records, groups: list[int]) -> np.ndarray:
    """uint64 [rows]: equal for rows that are equal in every cell that the run reads.

    A cell's code depends on the other rows. That is harmless, since these digests are only compared with
    each other, to count copies, and are never hashed into a side.
    """
    copies = np.zeros(len(records.grid), "<u8")
    columns = [records.grid.columns[column] for column in records.inputs + records.labels + groups]
    for block in row_blocks(len(copies), width=8):  # which stays in the processor's cache
        for cells in columns:
            copies[block] = _mixed(copies[block] + cells.codes[block].astype(np.uint64))
    return copies


def _mixed(words: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit word: the output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    words = words.copy()
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def _forms(cells: Cells) -> np.ndarray:
    """uint64 [distinct values]: each one's form as a date, or else as a number, or else its text's digest."""
    forms, is_settled = _plain_forms(cells)
    unsettled = np.flatnonzero(~is_settled)
    if len(unsettled):
        forms[unsettled] = _any_forms(Cells(cells.texts(unsettled)))
    return cells.for_words(_forms_of_words, forms)


def _forms_of_words(words: Cells) -> np.ndarray:
    is_code = flags(pc.match_substring_regex(words.values, _CODE))
    if not is_code.any():
        return _any_forms(words)
    forms = np.zeros(words.distinct, np.uint64)
    forms[is_code] = digests(words.plain.filter(is_code).cast(pa.large_binary()).to_pylist())
    if not is_code.all():
        forms[~is_code] = _any_forms(Cells(words.values.filter(~is_code)))
    return forms


def _any_forms(cells: Cells) -> np.ndarray:
    """The forms of any texts. `_forms` takes a quicker way to the same result for the commonest two kinds."""
    forms, is_number = _number_forms(cells.plain)
    days = np.fmin(*read_dates(cells))  # whichever of its two readings is a date; the earlier if both are
    is_date = ~np.isnan(days)
    forms[is_date] = _date_forms(days[is_date])
    words = np.flatnonzero(~is_number & ~is_date)
    forms[words] = [digest(fold(text)) for text in cells.values.take(words).to_pylist()]
    return forms


def _plain_forms(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """What `_number_forms` gives for the plain numbers, from their values; and where that is beyond doubt.

    Reading a text rounds it, and rounding keeps the order. So a text lies between the same two numbers of
    seven digits as its value does, unless that value equals one of them.
    """
    numbers = cells.numbers
    is_counted = np.abs(numbers) > 0
    sizes = np.where(is_counted, np.abs(numbers), 1.0)
    power = np.floor(np.log10(sizes)).astype(np.int64) + 1
    shift = _DIGITS_KEPT - power
    up = _POWERS_OF_TEN.take(shift, mode="clip")
    down = _POWERS_OF_TEN.take(-shift, mode="clip")
    leading = np.rint(sizes * up / down)
    nearest = leading / up * down
    leading -= nearest > sizes
    # The logarithm can be off just beside a power of ten. Then there are too many or too few digits.
    is_settled = (leading >= 10 ** (_DIGITS_KEPT - 1)) & (leading < 10**_DIGITS_KEPT)
    is_settled &= shift < len(_POWERS_OF_TEN)
    if cells.is_text:  # The text of a stored number is the shortest that there is.
        is_settled &= (nearest != sizes) | (pc.binary_length(cells.values).to_numpy() <= _EXACT_LENGTH)
    forms = _packed(leading.astype(np.int64) * is_counted, power, numbers < 0)
    return forms, is_settled | ~is_counted


def _leading(significant: pa.Array) -> np.ndarray:
    """The first digits of each text as a number, filled up with zeros."""
    first_digits = pc.utf8_slice_codeunits(significant, 0, _DIGITS_KEPT)
    return pc.ascii_rpad(first_digits, _DIGITS_KEPT, "0").cast(pa.int64()).to_numpy()


def _number_forms(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Each number's leading digits, sign and power of ten as one uint64, and which texts are numbers.

    The power is taken modulo 3, so that 1,234 has one form whether its comma marks thousands or decimals.
    """
    all_ascii = pc.all(pc.string_is_ascii(texts)).as_py()  # the two patterns agree on any such text
    parts = pc.extract_regex(texts, _ASCII_NUMBER if all_ascii else _NUMBER)
    written = parts.field("digits").fill_null("")
    exponent = parts.field("exponent").fill_null("")
    significant = pc.utf8_ltrim(pc.replace_substring_regex(written, r"\D", ""), "0")
    decimals = pc.replace_substring_regex(written, r"^[^.,]*$|^.*[.,]|\D", "")  # after the last mark
    power = pc.utf8_length(significant).to_numpy() - pc.utf8_length(decimals).to_numpy()
    power = power + pc.if_else(pc.equal(exponent, ""), "0", exponent).cast(pa.int64()).to_numpy()
    is_negative = flags(pc.match_substring_regex(texts, _NEGATIVE))
    return _packed(_leading(significant), power, is_negative), flags(parts.is_valid())


def _packed(leading: np.ndarray, power: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    """A number's form. Zero has one form, whatever its sign and its decimals."""
    forms = (3 * leading + power % 3) * 2 + is_negative
    return np.where(leading == 0, 0, forms).astype(np.uint64)


def _date_forms(days: np.ndarray) -> np.ndarray:
    """A uint64 for each moment, to the minute, which stays the same if its day and its month are swapped."""
    whole_days = np.floor(days)
    dates = _EPOCH + whole_days.astype("timedelta64[D]")
    months = dates.astype("datetime64[M]")
    year, month = np.divmod(months.astype(np.int64), 12)  # the year counts from 1970, and the month from 0
    day = (dates - months).astype(np.int64)  # from 0
    minute = np.rint((days - whole_days) * 86400).astype(np.int64) // 60
    date = ((year + 2000) * 32 + np.minimum(day, month)) * 32 + np.maximum(day, month)
    return (date * 1500 + minute).astype(np.uint64)
