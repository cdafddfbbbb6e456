"""The predictions file, which is written as its rows come."""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from dptrain.files import replacing, writing
from dptrain.objectives.objective import Prediction
from dptrain.objectives.shared.prediction_columns import PredictionColumns

# These texts start like a formula, but a spreadsheet works nothing out from them: a sign alone, a number,
# and a telephone number with a space after its country code.
_HARMLESS = re.compile(r"[-+]|[-+][.,]?\d+([.,' ]\d+)*\.?([eE][-+]?\d+)?%?|\+\d+ \(?\d[\d ()-]*")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_predictions(path: Path, header: list[str], rows: Iterable[Prediction]) -> int:
    """Write the rows as CSV, and return their number. If `rows` raises, a file is left as it was."""
    return write_blocks(path, header, (PredictionColumns.of([row]) for row in rows))


def write_blocks(path: Path, header: list[str], blocks: Iterable[PredictionColumns]) -> int:
    """As `write_predictions`, for rows that come many at a time."""
    with writing(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            with path.open("wb") as pipe:
                return _write(pipe, header, blocks)
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path.resolve()) as file:
        return _write(file, header, blocks)


def in_order(numbered: Iterable[tuple[int, Prediction]]) -> Iterator[Prediction]:
    """The predictions by their row numbers, from 0. One that comes before its turn waits on the disk.

    Rows of different lengths are predicted length by length, so nearly all of them may have to wait.
    """
    with ExitStack() as stack:
        waiting: IO[bytes] | None = None
        offsets: dict[int, int] = {}
        turn = 0
        end = 0
        for number, line in numbered:
            if number != turn:
                if waiting is None:
                    waiting = stack.enter_context(tempfile.TemporaryFile())
                offsets[number] = waiting.seek(end)
                end += waiting.write(f"{json.dumps(line)}\n".encode())
                continue
            yield line
            turn += 1
            while waiting is not None and turn in offsets:
                waiting.seek(offsets.pop(turn))
                yield json.loads(waiting.readline())
                turn += 1


def _write(file: BinaryIO, header: list[str], blocks: Iterable[PredictionColumns]) -> int:
    file.write(_csv_lines(PredictionColumns.of([list(header)])))
    count = 0
    for block in blocks:
        file.write(_csv_lines(block))
        count += len(block)
    return count


def _csv_lines(block: PredictionColumns) -> bytes:
    """The rows as the csv module would write their `spreadsheet_cell`s, in a third of its time."""
    cells = np.empty((len(block), len(block.columns)), object)
    formats = []
    for at, column in enumerate(block.columns):
        if column.dtype != object and np.isfinite(column).all():
            formats.append("%.12g")
            cells[:, at] = column
        else:
            formats.append("%s")
            cells[:, at] = list(map(cache(_field), column.tolist()))
    if len(formats) == 1:  # Readers would skip an empty line.
        cells[cells == ""] = '""'
    lines = (",".join(formats) + "\r\n") * len(block) % tuple(cells.ravel().tolist())
    return lines.encode(errors="backslashreplace")


def _field(value: str | float) -> str:
    text = spreadsheet_cell(value)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def spreadsheet_cell(value: str | float) -> str:
    """The value as a cell of a CSV file. A number that is not finite is empty, and a text stays text."""
    if not isinstance(value, str):
        return f"{value:.12g}" if math.isfinite(value) else ""
    # A spreadsheet would run these as formulas. A leading apostrophe keeps them text.
    formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if formula and not _HARMLESS.fullmatch(value) else value
