"""Opening a table of any supported format. The content decides, not the extension."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.data.tabular import delimited, layout
from dptrain.data.tabular.grid import MAX_CELL, Grid, flags, name_key
from dptrain.data.tabular.header import Expected
from dptrain.errors import DptrainError

_FORMATS = {b"PAR1": "Parquet", b"PK\x03\x04": "xlsx"}
_JSON = re.compile(r'\s*(\[?\s*\{\s*"[^"]*"\s*:|[\[{]\s*$)')


def file_format(path: Path) -> str:
    """The format that the file's first bytes show: "Parquet", "xlsx", or otherwise "text"."""
    if path.is_dir():
        raise DptrainError(
            f"{path} is a folder, and a table is one file; for images use dataset=image_folder"
        )
    try:
        with path.open("rb") as stream:
            start = stream.read(4)
    except OSError as error:
        raise DptrainError(f"cannot read {path}: {error.strerror}") from error
    if start == b"\xd0\xcf\x11\xe0":
        raise DptrainError(
            f"{path} is an old or password-protected Excel file: save it as plain .xlsx or CSV"
        )
    return _FORMATS.get(start, "text")


def refuse_unused_settings(config: DatasetConfig, paths: list[Path]) -> None:
    """Refuse a setting, such as dataset.sheet, that has no effect on the format of any of the files."""
    formats = {file_format(path) for path in paths}
    for key, given, acts_on in (
        ("sheet", config.sheet is not None, {"xlsx"}),
        ("separator", config.separator != "auto", {"text"}),
        ("encoding", config.encoding is not None, {"text"}),
        ("multiline", config.multiline, {"text"}),
        ("header", config.header is not None, {"text", "xlsx"}),
    ):
        if given and not formats & acts_on:
            raise DptrainError(f"dataset.{key} has no effect on a {' or '.join(sorted(formats))} file")


def read_grid(path: Path, config: DatasetConfig, expected: Expected, keep_blank: bool = False) -> Grid:
    """The table in the file, as text cells. Blank rows are dropped with a note, unless `keep_blank`."""
    notes: list[str] = []
    kind = file_format(path)
    if kind == "Parquet":
        from dptrain.data.tabular import parquet

        grid = parquet.read(path)
    elif kind == "xlsx":
        from dptrain.data.tabular import workbook

        try:
            grid = layout.arrange(path, workbook.rows(path, config.sheet, notes), None, expected)
        except DptrainError as error:  # the note, if any, says that there are other sheets
            raise DptrainError("\n".join([str(error), *notes])) from error
    else:
        grid = _read_text(path, config, expected, notes)
    if not len(grid):
        raise DptrainError(f"{path} has a header but no rows")
    _check_grid(grid)
    blank = layout.blank_rows(grid)
    if blank.all():
        raise DptrainError(f"{path} is empty")
    if blank.any() and not keep_blank:
        notes.append(f"{grid.where(int(blank.argmax()))}: skipped an empty row ({blank.sum():,} in all)")
        grid = grid.take(np.flatnonzero(~blank))
    return replace(grid, notes=notes + grid.notes)


def _read_text(path: Path, config: DatasetConfig, expected: Expected, notes: list[str]) -> Grid:
    source = delimited.lines(path, config.encoding, notes)
    sample = list(islice(filter(str.strip, source), delimited.SAMPLE_LINES))
    if sample and not expected.alone and _JSON.match(sample[0]):
        raise DptrainError(f"{path} looks like JSON; CSV, TSV, Parquet and xlsx are read")
    separator = _separator(sample, config, expected)

    def attempt(literal: bool) -> Grid:
        lines = delimited.lines(path, config.encoding, notes)
        rows = delimited.rows(path, lines, separator, literal, config.multiline, notes)
        return layout.arrange(path, rows, separator, expected)

    if separator == delimited.ONE_COLUMN:
        try:
            return attempt(literal=False)
        except delimited.QuotingError:
            return attempt(literal=True)
    if separator != "\t":
        return attempt(literal=False)
    # Tab-separated text often has stray quotes, which would swallow the rows that follow them.
    try:
        return attempt(literal=True)
    except layout.RaggedError as ragged:
        try:
            return attempt(literal=False)
        except delimited.QuotingError:
            raise ragged from None


def _separator(sample: list[str], config: DatasetConfig, expected: Expected) -> str:
    # The file may be a plain list of texts, in which commas are not separators.
    if expected.alone and sample:
        if not expected.names:
            return delimited.find_separator(sample, [expected.separator or "\t"])
        if name_key(sample[0].strip()) == name_key(expected.names[0]):
            return delimited.ONE_COLUMN
    declared = delimited.SEPARATORS.get(config.separator)
    if declared and any(declared in line for line in sample):
        return declared
    return delimited.find_separator(sample, "\t;,|")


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
