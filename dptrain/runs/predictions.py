"""The predictions file."""

import csv
import io
import math
import re
from collections.abc import Iterable
from pathlib import Path

from dptrain.files import write_whole, writing

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def write_predictions(path: Path, header: list[str], rows: Iterable[list[str | float]]) -> int:
    """Write the rows as CSV, and return their number."""
    text = io.StringIO()
    writer, count = csv.writer(text), 0
    writer.writerow(map(_cell, header))
    for row in rows:
        writer.writerow(map(_cell, row))
        count += 1
    with writing(path):
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which must not be replaced
            path.write_text(text.getvalue(), encoding="utf-8")
            return count
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path.resolve(), text.getvalue())
    return count


def _cell(value: str | float) -> str:
    if not isinstance(value, str):
        return f"{value:.12g}" if math.isfinite(value) else ""
    # A spreadsheet would run these as formulas. A leading apostrophe keeps them text; -1 is only a number.
    formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if formula and not _NUMBER.fullmatch(value) else value
