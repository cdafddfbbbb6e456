"""The records of a JSON file, parsed one at a time so that no line or array is ever held whole."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from dptrain.errors import DptrainError
from dptrain.formats.text_lines import MAX_LINE

_ARRAY_START = re.compile(r"\s*\[\s*(\{|\]|$)")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # files that were joined have a byte-order mark each
_LONGEST_WORD = len("-Infinity")


class JsonNumber(str):
    """A number as the file spells it, which keeps every digit of a long id."""


class JsonObject(list[tuple[str, Any]]):
    """An object's keys and values, including any key that it has twice."""


_DECODER = json.JSONDecoder(
    parse_int=JsonNumber,
    parse_float=JsonNumber,
    parse_constant=JsonNumber,
    object_pairs_hook=JsonObject,
    strict=False,
)


def numbered_values(path: Path, pieces: Iterator[str]) -> tuple[str, Iterator[tuple[int, Any]]]:
    """What the file's rows are counted in, and each row's number and value.

    `pieces` are the file's lines, with those past MAX_LINE cut into several.
    """
    number = 1
    first = ""
    for first in pieces:
        if not _SPACE.fullmatch(first):
            break
        number += first.endswith("\n")
    pieces = chain([first], pieces)
    if first.strip() == "{" or _ARRAY_START.match(first):  # A row may then span lines.
        return "record", enumerate(_Text(path, "", number, pieces).records(), start=1)
    return "line", _line_by_line(path, pieces, number)


def _line_by_line(path: Path, lines: Iterator[str], first_number: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, start=first_number):
        if len(line) >= MAX_LINE:
            raise DptrainError(f"{path}, line {number} is past the limit of {MAX_LINE:,} characters")
        text = _Text(path, line.rstrip(), number)
        while text.next_character():
            yield number, text.value()


class _Text:
    """A place in some JSON, which starts with `text` at this line of the file and goes on with `rest`."""

    def __init__(self, path: Path, text: str, line: int, rest: Iterator[str] | None = None) -> None:
        self._path = path
        self._text = text
        self._line = line
        self._rest = rest  # None once it is all in `_text`
        self._at = 0
        self._column = 0  # how much of its first line `_text` no longer holds

    def records(self) -> Iterator[Any]:
        """Each value, or for an array each of its items."""
        while start := self.next_character():
            if start == "[":
                yield from self._items()
            else:
                yield self.value()

    def next_character(self) -> str:
        """Move on to what is not white space, and give its first character; "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._rest is None or len(self._text) - self._at >= MAX_LINE:
                return self._text[self._at : self._at + 1]
            self._read_on(self._rest)

    def value(self) -> Any:
        """The value that starts at `next_character`."""
        try:
            value, self._at = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            is_cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_WORD
            if is_cut_off and self._rest is not None:
                raise DptrainError(
                    f"{self._place(self._at)}: a record is past the limit of {MAX_LINE:,} characters"
                ) from error
            raise self._invalid(error.pos, error.msg) from error
        except RecursionError:
            raise DptrainError(f"{self._place(self._at)}: the JSON is nested too deeply") from None
        return value

    def _items(self) -> Iterator[Any]:
        self._at += 1
        is_first = True
        while (mark := self.next_character()) != "]":
            if not is_first:
                if mark != ",":
                    raise self._invalid(self._at, "Expecting ',' delimiter")
                self._at += 1
                self.next_character()
            is_first = False
            yield self.value()
        self._at += 1

    def _read_on(self, rest: Iterator[str]) -> None:
        """Drop what has been parsed, and take in more than any record may have."""
        self._column = self._character(self._at) - 1
        self._line += self._text.count("\n", 0, self._at)
        pieces = [self._text[self._at :]]
        length = 0
        for piece in rest:
            pieces.append(piece)
            length += len(piece)
            if length >= MAX_LINE:
                break
        else:
            self._rest = None
        self._text = "".join(pieces)
        self._at = 0

    def _character(self, position: int) -> int:
        """Where a position of `_text` is in its line, from 1."""
        line_start = self._text.rfind("\n", 0, position) + 1
        return position - line_start + 1 + (0 if line_start else self._column)

    def _place(self, position: int) -> str:
        line = self._line + self._text.count("\n", 0, position)
        return f"{self._path}, line {line}"

    def _invalid(self, position: int, cause: str) -> DptrainError:
        character = self._character(position)
        return DptrainError(f"{self._place(position)} is not valid JSON at character {character}: {cause}")
