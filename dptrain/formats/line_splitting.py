"""Splitting the lines of delimited text into cells, with the standard library's csv module.

pyarrow.csv is faster, but it joins the rows after a stray quote into one cell without a word, so one person's
row could swallow those of others. It also gives no line numbers, and knows neither a space before a quote nor
rows of different lengths, such as a title. So plain_records.py uses it only where none of this matters.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import QuotesJoinLines
from dptrain.formats.grid import MAX_CELL, Row

_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')


class QuotingError(DptrainError):
    """A quote is not closed where its cell ends. The caller may try again with quotes read as plain text."""


@dataclass(frozen=True)
class Dialect:
    """How lines are split. If quotes are `literal`, they hide no separator and join no lines."""

    separator: str
    literal: bool

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        """A csv.reader of the lines."""
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        quoting: Any = csv.QUOTE_NONE if self.literal else csv.QUOTE_MINIMAL
        return csv.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=True, strict=strict
        )


class SplitLines:
    """The rows in the lines of one file. `findings` is complete once all have been read.

    Unless `multiline` is set, quotes that join lines give a finding, or an error if the lines look like rows.
    """

    def __init__(self, path: Path, lines: Iterable[str], dialect: Dialect, multiline: bool) -> None:
        self.findings: list[Finding] = []
        self._path = path
        self._lines = lines
        self._dialect = dialect
        self._multiline = multiline

    def __iter__(self) -> Iterator[Row]:
        lines, copy = tee(self._lines)
        reader = self._dialect.reader(lines)
        number = 1  # of the line that the next row starts on
        ordinary_line = ""  # the latest line that was a row of several cells by itself
        try:
            for cells in reader:
                row_lines = list(islice(copy, reader.line_num - number + 1))
                if len(row_lines) > 1:
                    self._check_joined(number, row_lines, ordinary_line, len(cells))
                elif len(cells) > 1:
                    ordinary_line = row_lines[0]
                if self._dialect.literal and '"' in row_lines[0]:
                    cells = [_unquoted(cell) for cell in cells]
                yield number, cells
                number += len(row_lines)
        except csv.Error as error:
            place = f"{self._path}, line {number}"
            if "field limit" in str(error):  # The csv module has one class for all its errors.
                raise DptrainError(
                    f"{place}: a cell is past the limit of {MAX_CELL:,} characters, or a quote is open"
                ) from error
            raise QuotingError(
                f'{place}: a quote is not closed where its cell ends; inside quotes, write " as ""'
            ) from error

    def _check_joined(self, first_line: int, row_lines: list[str], ordinary_line: str, width: int) -> None:
        if self._multiline:
            return
        last_line = first_line + len(row_lines) - 1
        if _look_like_rows(row_lines, ordinary_line, self._dialect.separator, width):
            raise DptrainError(
                f"{self._path}: quotes join lines {first_line} to {last_line} into one row, though they look "
                "like rows of their own.\n"
                "Remove the stray quote; or, if cells do span lines, set dataset.multiline=true."
            )
        if not self.findings:
            self.findings = [QuotesJoinLines(self._path, first_line, last_line)]


def _look_like_rows(lines: list[str], ordinary_line: str, separator: str, width: int) -> bool:
    """Whether most of the lines have enough separators to be rows of `width` cells.

    In prose a space follows each comma. So a separator before a space is not counted, unless `ordinary_line`,
    which is known to be one row, is written that way too.
    """

    def unspaced_separators(line: str) -> int:
        return line.count(separator) - line.count(f"{separator} ")

    filled_lines = [line for line in lines if line.strip()]
    if unspaced_separators(ordinary_line) < width - 1:
        counts = [line.count(separator) for line in filled_lines]
    else:
        counts = [unspaced_separators(line) for line in filled_lines]
    full_lines = sum(count >= width - 1 for count in counts)
    return width > 1 and 2 * full_lines > len(counts)


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell
