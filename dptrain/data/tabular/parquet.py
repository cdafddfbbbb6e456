"""A Parquet file as a grid. Values pass through text, so that every format is typed by the same rules."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dptrain.data.tabular.grid import Cells, Grid, check_width
from dptrain.errors import DptrainError, brief


def read(path: Path) -> Grid:
    """The file's columns as text cells. One that cannot be cast to text is read as empty, with a note."""
    try:
        with pq.ParquetFile(path) as file:
            check_width(path, len(file.schema_arrow))
            table = file.read()
    except (OSError, pa.ArrowException) as error:
        raise DptrainError(f"cannot read {path} as Parquet: {brief(error)}") from error
    names, columns, notes = [], [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        names.append("" if name.startswith("__index_level_") else name.strip())  # pandas' row index
        try:
            columns.append(Cells.of(column.cast(pa.large_string())))
        except pa.ArrowException:
            notes.append(f"{path}: column {name!r} holds {column.type}, which is read as empty")
            columns.append(Cells(pa.array([""], pa.large_string()), np.zeros(len(column), np.int32)))
    return Grid(path, names, columns, np.arange(1, len(table) + 1), notes=notes)
