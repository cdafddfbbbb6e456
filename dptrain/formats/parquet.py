"""A Parquet file as a grid."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.formats import unpacking
from dptrain.formats.grid import Cells, Grid, check_width
from dptrain.formats.header import Expected
from dptrain.formats.typed_columns import declared_by


def recognises(start: bytes) -> bool:
    """Whether a file with these first bytes is Parquet, and not text whose first name starts with PAR1."""
    return start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isprintable()


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The file's columns as text cells."""
    table, findings = load(path), list[str]()
    columns = [
        column_cells(path, name, [column], findings)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    names = list(map(column_name, table.column_names))
    return Grid(path, names, columns, np.arange(1, len(table) + 1), findings=findings, has_schema=True)


def load(path: Path) -> pa.Table:
    """The table in one Parquet file."""
    try:
        with pq.ParquetFile(unpacking.random_access(path)) as file:
            check_width(path, len(file.schema_arrow))
            return file.read()
    except (OSError, pa.ArrowException) as error:
        raise DptrainError(f"cannot read {path} as Parquet: {brief(error)}") from error


def column_name(stored: str) -> str:
    """A column's name, which is empty for the row index that pandas adds."""
    return "" if stored.startswith("__index_level_") else stored.strip()


def column_cells(path: Path, name: str, pieces: list[pa.ChunkedArray], findings: list[str]) -> Cells:
    """A column from its pieces, one for each file. One that has no text is read as empty, with a note."""
    units = [piece.type.unit for piece in pieces if pa.types.is_duration(piece.type)]
    if units:
        finest = min(units, key=["ns", "us", "ms", "s"].index)
        pieces = [p.cast(pa.duration(finest)) if pa.types.is_duration(p.type) else p for p in pieces]
        findings.append(f"{path}: column {name!r} holds durations, which are read as numbers of {finest}")
    chunks, kinds = [], set()
    for piece in pieces:
        try:
            texts = _as_text(piece)
            chunks += texts.chunks
            if texts.null_count > piece.null_count:
                findings.append(
                    f"{path}: column {name!r} has bytes that are not UTF-8, which are read as empty"
                )
            kinds |= set() if pa.types.is_null(piece.type) else {declared_by(piece.type)}
        except pa.ArrowException:
            chunks.append(pa.nulls(len(piece), pa.large_string()))
            if (
                note := f"{path}: column {name!r} holds {piece.type}, which is read as empty"
            ) not in findings:
                findings.append(note)
    if len(kinds) > 1:
        findings.append(f"{path}: the parts give column {name!r} different types, so its values decide")
    return Cells.of(pa.chunked_array(chunks, pa.large_string()), kinds.pop() if len(kinds) == 1 else None)


def _as_text(piece: pa.ChunkedArray) -> pa.ChunkedArray:
    """Bytes are decoded cell by cell, so that one which is not UTF-8 does not empty its whole column."""
    stored = piece.type.value_type if pa.types.is_dictionary(piece.type) else piece.type
    if _holds_messages(stored):
        spelled = [None if cell is None else json.dumps(cell, default=str) for cell in piece.to_pylist()]
        return pa.chunked_array([spelled], pa.large_string())
    if "binary" not in str(stored) or pa.types.is_nested(stored):
        return piece.cast(pa.large_string())
    cells = piece.to_pylist()
    return pa.chunked_array([[_decoded(cell) for cell in cells]], pa.large_string())


def _holds_messages(stored: pa.DataType) -> bool:
    """Whether each cell is a conversation, which is read as its JSON."""
    item = getattr(stored, "value_type", stored)
    return item != stored and pa.types.is_struct(item) and item.get_field_index("role") >= 0


def _decoded(cell: bytes | None) -> str | None:
    try:
        return None if cell is None else cell.decode()
    except UnicodeDecodeError:
        return None
