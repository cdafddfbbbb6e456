"""Opening a table of any supported format. The content decides, not the extension."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.formats import (
    delimited,
    grid_from_rows,
    jsonlines,
    parquet,
    parquet_folder,
    statistical,
    unpacking,
    workbook,
)
from dptrain.formats.column_settings import as_list
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import MAX_CELL, Grid, flags
from dptrain.formats.header import Expected


@dataclass(frozen=True)
class Format:
    """A way to store a table. A new one is a module and an entry in FORMATS."""

    name: str
    recognises: Callable[[bytes], bool]  # from the first bytes of the unpacked file
    read: Callable[[Path, DatasetConfig, Expected], Grid]
    settings: tuple[str, ...] = ()  # the keys of `dataset` that say how to read it


TEXT = Format("text", lambda _: True, delimited.read, ("separator", "encoding", "multiline", "header"))
JSON = Format("JSON", jsonlines.recognises, jsonlines.read, ("encoding",))
FOLDER = Format("Parquet", lambda _: False, parquet_folder.read)
FORMATS = (
    Format("Parquet", parquet.recognises, parquet.read),
    Format("xlsx", workbook.recognises, workbook.read, ("sheet", "header")),
    *(Format(each.name, each.recognises, each.read, ("encoding",)) for each in statistical.PACKAGES),
    JSON,
    TEXT,
)
# Formats that would be mistaken for text, by the pattern of their first bytes.
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file: save it as plain .xlsx or CSV",
    rb"RD[XA][23]\n|X\n\0\0\0[\2\3]": "in R's own format: save it with write.csv",
    rb"ARROW1\0|FEA1": "an Arrow or Feather file: save it as Parquet",
    rb"SQLite format 3\0": "an SQLite database: export the table as CSV",
}


def file_format(path: Path) -> Format:
    """The format that the file's first bytes show."""
    if path.is_dir():
        return FOLDER
    with unpacking.opened(path) as stream:
        start = unpacking.peek(stream)
    for mark, advice in _REFUSED.items():
        if re.match(mark, start):
            raise DptrainError(f"{path} is {advice}")
    return next(each for each in FORMATS if each.recognises(start))


def refuse_unused_settings(config: DatasetConfig, paths: list[Path]) -> None:
    """Refuse a setting, such as dataset.sheet, that has no effect on the format of any of the files."""
    formats, unset = [file_format(path) for path in paths], DatasetConfig()
    idle = {key for each in FORMATS for key in each.settings}.difference(*(each.settings for each in formats))
    for key in sorted(idle):
        if getattr(config, key) != getattr(unset, key):
            names = " or ".join(sorted({each.name for each in formats}))
            raise DptrainError(f"dataset.{key} has no effect on a {names} file")


def read_grid(
    path: Path | GivenRows, config: DatasetConfig, expected: Expected, keep_blank: bool = False
) -> Grid:
    """The table in the file, as text cells. Blank rows are noted, and dropped unless `keep_blank`.

    Rows that a Python caller gives are a grid already, which frames.py has made.
    """
    if not isinstance(path, GivenRows):
        grid = _from_file(Path(path), config, expected)
    elif isinstance(path.rows, Grid):
        grid = path.rows
    else:
        raise DptrainError(
            "a run on a table reads new rows from a file, a DataFrame or a list of dicts, "
            f"not from a {type(path.rows).__name__}"
        )
    blank = grid_from_rows.blank_rows(grid)
    if blank.all() and not (keep_blank and isinstance(path, GivenRows)):
        raise DptrainError(f"{grid.path} is empty")
    if blank.any():
        fate = "kept an empty row, as missing values" if keep_blank else "skipped an empty row"
        grid.findings.append(f"{grid.where(int(blank.argmax()))}: {fate} ({blank.sum():,} in all)")
        grid = grid if keep_blank else grid.take(np.flatnonzero(~blank))
    return grid


def _from_file(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    kind = file_format(path)
    if kind is JSON and expected.alone and not expected.names and "json" not in "".join(path.suffixes):
        kind = TEXT  # a plain list of texts, the first of which looks like JSON
    grid = kind.read(path, config, replace(expected, missing=list(map(str, as_list(config.missing)))))
    if not len(grid):
        raise DptrainError(f"{path} has a header but no rows")
    _check_grid(grid)
    return grid


def _check_grid(grid: Grid) -> None:
    """Refuse duplicate column names, cells that are too long, and rows that repeat the header."""
    for name, count in Counter(grid.names).items():
        if name and count > 1:
            raise DptrainError(f"{grid.path} has {count} columns named {name!r}: rename or delete one")
    repeated = np.full(len(grid), grid.names is not None and len(grid.columns) > 1)
    for column, cells in enumerate(grid.columns):
        long = flags(pc.greater(pc.utf8_length(cells.values), MAX_CELL))[cells.codes]
        if long.any():
            cell = grid.cell(int(long.argmax()), column)
            raise DptrainError(f"{cell} is past the limit of {MAX_CELL:,} characters")
        if repeated.any():
            repeated &= flags(pc.equal(cells.values, grid.name(column)))[cells.codes]
    if repeated.any():
        raise DptrainError(f"{grid.where(int(repeated.argmax()))} repeats the header: delete it")
