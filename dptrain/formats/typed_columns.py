"""Columns and cells whose file gives them a type. Values become text, so one set of rules reads them."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats.grid import CATEGORY, NUMBER, TEXT, Cells
from dptrain.formats.nonanswers import is_nonanswer

# The types of single cells, in a format such as xlsx or JSON. NO_CELL, for an empty one, must stay the last.
OTHER_CELL, NUMBER_CELL, TEXT_CELL, NO_CELL = range(4)
_LONGEST_NONANSWER = 19  # characters
_NUMBER_TESTS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)


def declared_by(arrow_type: pa.DataType) -> str | None:
    """What an Arrow type says that its column holds: CATEGORY, NUMBER, TEXT, or None."""
    if pa.types.is_dictionary(arrow_type) or pa.types.is_boolean(arrow_type):
        return CATEGORY
    if any(is_number(arrow_type) for is_number in _NUMBER_TESTS):
        return NUMBER
    if arrow_type in (pa.string(), pa.large_string(), pa.string_view()):
        return TEXT
    return None


def by_majority(cells: Cells, cell_types: np.ndarray) -> Cells:
    """The column, declared as NUMBER or TEXT if most of its filled cells have that type in `cell_types`.

    A word such as NA does not count, since it stands for a missing number as well as a missing text.
    """
    nonanswers = [
        len(text) <= _LONGEST_NONANSWER and is_nonanswer(text.lower()) for text in cells.values.to_pylist()
    ]
    answered = ~np.array(nonanswers, bool)[cells.codes]
    counts = np.bincount(cell_types[answered], minlength=NO_CELL)[:NO_CELL]
    for declared, cell_type in ((NUMBER, NUMBER_CELL), (TEXT, TEXT_CELL)):
        if 2 * counts[cell_type] > counts.sum():
            return cells.declared_as(declared)
    return cells.declared_as(None)


def float_texts(numbers: np.ndarray, single_precision: bool = False) -> pa.Array:
    """Whole numbers with all their digits, and the others in the fewest that give the stored value."""
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
    fractions = pa.array(numbers.astype(np.float32) if single_precision else numbers)
    return pc.if_else(whole, integers.cast(pa.large_string()), fractions.cast(pa.large_string()))


def datetime_text(moment: datetime.datetime) -> str:
    """The moment in ISO 8601, without the time if that is midnight."""
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def duration_texts(counts: np.ndarray, counts_a_day: int) -> pa.Array:
    """Durations as in "1.5 days". A length has the same text in whichever unit it is counted."""
    whole_days, rest = np.divmod(np.abs(counts), counts_a_day)
    days = float_texts(np.sign(counts) * (whole_days + rest / counts_a_day))
    return pc.binary_join_element_wise(days, *pa.array(["days", " "], pa.large_string()))
