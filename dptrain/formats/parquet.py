"""A Parquet file as a grid."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_files import (
    BytesReadAsEmpty,
    DurationsReadAsNumbers,
    NoDeclaredType,
    TypeReadAsEmpty,
)
from dptrain.formats import arrow_types, parquet_sizes, unpacking
from dptrain.formats.grid import NUMBER, Cells, Grid, check_width, seldom_read, side_by_side
from dptrain.formats.header import Expected
from dptrain.formats.shelf import Shelved
from dptrain.formats.size_limits import Allowance
from dptrain.formats.typed_columns import declared_by, duration_texts

_COUNTS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_CELLS_AT_ONCE = 1 << 22
_BYTES_AT_ONCE = 1 << 26  # of the file's own, once unpacked
_BYTES_READ_AHEAD = 1 << 16  # of each column


@dataclass(frozen=True)
class Piece:
    """What one file has of a column."""

    type: pa.DataType
    chunks: list[Shelved[pa.Array]]

    @classmethod
    def of(cls, values: pa.Array) -> "Piece":
        """The piece of one chunk."""
        return cls(values.type, [Shelved(values)])

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def __iter__(self) -> Iterator[pa.Array]:
        return (chunk.read() for chunk in self.chunks)


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is Parquet, and not text whose first name starts with PAR1."""
    return start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable()


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The file's columns as text cells."""
    rows, named_pieces = load(path, Allowance.of(path), expected.first_reading)
    return as_grid(path, rows, named_pieces, expected.first_reading)


def as_grid(path: Path, rows: int, named_pieces: list[tuple[str, Piece]], first_reading: bool) -> Grid:
    """The grid of whole columns."""

    def as_cells(named: tuple[str, Piece]) -> tuple[Cells, list[Finding]]:
        name, piece = named
        result = column_cells(path, name, [piece], first_reading)
        piece.chunks.clear()  # which frees them
        return result

    columns = []
    findings: list[Finding] = []
    for cells, about_column in side_by_side(as_cells, named_pieces, rows):
        columns.append(cells)
        findings += about_column
    names = [column_name(name) for name, _ in named_pieces]
    lines = seldom_read(np.arange(1, rows + 1))
    return Grid(path, names, columns, lines, findings=tuple(findings), has_schema=True)


