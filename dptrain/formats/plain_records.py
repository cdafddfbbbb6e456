"""The quick way through delimited text in which each line is one full record, as nearly all large files are.

pyarrow.csv splits the lines, but only after a check that it will split them as line_splitting.py does. With
anything else in the file, such as a ragged row or a stray quote, that module reads it and names the fault.
Both must give the same cells, since one person's row decides which of them reads the others.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dptrain.errors import DptrainError
from dptrain.formats.grid import THREADS, Cells, seldom_read, side_by_side
from dptrain.formats.grid_from_rows import cells_of
from dptrain.formats.line_splitting import Dialect
from dptrain.formats.shelf import Shelved
from dptrain.formats.table_top import TableTop
from dptrain.formats.text_lines import TextLines

_BLOCKS_AHEAD = 16  # that are in memory at once
_BYTE_ORDER_MARK = "\ufeff".encode()  # which pyarrow would drop from the start of a block


def read(text: TextLines, dialect: Dialect, top: TableTop) -> tuple[np.ndarray, list[Cells]] | None:
    """Each record's line and the cells of each column, or None if some line is not plainly one record."""
    if top.width < 2 or dialect.separator == " " or not dialect.separator.isascii():
        return None
    length = max(top.width, top.usual_length)  # Each row may end in separators.

    def parsed(block: bytes) -> tuple[list[Shelved[pa.Array]], np.ndarray]:
        if block.startswith(_BYTE_ORDER_MARK) or not _has_plain_quotes(block, dialect):
            raise pa.ArrowInvalid("a line is not plainly one record")
        table = _split(block, dialect.separator, length)
        if any(pc.max(pc.binary_length(column)).as_py() for column in table.columns[top.width :]):
            raise pa.ArrowInvalid("a cell is beyond the last column")
        chunks = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
        return list(map(Shelved, chunks[: top.width])), _filled_lines(block, len(table))

    chunks_by_column: list[list[Shelved[pa.Array]]] = [[] for _ in range(top.width)]
    filled_lines = []
    blocks = text.blocks(skipped_lines=top.first_record_line - 1)
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            while some_blocks := list(pool.map(parsed, islice(blocks, _BLOCKS_AHEAD))):
                for chunks, filled in some_blocks:
                    filled_lines.append(filled)
                    for of_column in chunks_by_column:
                        of_column.append(chunks.pop(0))
        except (pa.ArrowInvalid, DptrainError):
            return None
    if not filled_lines:
        return None
    lines = seldom_read(top.first_record_line + np.flatnonzero(np.concatenate(filled_lines)))
    return lines, list(side_by_side(cells_of, chunks_by_column, len(lines)))


def _has_plain_quotes(block: bytes, dialect: Dialect) -> bool:
    """Whether each cell that starts with a quote is wholly in quotes, and on one line."""
    if b'"' not in block:
        return True
    separator = f"\\x{ord(dialect.separator):02x}"
    never_quoted = separator if dialect.literal else ""
    in_quotes = rf'"(?:[^"\n{never_quoted}]|"")*"'
    bare = rf' *(?:[^" \n{separator}][^\n{separator}]*)?'
    pattern = rf"\A(?:(?:{in_quotes}|{bare})[\n{separator}])*\z"
    return pc.match_substring_regex(pa.scalar(block, pa.large_binary()), pattern).as_py()


def _split(block: bytes, separator: str, length: int) -> pa.Table:
    """The cells of the lines that are not empty. It raises ArrowInvalid unless each has `length` of them."""
    names = [str(column) for column in range(length)]
    return pyarrow.csv.read_csv(
        pa.py_buffer(block),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )


def _filled_lines(block: bytes, rows: int) -> np.ndarray:
    """bool [lines]: whether each line of the block is one of its `rows`, and not empty."""
    is_line_end = np.frombuffer(block, np.uint8) == ord("\n")
    if np.count_nonzero(is_line_end) == rows:
        return np.ones(rows, bool)
    return np.diff(np.flatnonzero(is_line_end), prepend=-1) > 1
