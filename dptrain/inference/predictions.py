"""The predictions file, which is written as its rows come."""

import codecs
import csv
import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, BinaryIO

from dptrain.files import replacing, writing
from dptrain.objectives.objective import Prediction

# These texts start like a formula, but a spreadsheet works nothing out from them: a sign alone, a number,
# and a telephone number with a space after its country code.
_HARMLESS = re.compile(r"[-+]|[-+][.,]?\d+([.,' ]\d+)*\.?([eE][-+]?\d+)?%?|\+\d+ \(?\d[\d ()-]*")


def write_predictions(path: Path, header: list[str], rows: Iterable[Prediction]) -> int:
    """Write the rows as CSV, and return their number. If `rows` raises, a file is left as it was."""
    with writing(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            with path.open("wb") as pipe:
                return _write(pipe, header, rows)
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path.resolve()) as file:
        return _write(file, header, rows)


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


def _write(file: BinaryIO, header: list[str], rows: Iterable[Prediction]) -> int:
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    writer.writerow(map(spreadsheet_cell, header))
    count = 0
    for row in rows:
        writer.writerow(map(spreadsheet_cell, row))
        count += 1
    return count


def spreadsheet_cell(value: str | float) -> str:
    """The value as a cell of a CSV file. A number that is not finite is empty, and a text stays text."""
    if not isinstance(value, str):
        return f"{value:.12g}" if math.isfinite(value) else ""
    # A spreadsheet would run these as formulas. A leading apostrophe keeps them text.
    formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if formula and not _HARMLESS.fullmatch(value) else value
