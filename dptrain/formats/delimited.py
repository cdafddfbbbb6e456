"""A delimited text file as a grid: which separator it has, and how its quotes are meant."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.formats import plain_records, unpacking
from dptrain.formats.grid import Cells, Grid, name_key
from dptrain.formats.grid_from_rows import RaggedError, arrange
from dptrain.formats.header import Expected
from dptrain.formats.line_splitting import Dialect, QuotingError, SplitLines
from dptrain.formats.size_limits import Allowance
from dptrain.formats.table_top import TableTop
from dptrain.formats.text_lines import TextLines

SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
# In order of preference. The semicolon precedes the comma, because a file with decimal commas also splits
# evenly at its commas.
USUAL_SEPARATORS = "\t;,|"
ONE_COLUMN = "\x1f"  # a separator that does not occur in text, so each line is one cell
SAMPLE_LINES = 200
LEAST_EVEN_SHARE = 0.4  # a separator must split more than this share of the sample into equally many cells

_QUOTED_NAMES = re.compile(r'"[^"]*"(?:([^"])"[^"]*")+\s*')  # a header as R writes it, and its separator


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The table in a text file."""
    sample = list(islice(filter(str.strip, TextLines(path, config.encoding)), SAMPLE_LINES))
    separator = _separator(sample, config, expected)

    def read_as(literal: bool, backslashes: bool = False) -> Grid:
        return _read_in_dialect(path, Dialect(separator, literal), backslashes, config, expected)

    if separator == "\t":
        # Tab-separated text often has stray quotes, which would swallow the rows that follow them.
        try:
            return read_as(literal=True)
        except RaggedError as ragged:
            try:
                return read_as(literal=False)
            except QuotingError:
                raise ragged from None
    try:
        return read_as(literal=False)
    except QuotingError:
        if separator == ONE_COLUMN:
            return read_as(literal=True)
        if _QUOTED_NAMES.fullmatch(sample[0]):  # R's write.table puts a backslash before an inner quote
            return read_as(literal=False, backslashes=True)
        raise


def _read_in_dialect(
    path: Path, dialect: Dialect, backslashes: bool, config: DatasetConfig, expected: Expected
) -> Grid:
    text = TextLines(path, config.encoding)
    lines: Iterable[str] = text
    if backslashes:
        lines = (line.replace('\\"', '""') for line in text)
    rows = SplitLines(path, lines, dialect, config.multiline)

    def shortcut(top: TableTop) -> tuple[np.ndarray, list[Cells]] | None:
        Allowance.of(path).check(cells=unpacking.packed_lines(path) * top.width)
        return None if backslashes else plain_records.read(text, dialect, top)

    grid = arrange(path, rows, dialect.separator, expected, shortcut=shortcut)
    return replace(grid, findings=(*text.findings, *rows.findings, *grid.findings))


def _separator(sample: list[str], config: DatasetConfig, expected: Expected) -> str:
    declared = _declared_separator(config.separator)
    if not sample:
        return ONE_COLUMN
    # The file may be a plain list of texts, in which commas are not separators.
    if expected.alone:
        if not expected.names:
            return _best_separator(sample, [expected.separator or "\t"])
        if name_key(sample[0].strip()) == name_key(expected.names[0]):
            return ONE_COLUMN
    if declared and any(declared in line for line in sample):
        return declared
    if _is_rs_table_with_spaces(sample):
        return " "
    separator = _best_separator(sample, USUAL_SEPARATORS)
    # Spaces also separate words, so they count only where they part several of the names that are sought.
    first_words = set(map(name_key, sample[0].split()))
    if separator == ONE_COLUMN and not expected.alone and first_words & expected.name_keys:
        return _best_separator(sample, " ")
    return separator


def _declared_separator(setting: str) -> str | None:
    if setting == "auto":
        return None
    separator = SEPARATORS.get(setting, setting)
    if len(separator) != 1 or separator.isalnum() or separator in '"\r\n':
        raise DptrainError(
            f"dataset.separator={setting} is not one of auto, comma, semicolon, tab, pipe, space, "
            "or one character such as ';'"
        )
    return separator


def _is_rs_table_with_spaces(sample: list[str]) -> bool:
    header = _QUOTED_NAMES.fullmatch(sample[0])
    if not header or header[1] != " ":
        return False
    body = [line.replace('\\"', "") for line in sample[1:]]
    return _even_share(body, Dialect(" ", literal=False)) > 0.9


def _best_separator(sample: list[str], candidates: Iterable[str]) -> str:
    """The candidate that splits the most lines into the same number of cells, or ONE_COLUMN if none fits."""
    best = ONE_COLUMN
    best_share = LEAST_EVEN_SHARE
    for separator in candidates:
        share = _even_share(sample, Dialect(separator, literal=False))
        if separator == "\t":
            share = max(share, _even_share(sample, Dialect(separator, literal=True)))
        if share > best_share:
            best = separator
            best_share = share
    return best


def _even_share(sample: list[str], dialect: Dialect) -> float:
    """The largest share of the non-blank rows that have the same number of cells, that being at least 2."""
    rows_by_width: Counter[int] = Counter()
    try:
        for cells in dialect.reader(sample, strict=False):
            if any(map(str.strip, cells)):
                rows_by_width[len(cells)] += 1
    except csv.Error:  # A cell is past the limit, which is reported when the file is read.
        pass
    most = max((count for width, count in rows_by_width.items() if width > 1), default=0)
    return most / max(rows_by_width.total(), 1)
