"""The text of a file, in whichever encoding it was saved."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from dptrain.errors import DptrainError
from dptrain.formats import unpacking

MAX_LINE = 4_000_000  # characters

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\udc80-\udcff]")


def lines(path: Path, encoding: str | None, findings: list[str], limit: int = MAX_LINE) -> Iterator[str]:
    """The decoded lines of the file, which may be compressed. A `limit` of -1 allows any length.

    Without a declared encoding or a byte-order mark, a line that is not UTF-8 is read as Windows-1252.
    """
    number = 0
    try:
        with unpacking.opened(path) as stream:
            start = unpacking.peek(stream)
            name = _encoding(start, encoding)
            if not name and len(re.findall(rb"[\x01-\x08\x0e-\x1a]", start)) > len(start) / 50:
                raise DptrainError(f"{path} is not a text table, nor in a format in docs/table-files.md")
            text = io.TextIOWrapper(stream, name or "utf-8", errors="strict" if name else "surrogateescape")
            while line := text.readline(limit):
                number += 1
                if len(line) == limit:
                    raise DptrainError(f"{path}, line {number} is past the limit of {limit:,} characters")
                if not line.isascii() and _UNDECODED.search(line):
                    line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
                    note = f"{path} is not UTF-8 and was read as Windows-1252; dataset.encoding names another"
                    if note not in findings:
                        findings.append(note)
                yield line
    except UnicodeError as error:
        raise DptrainError(
            f"{path} is not {name} text after line {number}: check dataset.encoding"
        ) from error
    except LookupError as error:
        raise DptrainError(f"dataset.encoding={encoding} is not a text encoding; try cp1252") from error


def preview(start: bytes) -> str:
    """A file's first bytes as text, well enough to recognise its format."""
    return start.decode(_encoding(start, None) or "utf-8", errors="replace")


def _encoding(start: bytes, declared: str | None) -> str | None:
    """The encoding given by a byte-order mark, the setting or the zero bytes of UTF-16; None if unknown."""
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)
    if marked or declared:
        return marked or declared
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None
