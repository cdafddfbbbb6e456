"""Opening a table of any supported format. The content decides, not the extension."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import EmptyRows, TypeReadAsEmpty, UnreadableType
from dptrain.formats import (
    delimited,
    jsonlines,
    parquet,
    parquet_folder,
    saved_dataset,
    statistical,
    unpacking,
    workbook,
)
from dptrain.formats.cells import Cells, flags
from dptrain.formats.column_settings import as_list, find_all
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import MAX_CELL, Grid, blank_rows, find_name
from dptrain.formats.header import Expected


@dataclass(frozen=True)
class Format:
    """A way to store a table. The docstring of this package shows how to add one.

    Attributes:
        name: What messages call the format.
        recognises: Whether a file has this format, given its first 4,096 bytes after unpacking.
        read: Takes the file's path, the `dataset` settings and what is `Expected` of the header, and gives
            the file's Grid. It may ignore the last two. `read_grid` then deals with blank rows, and refuses
            a table without rows, repeated names and cells that are too long.
        settings: The keys of `dataset` that `read` acts on. Those that only other formats list are refused.
    """

    name: str
    recognises: Callable[[bytes], bool]
    read: Callable[[Path, DatasetConfig, Expected], Grid]
    settings: tuple[str, ...] = ()


JSON = Format("JSON", jsonlines.recognises, jsonlines.read, ("encoding",))
# A file has the first of these formats that recognises it. Add a new one here.
FORMATS = (
    Format("Parquet", parquet.recognises, parquet.read),
    Format("xlsx", workbook.recognises, workbook.read, ("sheet", "header")),
    *(
        Format(package.name, package.recognises, package.read, ("encoding",))
        for package in statistical.PACKAGES
    ),
    JSON,
)
# These have no first bytes of their own. Any other file is delimited text, and most folders are of Parquet.
TEXT = Format("text", lambda start: True, delimited.read, ("separator", "encoding", "multiline", "header"))
FOLDER = Format("Parquet", lambda start: False, parquet_folder.read)
SAVED_DATASET = Format("saved Dataset", lambda start: False, saved_dataset.read)
# Formats without a reader that would be mistaken for text, by the pattern of their first bytes.
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file: save it as plain .xlsx or CSV",
    rb"RD[XA][23]\n|X\n\0\0\0[\2\3]": "in R's own format: save it with write.csv",
    rb"ARROW1\0|FEA1": "an Arrow or Feather file: save it as Parquet",
    rb"SQLite format 3\0": "an SQLite database: export the table as CSV",
}


def read_grid(
    path: Path | GivenRows, config: DatasetConfig, expected: Expected, keep_blank: bool = False
) -> Grid:
    """The table in a file, as text cells.

    Args:
        path: The file, or the rows of a Python caller, which data/records/frames.py has made a grid already.
        config: The settings, of which the file's format uses those that it lists.
        expected: What is known of the header beforehand.
        keep_blank: Whether rows without any value stay, as they must where each row gets a prediction.
            They are noted either way.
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
    blank = blank_rows(grid)
    if blank.all() and not (keep_blank and isinstance(path, GivenRows)):
        raise DptrainError(f"{grid.path} is empty")
    if not blank.any():
        return grid
    empty_rows = EmptyRows(grid.where(int(blank.argmax())), int(blank.sum()), kept=keep_blank)
    if not keep_blank:
        grid = grid.take(np.flatnonzero(~blank))
    return replace(grid, findings=(*grid.findings, empty_rows))


def file_format(path: Path) -> Format:
    """The format that the file's first bytes show."""
    if path.is_dir():
        return SAVED_DATASET if saved_dataset.is_one(path) else FOLDER
    with unpacking.opened(path) as stream:
        start = unpacking.peek(stream)
    for candidate in FORMATS:
        if candidate.recognises(start):
            return candidate
    for mark, advice in _REFUSED.items():
        if re.match(mark, start):
            raise DptrainError(f"{path} is {advice}")
    return TEXT


