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
from typing import IO

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import ReadAsWindows1252, UnconfirmedEncoding
from dptrain.formats import unpacking

MAX_LINE = 4_000_000  # characters
_BLOCK = 1 << 22  # characters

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

    A byte-order mark overrules the declared `encoding`. A line past MAX_LINE is refused, unless the reader
    takes it `in_pieces`.
    """

    def __init__(self, path: Path, encoding: str | None, in_pieces: bool = False) -> None:
        self.path = path
        self.findings: list[Finding] = []
        self._declared = encoding
        self._in_pieces = in_pieces

    def __iter__(self) -> Iterator[str]:
        with unpacking.opened(self.path) as stream:
            text = self._decoded(stream)
            number = 0
            try:
                while line := text.readline(MAX_LINE):
                    number += 1
                    if len(line) == MAX_LINE and not self._in_pieces:
                        raise DptrainError(
                            f"{self.path}, line {number} is past the limit of {MAX_LINE:,} characters"
                        )
                    yield self._repaired(line)
            except UnicodeError as error:
                raise DptrainError(
                    f"{self.path} is not {text.encoding} text after line {number}: check dataset.encoding"
                ) from error

    def blocks(self, skipped_lines: int) -> Iterator[bytes]:
        """The same lines but the first few, many at a time and in UTF-8. Each ends in a line break.

        A fault raises a DptrainError that does not name its line.
        """
        with unpacking.opened(self.path) as stream:
            text = self._decoded(stream)
            for _ in range(skipped_lines):
                text.readline(MAX_LINE)
            while block := text.read(_BLOCK):
                rest_of_line = text.readline(MAX_LINE)
                if len(rest_of_line) == MAX_LINE:
                    raise DptrainError(f"{self.path} has a line past the limit of {MAX_LINE:,} characters")
                block += rest_of_line
                try:
                    encoded = block.encode()
                except UnicodeEncodeError:
                    encoded = "\n".join(map(self._repaired, block.split("\n"))).encode()
                yield encoded if block.endswith("\n") else encoded + b"\n"

    def _decoded(self, stream: IO[bytes]) -> io.TextIOWrapper:
        encoding = self._encoding(unpacking.peek(stream))
        errors = "surrogateescape" if encoding == "utf-8" and not self._declared else "strict"
        try:
            return io.TextIOWrapper(stream, encoding, errors)
        except LookupError as error:
            raise DptrainError(f"dataset.encoding={encoding} is not a text encoding; try cp1252") from error

    def _repaired(self, line: str) -> str:
        """A line that is not UTF-8 is decoded anew as a whole, as some runs of Windows-1252 are UTF-8 too."""
        if line.isascii() or not _NOT_UTF_8.search(line):
            return line
        self.findings = [ReadAsWindows1252(self.path)]
        return line.encode(errors="surrogateescape").decode("cp1252", errors="replace")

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
