"""A delimited text file as a grid: its separator and its quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, tee
from pathlib import Path
from typing import Any

from dptrain.config.schema import DatasetConfig
from dptrain.data.caveats import Caveat
from dptrain.errors import DptrainError
from dptrain.formats import grid_from_rows, text_lines
from dptrain.formats.grid import MAX_CELL, Grid, Row, name_key
from dptrain.formats.header import Expected

SEPARATORS = {"tab": "\t", "\\t": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
# In order of preference. The semicolon precedes the comma, because a file with decimal commas also splits
# evenly at its commas.
USUAL_SEPARATORS = "\t;,|"
ONE_COLUMN = "\x1f"  # a separator that does not occur in text, so each line is one cell
SAMPLE_LINES = 200

_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')
_QUOTED_NAMES = re.compile(r'"[^"]*"(?:([^"])"[^"]*")+\s*')  # a header as R writes it, and its separator


class QuotingError(DptrainError):
    """A quote is not closed where its cell ends. The caller may try again with quotes read as plain text."""


def read(path: Path, config: DatasetConfig, expected: Expected) -> Grid:
    """The table in a text file."""
    sample = list(islice(filter(str.strip, text_lines.lines(path, config.encoding, [])), SAMPLE_LINES))
    separator = _separator(sample, config, expected)

    def attempt(literal: bool, backslashes: bool = False) -> Grid:
        findings: list[str] = []
        lines = text_lines.lines(path, config.encoding, findings)
        if backslashes:
            lines = (line.replace('\\"', '""') for line in lines)
        found = rows(path, lines, separator, literal, config.multiline, findings)
        grid = grid_from_rows.arrange(path, found, separator, expected)
        return replace(grid, findings=findings + grid.findings)

    if separator == "\t":
        # Tab-separated text often has stray quotes, which would swallow the rows that follow them.
        try:
            return attempt(literal=True)
        except grid_from_rows.RaggedError as ragged:
            try:
                return attempt(literal=False)
            except QuotingError:
                raise ragged from None
    try:
        return attempt(literal=False)
    except QuotingError:
        if separator == ONE_COLUMN:
            return attempt(literal=True)
        if _QUOTED_NAMES.fullmatch(sample[0]):  # R's write.table puts a backslash before an inner quote
            return attempt(literal=False, backslashes=True)
        raise


def _separator(sample: list[str], config: DatasetConfig, expected: Expected) -> str:
    declared = _declared_separator(config.separator)
    if not sample:
        return ONE_COLUMN
    # The file may be a plain list of texts, in which commas are not separators.
    if expected.alone:
        if not expected.names:
            return find_separator(sample, [expected.separator or "\t"])
        if name_key(sample[0].strip()) == name_key(expected.names[0]):
            return ONE_COLUMN
    if declared and any(declared in line for line in sample):
        return declared
    quoted = _QUOTED_NAMES.fullmatch(sample[0])
    unescaped = [line.replace('\\"', "") for line in sample[1:]]
    if quoted and quoted[1] == " " and _share_of_equal_width(unescaped, " ", literal=False) > 0.9:
        return " "
    found = find_separator(sample, USUAL_SEPARATORS)
    # Spaces also separate words, so they count only where they part several of the names that are sought.
    words = set(map(name_key, sample[0].split()))
    if found == ONE_COLUMN and not expected.alone and words.intersection(map(name_key, expected.names)):
        return find_separator(sample, " ")
    return found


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


def find_separator(sample: list[str], candidates: Iterable[str]) -> str:
    """The candidate that splits the most lines into the same number of cells, or ONE_COLUMN if none fits."""
    best, best_share = ONE_COLUMN, 0.4
    for separator in candidates:
        share = max(
            _share_of_equal_width(sample, separator, literal) for literal in {False, separator == "\t"}
        )
        if share > best_share:
            best, best_share = separator, share
    return best


def _share_of_equal_width(sample: list[str], separator: str, literal: bool) -> float:
    """The largest share of the non-blank rows that have the same number of cells, that being at least 2."""
    widths: Counter[int] = Counter()
    try:
        for cells in islice(_reader(sample, separator, literal, strict=False), SAMPLE_LINES):
            widths[len(cells)] += any(map(str.strip, cells))
    except csv.Error:  # a cell past the limit, which `rows` reports
        pass
    return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)


def _reader(source: Iterable[str], separator: str, literal: bool, strict: bool = True) -> Any:
    if separator == " ":
        source = (line.replace("\t", " ").strip() + "\n" for line in source)
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    return csv.reader(source, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)


def rows(
    path: Path, source: Iterable[str], separator: str, literal: bool, multiline: bool, findings: list[str]
) -> Iterator[Row]:
    """The line number and the cells of each row in `source`.

    With `literal`, every line is one row whatever quotes it has, as in most tab-separated text. Unless
    `multiline` is set, quotes that join lines give a note, or an error if the lines look like rows.
    """
    source, copy = tee(source)
    reader = _reader(source, separator, literal)
    line, first_joined, ordinary_line = 1, "", ""
    try:
        for cells in reader:
            texts = list(islice(copy, reader.line_num - line + 1))
            if len(texts) == 1:
                ordinary_line = texts[0] if len(cells) > 1 else ordinary_line
            elif not multiline:
                span = f"{path}: quotes join lines {line} to {reader.line_num} into one row"
                if _look_like_rows(texts, ordinary_line, separator, len(cells)):
                    raise DptrainError(
                        f"{span}, though they look like rows of their own.\n"
                        "Remove the stray quote; or, if cells do span lines, set dataset.multiline=true."
                    )
                first_joined = first_joined or span
            yield line, [_unquoted(cell) for cell in cells] if literal else cells
            line = reader.line_num + 1
        if first_joined:
            saved = "a stray quote joins lines too, and the guarantee then covers them only as one record"
            findings.append(
                Caveat(f"quoted cells span lines; {saved}", f"{first_joined}, and maybe later ones")
            )
    except csv.Error as error:
        if "field limit" in str(error):
            raise DptrainError(
                f"{path}, line {line}: a cell is past the limit of {MAX_CELL:,} characters, "
                "or a quote is open"
            ) from error
        raise QuotingError(
            f'{path}, line {line}: a quote is not closed where its cell ends; inside quotes, write " as ""'
        ) from error


def _look_like_rows(texts: list[str], ordinary: str, separator: str, width: int) -> bool:
    """Whether most of the lines in `texts` have enough separators to be rows of `width` cells.

    In prose a space follows each comma, so a separator before a space is not counted, unless `ordinary`, a
    line known to be one row, is written that way too.
    """

    def bare(text: str) -> int:
        return text.count(separator) - text.count(f"{separator} ")

    padded = bare(ordinary) < width - 1
    counts = [text.count(separator) if padded else bare(text) for text in texts if text.strip()]
    return width > 1 and 2 * sum(count >= width - 1 for count in counts) > len(counts)


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell) if '"' in cell else None
    return match[1].replace('""', '"') if match else cell