def refuse_unused_settings(config: DatasetConfig, paths: list[Path]) -> None:
    """Refuse a setting, such as dataset.sheet, that has no effect on the format of any of the files."""
    formats = [file_format(path) for path in paths]
    known_keys = {key for known in (*FORMATS, TEXT) for key in known.settings}
    used_keys = {key for used in formats for key in used.settings}
    defaults = DatasetConfig()
    for key in sorted(known_keys - used_keys):
        if getattr(config, key) != getattr(defaults, key):
            names = " or ".join(sorted({used.name for used in formats}))
            raise DptrainError(f"dataset.{key} has no effect on a {names} file")


def _from_file(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    chosen = file_format(path)
    if chosen is JSON and expected.alone and not expected.names and "json" not in "".join(path.suffixes):
        chosen = TEXT  # It is a plain list of texts, the first of which looks like JSON.
    try:
        grid = chosen.read(path, config, replace(expected, missing=_missing_words(config.missing)))
    except MemoryError:
        raise DptrainError(f"{path} does not fit in memory") from None
    if not len(grid):
        raise DptrainError(f"{path} has a header but no rows")
    _refuse_repeated_names(grid)
    _refuse_long_cells(grid)
    _refuse_repeated_header(grid)
    return replace(grid, findings=(*grid.findings, *_object_to_unread_columns(grid, config, expected)))


def _missing_words(setting: Any) -> list[str]:
    """The words in dataset.missing, for whichever column. Until the header is found, no column has a name."""
    lists = setting.values() if isinstance(setting, Mapping) else [setting]
    return [str(word) for words in lists for word in as_list(words)]


def _object_to_unread_columns(grid: Grid, config: DatasetConfig, expected: Expected) -> Iterator[Finding]:
    """Object to each column that was read as empty for its type, if the run would use it."""
    if expected.first_reading:
        return
    names = grid.names or []
    needed = {find_name(names, name) for name in expected.names}
    uses_all_columns = expected.is_training_file and config.kind == "table"
    for found in grid.findings:
        if not isinstance(found, TypeReadAsEmpty) or not parquet.column_name(found.column):
            continue
        column = find_name(names, found.column)
        if column in needed:
            yield UnreadableType(grid.path, found.column, found.arrow_type, may_be_dropped=False)
        elif uses_all_columns and column not in find_all(grid, "dataset.drop", config.drop):
            yield UnreadableType(grid.path, found.column, found.arrow_type, may_be_dropped=True)


def _refuse_repeated_names(grid: Grid) -> None:
    for name, count in Counter(grid.names).items():
        if name and count > 1:
            raise DptrainError(f"{grid.path} has {count} columns named {name!r}: rename or delete one")


def _refuse_long_cells(grid: Grid) -> None:
    for column, cells in enumerate(grid.columns):
        too_long = cells.for_words(_are_too_long, np.zeros(cells.distinct, bool))
        if too_long.any():
            cell = grid.cell(int(too_long[cells.codes].argmax()), column)
            raise DptrainError(f"{cell} is past the limit of {MAX_CELL:,} characters")


def _are_too_long(words: Cells) -> np.ndarray:
    return pc.utf8_length(words.values).to_numpy() > MAX_CELL


def _refuse_repeated_header(grid: Grid) -> None:
    if grid.names is None or len(grid.columns) < 2:
        return
    repeats = np.ones(len(grid), bool)
    for name, cells in zip(grid.names, grid.columns, strict=True):
        is_name = cells.among(set(Cells(pa.array([name], pa.large_string())).plain.to_pylist()))
        is_name[is_name] = flags(pc.equal(cells.texts(np.flatnonzero(is_name)), name))
        repeats &= cells.rows(is_name)
        if not repeats.any():
            return
    raise DptrainError(f"{grid.where(int(repeats.argmax()))} repeats the header: delete it")