def load(path: Path, allowance: Allowance, first_reading: bool) -> tuple[int, list[tuple[str, Piece]]]:
    """The number of rows in one Parquet file, and its columns with their names.

    Under the `first_reading`, special types stay as they are stored.
    """
    source = unpacking.random_access(path)
    try:
        with pq.ParquetFile(source, buffer_size=_BYTES_READ_AHEAD, pre_buffer=False) as file:
            check_width(path, len(file.schema_arrow))
            parquet_sizes.count(source, file.metadata, allowance)
            spans = [leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"]
            tables = _in_parts(file)
            if not first_reading:
                tables = (arrow_types.plain_table(stored, spans) for stored in tables)
            rows, columns = pieces_of(tables)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DptrainError(f"cannot read {path} as Parquet: {brief(error)}") from error
    check_width(path, len(columns))
    return rows, columns


def pieces_of(tables: Iterable[pa.Table]) -> tuple[int, list[tuple[str, Piece]]]:
    """The number of rows in tables of one schema, and their columns with their names."""
    columns: list[tuple[str, Piece]] = []
    rows = 0
    for table in tables:
        columns = columns or [(field.name, Piece(field.type, [])) for field in table.schema]
        for (_, piece), column in zip(columns, table.columns, strict=True):
            piece.chunks.extend(map(Shelved, column.chunks))
        rows += len(table)
    return rows, columns


def _in_parts(file: pq.ParquetFile) -> Iterator[pa.Table]:
    """The file's rows, some at a time. There is at least one part."""
    metadata = file.metadata
    if not metadata.num_rows or not metadata.num_columns:
        yield file.read()
        return
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    rows = min(_CELLS_AT_ONCE // metadata.num_columns, _BYTES_AT_ONCE * metadata.num_rows // max(size, 1))
    for batch in file.iter_batches(max(rows, 1)):
        yield pa.Table.from_batches([batch])


def column_name(stored: str) -> str:
    """A column's name, which is empty for the row index that pandas adds."""
    return "" if stored.startswith("__index_level_") else stored.strip()


def column_cells(
    path: Path, name: str, pieces: list[Piece], first_reading: bool
) -> tuple[Cells, list[Finding]]:
    """A column from its pieces, one for each file. A piece whose type has no text is read as empty.

    Durations are read in days. Under the `first_reading`, they are bare numbers of the finest stored unit.
    """
    findings: list[Finding] = []
    units = [piece.type.unit for piece in pieces if pa.types.is_duration(piece.type)]
    if units and first_reading:
        unit = max(units, key=_COUNTS_A_DAY.__getitem__)
        pieces = [_in_unit(piece, unit) if pa.types.is_duration(piece.type) else piece for piece in pieces]
        findings.append(DurationsReadAsNumbers(path, name, unit))
    elif units:
        findings.append(DurationsReadAsNumbers(path, name, "days"))
    rows = sum(map(len, pieces))
    types = {piece.type for piece in pieces} - {pa.null()}
    if len(types) == 1 and _is_number(stored := types.pop()):
        numbers = (chunk.cast(stored) for piece in pieces for chunk in piece)
        return Cells.of_numbers(numbers, rows, stored, NUMBER), findings

    chunks = []
    declarations = set()
    for piece in pieces:
        texts = []
        lost = 0
        try:
            for chunk in piece:
                text = _as_text(chunk, first_reading)
                lost += text.null_count - chunk.null_count
                texts.append(Shelved(text))
        except pa.ArrowException:
            chunks.append(Shelved(pa.nulls(len(piece), pa.large_string())))
            findings.append(TypeReadAsEmpty(path, name, str(piece.type)))
            continue
        chunks += texts
        if lost > 0:
            findings.append(BytesReadAsEmpty(path, name))
        if not pa.types.is_null(piece.type):
            declarations.add(declared_by(piece.type))
    if len(declarations) > 1:
        findings.append(NoDeclaredType(path, name))
    declared = declarations.pop() if len(declarations) == 1 else None
    cells = Cells.of_chunks((chunk.read() for chunk in chunks), rows, declared)
    return cells, list(dict.fromkeys(findings))


def _is_number(stored: pa.DataType) -> bool:
    return pa.types.is_integer(stored) or stored in (pa.float32(), pa.float64())


def _in_unit(durations: Piece, unit: str) -> Piece:
    return Piece(pa.duration(unit), [Shelved(chunk.cast(pa.duration(unit))) for chunk in durations])


def _as_text(piece: pa.Array, first_reading: bool) -> pa.Array:
    stored = piece.type.value_type if pa.types.is_dictionary(piece.type) else piece.type
    if _holds_messages(stored):
        texts = [None if cell is None else json.dumps(cell, default=str) for cell in piece.to_pylist()]
    elif "binary" in str(stored) and not pa.types.is_nested(stored):
        # Bytes are decoded cell by cell, so that one which is not UTF-8 does not empty its whole column.
        as_text = _decoded if first_reading else arrow_types.bytes_text
        texts = [None if cell is None else as_text(cell) for cell in piece.to_pylist()]
    elif pa.types.is_duration(stored) and not first_reading:
        counts = piece.cast(stored).cast(pa.int64()).fill_null(0).to_numpy()
        return pc.if_else(piece.is_null(), None, duration_texts(counts, _COUNTS_A_DAY[stored.unit]))
    else:
        return piece.cast(pa.large_string())
    return pa.array(texts, pa.large_string())


def _holds_messages(stored: pa.DataType) -> bool:
    """Whether each cell is a conversation, which is read as its JSON."""
    item = getattr(stored, "value_type", None)  # only lists have one
    return item is not None and pa.types.is_struct(item) and item.get_field_index("role") >= 0


def _decoded(cell: bytes) -> str | None:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return None
