"""A Parquet file as a grid."""

import json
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
from dptrain.formats.grid import Cells, Grid, check_width
from dptrain.formats.header import Expected
from dptrain.formats.size_limits import Allowance
from dptrain.formats.typed_columns import declared_by, duration_texts

_COUNTS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is Parquet, and not text whose first name starts with PAR1."""
    return start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable()


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The file's columns as text cells."""
    table = load(path, Allowance.of(path), expected.first_reading)
    columns = []
    findings: list[Finding] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells, about_column = column_cells(path, name, [column], expected.first_reading)
        columns.append(cells)
        findings += about_column
    names = list(map(column_name, table.column_names))
    return Grid(path, names, columns, np.arange(1, len(table) + 1), findings=tuple(findings), has_schema=True)


def load(path: Path, allowance: Allowance, first_reading: bool) -> pa.Table:
    """The table in one Parquet file. Under the `first_reading`, special types stay as they are stored."""
    source = unpacking.random_access(path)
    try:
        with pq.ParquetFile(source) as file:
            check_width(path, len(file.schema_arrow))
            parquet_sizes.count(source, file.metadata, allowance)
            table = file.read()
            spans = [leaf.path for leaf in file.schema if leaf.converted_type == "INTERVAL"]
        if not first_reading:
            table = arrow_types.plain_table(table, spans)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise DptrainError(f"cannot read {path} as Parquet: {brief(error)}") from error
    check_width(path, table.num_columns)
    return table


def column_name(stored: str) -> str:
    """A column's name, which is empty for the row index that pandas adds."""
    return "" if stored.startswith("__index_level_") else stored.strip()


def column_cells(
    path: Path, name: str, pieces: list[pa.ChunkedArray], first_reading: bool
) -> tuple[Cells, list[Finding]]:
    """A column from its pieces, one for each file. A piece whose type has no text is read as empty.

    Durations are read in days. Under the `first_reading`, they are bare numbers of the finest stored unit.
    """
    findings: list[Finding] = []
    units = [piece.type.unit for piece in pieces if pa.types.is_duration(piece.type)]
    if units and first_reading:
        unit = max(units, key=_COUNTS_A_DAY.__getitem__)
        pieces = [
            piece.cast(pa.duration(unit)) if pa.types.is_duration(piece.type) else piece for piece in pieces
        ]
        findings.append(DurationsReadAsNumbers(path, name, unit))
    elif units:
        findings.append(DurationsReadAsNumbers(path, name, "days"))
    chunks = []
    declarations = set()
    for piece in pieces:
        try:
            texts = _as_text(piece, first_reading)
        except pa.ArrowException:
            chunks.append(pa.nulls(len(piece), pa.large_string()))
            findings.append(TypeReadAsEmpty(path, name, str(piece.type)))
            continue
        chunks += texts.chunks
        if texts.null_count > piece.null_count:
            findings.append(BytesReadAsEmpty(path, name))
        if not pa.types.is_null(piece.type):
            declarations.add(declared_by(piece.type))
    if len(declarations) > 1:
        findings.append(NoDeclaredType(path, name))
    declared = declarations.pop() if len(declarations) == 1 else None
    return Cells.of(pa.chunked_array(chunks, pa.large_string()), declared), list(dict.fromkeys(findings))


def _as_text(piece: pa.ChunkedArray, first_reading: bool) -> pa.ChunkedArray:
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
    return pa.chunked_array([texts], pa.large_string())


def _holds_messages(stored: pa.DataType) -> bool:
    """Whether each cell is a conversation, which is read as its JSON."""
    item = getattr(stored, "value_type", None)  # only lists have one
    return item is not None and pa.types.is_struct(item) and item.get_field_index("role") >= 0


def _decoded(cell: bytes) -> str | None:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return None
