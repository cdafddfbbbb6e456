"""The distinct values of a column, so that work is done once for each and not for every row.

Both functions number the values in the order of their first rows, through a hash table of 6 bytes a row.
Arrow's `dictionary_encode` does the same, but takes about 100 bytes for each distinct value.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dptrain.machine_code import compiled, read_only

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # odd, and with its bits well mixed
_BASE = np.uint64(257)
_ONE = np.uint64(1)
_POSITIVE = 2**31 - 1
_HALF = np.uint64(32)
_TEXTS = f"{read_only('uint8')}, {read_only('int64')}"  # their letters and their ends
_TABLE = "int32[::1], int64"
_ALL_PRESENT = np.zeros(0, bool)


def distinct_numbers(numbers: np.ndarray, present: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct value, and each row's place among those values. Both are int32.

    `numbers` take 8 bytes each, and are compared bit by bit. The rows that are not `present` share one value.
    """
    words = np.ascontiguousarray(numbers).view(np.uint64)
    first_rows = np.empty(len(words), np.int32)
    codes = np.empty(len(words), np.int32)
    present = _ALL_PRESENT if present is None else present
    count = _number_words(words, present, *_empty_table(len(words)), first_rows, codes)
    return first_rows[:count].copy(), codes


def distinct_texts(chunks: Iterable[pa.Array], rows: int) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts as large_string, and each row's place among them as int32.

    The `chunks` are large_string or large_binary, without nulls, and have that many `rows` together.
    """
    table = _empty_table(rows)
    codes = np.empty(rows, np.int32)
    ends = np.zeros(rows + 1, np.int64)  # of the distinct texts in `letters`, after a first 0
    letters = np.empty(0, np.uint8)
    count = 0
    row = 0
    for chunk in chunks:
        if row + len(chunk) > rows:
            raise ValueError(f"the chunks have more than {rows} rows")
        new_ends, new_letters = text_buffers(chunk)
        needed = ends[count] + new_ends[-1] - new_ends[0]
        if needed > len(letters):
            letters.resize(max(needed, len(letters) * 5 // 4), refcheck=False)
        count = _number_texts(new_letters, new_ends, *table, letters, ends, count, codes[row:])
        row += len(chunk)
    if row != rows:
        raise ValueError(f"the chunks have {row} rows, and not {rows}")
    letters.resize(ends[count], refcheck=False)
    ends.resize(count + 1, refcheck=False)
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(letters)), codes


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The `ends` and `letters` of large texts, of which text i is letters[ends[i] : ends[i + 1]]."""
    if not (pa.types.is_large_string(texts.type) or pa.types.is_large_binary(texts.type)):
        raise TypeError(f"texts must be large_string or large_binary, not {texts.type}")
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, ends, letters = texts.buffers()
    return (
        np.frombuffer(ends, np.int64, len(texts) + 1, offset=8 * texts.offset),
        np.frombuffer(letters or b"", np.uint8),
    )


def _empty_table(rows: int) -> tuple[np.ndarray, int]:
    """The slots, of which a third or more stay empty, and the bits of each that hold its value's number.

    That number counts from 1, so an empty slot is 0. The other bits are some of the value's hash, which
    spare nearly all comparisons with other values.
    """
    if rows >= 2**31:
        raise ValueError(f"{rows} rows cannot be numbered in 32 bits")
    return np.zeros(rows * 3 // 2 + 2, np.int32), 2 ** rows.bit_length() - 1


@compiled(f"int64({read_only('uint64')}, {read_only('boolean')}, {_TABLE}, int32[::1], int32[::1])")
def _number_words(
    words: np.ndarray,
    present: np.ndarray,
    table: np.ndarray,
    mask: int,
    first_rows: np.ndarray,
    codes: np.ndarray,
) -> int:
    count = 0
    absent_code = -1
    for row in range(len(words)):
        if len(present) and not present[row]:
            if absent_code < 0:
                absent_code = count
                first_rows[count] = row
                count += 1
            codes[row] = absent_code
            continue
        word = words[row]
        mixed = (word ^ (word >> _HALF)) * _SPREAD
        slot = np.int64(((mixed >> _HALF) * np.uint64(len(table))) >> _HALF)
        mark = np.int64(mixed >> _ONE) & _POSITIVE & ~mask
        while table[slot]:
            if table[slot] & ~mask == mark and words[first_rows[(table[slot] & mask) - 1]] == word:
                break
            slot = slot + 1 if slot + 1 < len(table) else np.int64(0)
        if not table[slot]:
            first_rows[count] = row
            count += 1
            table[slot] = mark | count
        codes[row] = (table[slot] & mask) - 1
    return count


@compiled(f"int64({_TEXTS}, {_TABLE}, uint8[::1], int64[::1], int64, int32[::1])")
def _number_texts(
    new_letters: np.ndarray,
    new_ends: np.ndarray,
    table: np.ndarray,
    mask: int,
    letters: np.ndarray,
    ends: np.ndarray,
    count: int,
    codes: np.ndarray,
) -> int:
    """Number the new texts, and add those that are not among the `count` known ones. Returns the new count.

    The indices are unsigned, which spares each of them Numba's test for a negative one.
    """
    hashes = np.empty(len(new_ends) - 1, np.uint64)
    for row in range(len(hashes)):  # With this loop apart, the next can wait for several slots at once.
        mixed = _ONE
        for at in range(np.uint64(new_ends[row]), np.uint64(new_ends[row + 1])):
            mixed = mixed * _BASE + np.uint64(new_letters[at])
        hashes[row] = (mixed ^ (mixed >> _HALF)) * _SPREAD
    for row, mixed in enumerate(hashes):
        start = np.uint64(new_ends[row])
        length = np.uint64(new_ends[row + 1] - new_ends[row])
        slot = np.int64(((mixed >> _HALF) * np.uint64(len(table))) >> _HALF)
        mark = np.int64(mixed >> _ONE) & _POSITIVE & ~mask
        while table[slot]:
            if table[slot] & ~mask == mark:
                number = table[slot] & mask
                known = np.uint64(ends[number - 1])
                if np.uint64(ends[number]) - known == length:
                    differences = 0
                    for at in range(length):
                        differences |= letters[known + at] ^ new_letters[start + at]
                    if not differences:
                        break
            slot = slot + 1 if slot + 1 < len(table) else np.int64(0)
        if not table[slot]:
            end = np.uint64(ends[count])
            for at in range(length):
                letters[end + at] = new_letters[start + at]
            count += 1
            ends[count] = end + length
            table[slot] = mark | count
        codes[row] = (table[slot] & mask) - 1
    return count
