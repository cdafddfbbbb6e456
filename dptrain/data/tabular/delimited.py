"""Rows of a delimited text file: its compression, text encoding, separator and quoting."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, tee
from pathlib import Path
from typing import IO, Any

from dptrain.data.tabular.grid import MAX_CELL, Row
from dptrain.errors import DptrainError, brief

# In order of preference. The semicolon precedes the comma, because a file with decimal commas also splits
# evenly at its commas.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
ONE_COLUMN = "\x1f"  # a separator that does not occur in text, so each line is one cell
MAX_LINE = 4_000_000  # characters
SAMPLE_LINES = 200

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')


class QuotingError(DptrainError):
    """A quote is not closed where its cell ends. The caller may try again with quotes read as plain text."""


def lines(path: Path, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """The decoded lines of the file, which may be compressed with gzip, bzip2 or xz.

    Without a declared encoding or a byte-order mark, a line that is not UTF-8 is read as Windows-1252.
    """
    number = 0
    try:
        with _open(path) as stream:
            name = _encoding(path, stream.read(4096), encoding)
            stream.seek(0)
            text = io.TextIOWrapper(stream, name or "utf-8", errors="strict" if name else "surrogateescape")
            while line := text.readline(MAX_LINE):
                number += 1
                if len(line) == MAX_LINE:
                    raise DptrainError(f"{path}, line {number} is past the limit of {MAX_LINE:,} characters")
                if not line.isascii() and _UNDECODED.search(line):
                    line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
                    note = f"{path} is not UTF-8 and was read as Windows-1252; dataset.encoding names another"
                    if note not in notes:
                        notes.append(note)
                yield line
    except UnicodeError as error:
        raise DptrainError(
            f"{path} is not {name} text after line {number}: check dataset.encoding"
        ) from error
    except LookupError as error:
        raise DptrainError(f"dataset.encoding={encoding} is not a text encoding; try cp1252") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DptrainError(f"cannot read {path}: {brief(error)}") from error


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        start = stream.read(8)
    return next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)(path, "rb")


def _encoding(path: Path, start: bytes, declared: str | None) -> str | None:
    """The encoding given by a byte-order mark, the setting or the zero bytes of UTF-16; None if unknown."""
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    if marked or declared:
        return marked or declared
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", start)) > len(start) / 50:
        raise DptrainError(f"{path} is not a text table; CSV, TSV, Parquet and xlsx are read")
    return None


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
    path: Path, source: Iterable[str], separator: str, literal: bool, multiline: bool, notes: list[str]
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
            notes.append(f"{first_joined}, and maybe later ones; a stray quote does that too")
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
