"""The values that are plain numbers, such as 12 or -0.5, which most of a large table is made of.

A plain number has up to 15 digits without a leading zero, perhaps a minus before them, and perhaps a point
and up to 24 more digits after them. Its value and its Shape tell all that the readers need, so no pattern is
tried on it. A number that a file stores as such is plain only if the text that Arrow would write for it is.
"""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from dptrain.formats.distinct import text_buffers
from dptrain.machine_code import compiled, read_only

_MOST_DIGITS = 15
_MOST_DECIMALS = 24
_WITHOUT_EXPONENT = (1e-6, 1e10)  # Arrow writes a float of any other size with one
_MINUS, _POINT, _ZERO, _NINE = b"-.09"


class Shape(IntEnum):
    """How a value is written."""

    NOT_PLAIN = 0
    WHOLE = 1
    FRACTION = 2
    MAYBE_THOUSANDS = 3  # such as 1.234, whose point could mark thousands


def shapes_of(stored: pa.Array) -> np.ndarray:
    """uint8: the Shape of each text, 64-bit integer or 64-bit float. A null is not plain."""
    if pa.types.is_large_string(stored.type):
        shapes = np.zeros(len(stored), np.uint8)
        ends, letters = text_buffers(stored)
        _find_shapes(letters, ends, shapes)
        return shapes
    sizes = np.abs(_as_floats(stored))
    if pa.types.is_integer(stored.type):
        return (sizes < 10**_MOST_DIGITS).astype(np.uint8)
    smallest, beyond = _WITHOUT_EXPONENT
    is_plain = ((sizes >= smallest) & (sizes < beyond)) | (sizes == 0)
    sizes = np.where(is_plain, sizes, 0)
    is_fraction = sizes != np.floor(sizes)
    # The division is rounded as reading the text would be, so this finds just the texts with so few decimals.
    has_three_decimals = (np.rint(sizes * 1000) / 1000 == sizes) & (np.rint(sizes * 100) / 100 != sizes)
    return is_plain.astype(np.uint8) + is_fraction + (has_three_decimals & (sizes > 1) & (sizes < 1000))


def numbers_of(stored: pa.Array, shapes: np.ndarray) -> np.ndarray:
    """float64: the value of each plain number, and NaN for the others."""
    is_plain = shapes.astype(bool)
    if not pa.types.is_large_string(stored.type):
        return np.where(is_plain, _as_floats(stored), np.nan)
    ends, letters = map(pa.py_buffer, text_buffers(stored))
    validity = pa.py_buffer(np.packbits(is_plain, bitorder="little"))
    return _as_floats(pa.LargeStringArray.from_buffers(len(stored), ends, letters, validity))


def _as_floats(values: pa.Array) -> np.ndarray:
    if not pa.types.is_float64(values.type):
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


@compiled(f"void({read_only('uint8')}, {read_only('int64')}, uint8[::1])")
def _find_shapes(letters: np.ndarray, ends: np.ndarray, shapes: np.ndarray) -> None:
    for place in range(len(shapes)):
        start = ends[place]
        end = ends[place + 1]
        if end - start > _MOST_DIGITS + _MOST_DECIMALS + 2:
            continue
        if start < end and letters[start] == _MINUS:
            start += 1
        others = 0  # the letters that are no digits
        point = end
        for at in range(np.uint64(start), np.uint64(end)):
            if not _ZERO <= letters[at] <= _NINE:
                others += 1
                point = np.int64(at)
        digits = point - start
        decimals = end - point - 1
        if not 1 <= digits <= _MOST_DIGITS or (digits > 1 and letters[start] == _ZERO):
            continue
        if others == 0:
            shapes[place] = Shape.WHOLE.value
        elif others == 1 and letters[point] == _POINT and 1 <= decimals <= _MOST_DECIMALS:
            maybe_thousands = decimals == 3 and digits <= 3 and letters[start] != _ZERO
            shapes[place] = Shape.MAYBE_THOUSANDS.value if maybe_thousands else Shape.FRACTION.value
