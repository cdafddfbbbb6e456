"""The lines of a text file, in whichever encoding it was saved.

No library guesses the encoding from the statistics of the text, since one person's bytes could then change
how everybody else's are read. A byte-order mark or the setting decides it. Without either, a file is UTF-8,
and a line that is not valid UTF-8 is Windows-1252. A file that looks like UTF-16 is read as that, but with an
objection, so a run that covers its folder never rests on the guess.
"""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import ReadAsWindows1252, UnconfirmedEncoding
from dptrain.formats import unpacking

MAX_LINE = 4_000_000  # characters

_WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")
# Control characters, and a character between zero bytes, as in UTF-16. That may not be a separator, because
# SQL Server writes an empty text as a zero byte.
_NOT_TEXT = re.compile(rb"[\x01-\x08\x0e-\x1a]|\0[^\0\t\n\r,;|](?=\0)")
# A first line that has a zero byte, and whose line break has one too.
_FIRST_LINE_WITH_ZEROS = re.compile(rb"[^\n]*\0\n|[^\n\0]*\0[^\n]*\n\0")
_END_OF_CELL = re.compile(r"[\t\n\r,;|]")
_SINGLE_BYTES = re.compile(rb"[\t,;|].|[ -~]{4}")  # a second cell, or a run of ASCII
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")  # what surrogateescape makes of such a byte


class TextLines:
    """The decoded lines of a file, which may be compressed. `findings` is complete once all have been read.

    A byte-order mark overrules the declared `encoding`. A `limit` of -1 allows lines of any length.
    """

    def __init__(self, path: Path, encoding: str | None, limit: int = MAX_LINE) -> None:
        self.path = path
        self.findings: list[Finding] = []
        self._declared = encoding
        self._limit = limit

    def __iter__(self) -> Iterator[str]:
        with unpacking.opened(self.path) as stream:
            encoding = self._encoding(unpacking.peek(stream))
            errors = "surrogateescape" if encoding == "utf-8" and not self._declared else "strict"
            number = 0
            try:
                text = io.TextIOWrapper(stream, encoding, errors)
                while line := text.readline(self._limit):
                    number += 1
                    if len(line) == self._limit:
                        raise DptrainError(
                            f"{self.path}, line {number} is past the limit of {self._limit:,} characters"
                        )
                    if not line.isascii() and _NOT_UTF_8.search(line):
                        # The whole line is decoded anew, as some runs of Windows-1252 are valid UTF-8 too.
                        line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
                        self.findings = [ReadAsWindows1252(self.path)]
                    yield line
            except UnicodeError as error:
                raise DptrainError(
                    f"{self.path} is not {encoding} text after line {number}: check dataset.encoding"
                ) from error
            except LookupError as error:
                raise DptrainError(
                    f"dataset.encoding={encoding} is not a text encoding; try cp1252"
                ) from error

    def _encoding(self, start: bytes) -> str:
        encoding = json.detect_encoding(start)  # It looks at the first four bytes alone.
        if encoding in _WITH_BYTE_ORDER_MARK:
            return encoding
        if self._declared:
            return self._declared
        byte_order = _utf_16_by_first_line(start)
        plainly_utf_16 = byte_order and _FIRST_LINE_WITH_ZEROS.match(start)
        if not plainly_utf_16 and len(_NOT_TEXT.findall(start)) <= len(start) / 50:
            return "utf-8"
        if byte_order := byte_order or _utf_16_by_zero_bytes(start):
            self.findings = [UnconfirmedEncoding(self.path, byte_order)]
            return byte_order
        raise DptrainError(
            f"{self.path} is not a text table, nor in a format in docs/reference/data-files.md. "
            "If it is text, set dataset.encoding"
        )


def _utf_16_by_first_line(start: bytes) -> str | None:
    """The byte order in which the first line has a separator or a line break, if there is one."""
    first_line = start[: start.index(b"\n") + 2] if b"\n" in start else start  # a line break has 2 bytes
    for byte_order in ("utf-16-le", "utf-16-be"):
        text = first_line.decode(byte_order, errors="ignore")
        if _END_OF_CELL.search(text) and "\0" not in text:
            return byte_order
    return None


def _utf_16_by_zero_bytes(start: bytes) -> str | None:
    """The byte order that many zero bytes agree on, unless the first line is in single bytes.

    This is for a first name with the byte of a line break in it, as every Gujarati letter has.
    """
    first_line, _, _ = start.partition(b"\n")
    if _SINGLE_BYTES.search(first_line):
        return None
    even = start[::2].count(0)
    odd = start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def preview(start: bytes) -> str:
    """A file's first bytes as text, well enough to recognise its format."""
    return start.decode(json.detect_encoding(start), errors="replace")
