"""For score.py: from the cells of each column to the ONNX file's input, with the cells that are in doubt.

`reading` is what script_settings.py gives, and a `column` is one of its columns.
"""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from dptrain.data.records.new_rows import inherited_spellings, known_spelling
from dptrain.inference.export.script_values import Cell, needs_other_order, read_cell
from dptrain.tables.category_names import Reading, category_name, digest
from dptrain.tables.codes import BARE_CODE, with_other_zeros
from dptrain.tables.dates import SERIAL_OF_1970
from dptrain.tables.misfits import NewColumn
from dptrain.tables.missing_values import MISSING

_TWO_WAYS = {
    "number": "could have a decimal or a thousands mark",
    "date": "could have the day or the month first: write it as in 2024-12-31",
}


class Texts(NamedTuple):
    """One column. Row i holds distinct[codes[i]], so that each text is read once."""

    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: list[str]) -> "Texts":
        """From each row's text."""
        places: dict[str, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in cells]
        return cls(list(places), np.array(codes, int))


class Input(NamedTuple):
    """One column, as it has been read."""

    values: np.ndarray  # [rows], as the ONNX file takes them
    faults: list[str]  # why each of its distinct texts gets no score, or else ""
    checked: NewColumn


def read_inputs(texts: list[Texts], reading: dict[str, Any], separator: str | None) -> list[Input]:
    """All the columns. `separator` is None for rows from Python."""
    inputs = _read_quantities(texts, "number", reading, separator)
    inputs |= _read_quantities(texts, "date", reading, separator)
    for at, column in enumerate(reading["columns"]):
        if at not in inputs:
            inputs[at] = _read_categories(texts[at], column, has_own_null=separator is None)
    return [inputs[at] for at in range(len(texts))]


def _plain(text: str) -> str:
    """The text in lower case, with full-width digits, special spaces and the like made ordinary."""
    return unicodedata.normalize("NFKC", text).lower()


def _read_quantities(
    texts: list[Texts], kind: str, reading: dict[str, Any], separator: str | None
) -> dict[int, Input]:
    """The columns of numbers, or those of dates, by their places. They share one spelling."""
    columns = {at: column for at, column in enumerate(reading["columns"]) if column["saved"]["kind"] == kind}
    cells = {at: [read_cell(_plain(text), columns[at]) for text in texts[at].distinct] for at in columns}
    needing = {at: _spellings_needed(cells[at], texts[at]) for at in columns}
    in_file = sum(needing.values(), np.zeros(2, int))

    declared = reading["declared_spellings"].get(kind)
    inherited = inherited_spellings(reading["spellings"], reading["layout"], separator)
    telling = sum(
        (_spellings_needed(cells[at], texts[at], separator != ";") for at in columns), np.zeros(2, int)
    )
    known = known_spelling(inherited.get(kind), telling)
    usual = int(kind == "number" and separator == ";")
    spelling = next(choice for choice in (declared, known, usual) if choice is not None)
    # A timestamp that only dptrain reads may show the other order.
    unread = (
        _plain(texts[at].distinct[place])
        for at in columns
        for place, cell in enumerate(cells[at])
        if cell.fault
    )
    contradicted = kind == "date" and any(needs_other_order(text, spelling) for text in unread)

    inputs = {}
    for at, column in columns.items():
        if declared is None:
            settled = known is not None and not in_file[1 - spelling] and not contradicted
        else:
            settled = not needing[at][1 - spelling] and not contradicted
        # Unless decimal commas are about, 1.234 is a fraction. With them, only a setting settles it.
        points_settled = settled
        if kind == "number" and separator != ";" and declared is None:
            points_settled = spelling == 0 and not in_file[1]
        is_settled = [settled if "," in text else points_settled for text in texts[at].distinct]
        inputs[at] = _quantity_input(cells[at], texts[at].codes, column, spelling, is_settled)
    return inputs


def _spellings_needed(cells: list[Cell], texts: Texts, with_units: bool = True) -> np.ndarray:
    """How many rows make sense in the first spelling alone, and in the second alone."""
    counted = [cell if with_units or not cell.unit else Cell() for cell in cells]
    readable = ~np.isnan(np.array([cell[:2] for cell in counted]).reshape(-1, 2))[texts.codes]
    return (readable & ~readable[:, ::-1]).sum(0)


def _quantity_input(
    cells: list[Cell], codes: np.ndarray, column: dict[str, Any], spelling: int, settled: list[bool]
) -> Input:
    """A column in the `spelling` in use. `settled` says for each cell whether that is beyond doubt."""
    kind = column["saved"]["kind"]
    numbers = []
    faults = []
    for cell, is_settled in zip(cells, settled, strict=True):
        preferred, other = (cell.second, cell.first) if spelling else (cell.first, cell.second)
        number = other if math.isnan(preferred) else preferred
        fault = cell.fault
        if column["unit"] and cell.unit not in ("", column["unit"]):
            number = math.nan
            fault = f"is not a number in {column['unit']}: correct or convert it"
        elif abs(preferred - other) > 0 and not is_settled:
            fault = _TWO_WAYS[kind]
        numbers.append(number)
        faults.append(fault)
    values = np.array(numbers, float)[codes] + 0.0  # -0.0 becomes 0.0
    units = Texts.of([cell.unit for cell in cells])
    checked = NewColumn(column["saved"], column["unit"], values, units.distinct, units.codes[codes])
    return Input(values - SERIAL_OF_1970 if kind == "date" else values, faults, checked)


def _read_categories(texts: Texts, column: dict[str, Any], has_own_null: bool) -> Input:
    """A column of categories or free text. The ONNX file takes texts, or digests for its oldest runs."""
    saved = column["saved"]
    reading = Reading.of(saved)
    missing = {"", *column["missing_words"]}
    if not (reading.exact and has_own_null):
        missing |= MISSING
    present = {category_name(text, reading) for text in reading.present}
    given = []
    names = []
    for text in texts.distinct:
        name = category_name(text, reading)
        if _plain(text) in missing and name not in present:
            given.append("")
            names.append("")
        else:
            given.append(text if "words" in saved else _restored_code(text, column, reading))
            names.append(name)
    if column["takes_digests"]:
        values = np.array([digest(category_name(text, reading)) if text else 0 for text in given], np.uint64)
    else:  # The file takes the exact text None for a null that was passed by mistake.
        values = np.array(["none" if text == "None" else text for text in given], object)
    no_numbers = np.full(len(texts.codes), np.nan)
    checked = NewColumn(saved, "", no_numbers, names, texts.codes)
    return Input(values[texts.codes], [""] * len(names), checked)


def _restored_code(text: str, column: dict[str, Any], reading: Reading) -> str:
    """The text, or if it is an unknown code, the one known code that differs only by zeros at its ends."""

    def is_known(code: str) -> bool:
        name = category_name(code, reading)
        return name in column["known"] or digest(name) % 2**16 in column["saved"].get("buckets", ())

    if not re.match(BARE_CODE, text, re.ASCII) or is_known(text):
        return text
    matches = list(filter(is_known, with_other_zeros(text)))
    return matches[0] if len(matches) == 1 else text
