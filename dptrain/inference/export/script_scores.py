"""The card's script, part 3: from a file to its scores. A row in any doubt gets NaN and a reason.

All that the script knows of one model is in the ONNX file's metadata, which card_script.py writes.
"""

import hashlib
import json
import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from dptrain.inference.export.script_table import read_table
from dptrain.inference.export.script_values import Cell, orders_of_date, read_date, read_number
from dptrain.tables.misfits import NewColumn, find_misfits
from dptrain.user_text import fold, quoted

SERIAL_OF_1970 = 25569
CONVENTION = 10  # so many cells show how a file spells its values, where training's spelling was another
ROWS_AT_ONCE = 4096
TWO_WAYS = {
    "number": "could have a decimal or a thousands mark",
    "date": "could have the day or the month first: write it as in 2024-12-31",
}


class Input(NamedTuple):
    """One column, as it has been read."""

    values: np.ndarray  # [rows], as the ONNX file takes them
    faults: list[str]  # why each of its distinct texts gets no score, or else ""
    checked: NewColumn


class Texts(NamedTuple):
    """One column of the file. Row i holds distinct[codes[i]]."""

    distinct: list[str]
    codes: np.ndarray


def score_file(model: str, path: str) -> tuple[np.ndarray, list[str]]:
    """The scores [rows, scores] of a file of delimited text, and for each row, why it has none or else ""."""
    session = onnxruntime.InferenceSession(model)
    reading = json.loads(session.get_modelmeta().custom_metadata_map["reading"])
    columns = reading["columns"]
    records, separator = read_table(path, reading)
    texts = [distinct_texts([row[at] if row else "" for row in records]) for at in range(len(columns))]
    inputs = read_quantities(texts, "number", reading, separator)
    inputs |= read_quantities(texts, "date", reading, separator)
    for at, column in enumerate(columns):
        if at not in inputs:
            inputs[at] = read_categories(texts[at], column)

    reasons = [[] if row else ["the row does not fit the table's columns"] for row in records]

    def refuse(at: int, row: int, fault: str) -> None:
        text = texts[at].distinct[texts[at].codes[row]]
        reasons[row].append(f"{quoted(text)} in column {quoted(columns[at]['saved']['name'])} {fault}")

    for at in range(len(columns)):
        for row in np.flatnonzero(np.array(list(map(bool, inputs[at].faults)), bool)[texts[at].codes]):
            refuse(at, row, inputs[at].faults[texts[at].codes[row]])
    for at, rows, rule in find_misfits([inputs[at].checked for at in range(len(columns))]):
        for row in np.flatnonzero(rows):
            refuse(at, row, rule)

    feed = {column["saved"]["name"]: inputs[at].values for at, column in enumerate(columns)}
    scores = run_model(session, feed, np.arange(len(records)))
    scores[np.array(list(map(bool, reasons)), bool)] = np.nan
    broken = [row for row, line in enumerate(scores) if not reasons[row] and not np.isfinite(line).all()]
    scores[broken] = np.nan
    for at, column in enumerate(columns):
        if broken and inputs[at].values.dtype == object:  # the file is unsure of a text, if it is so without others
            alone = {name: np.full_like(values, "") if values.dtype == object else values for name, values in feed.items()}
            without = run_model(session, alone, np.array(broken))
            with_it = run_model(session, alone | {column["saved"]["name"]: inputs[at].values}, np.array(broken))
            for row, before, after in zip(broken, without, with_it, strict=True):
                if np.isfinite(before).all() and not np.isfinite(after).all():
                    refuse(at, row, "is a text that the ONNX file cannot read as dptrain does")
    for row in broken:
        reasons[row] = reasons[row] or ["the model's output is not finite"]
    return scores, ["; ".join(row) for row in reasons]


def run_model(session: Any, feed: dict[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """The output for some of the rows in `feed`."""
    parts = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
    return np.concatenate([session.run(None, {name: feed[name][part] for name in feed})[0] for part in parts])


def distinct_texts(cells: list[str]) -> Texts:
    """The column in the form in which each distinct text is read once."""
    places: dict[str, int] = {}
    codes = [places.setdefault(cell, len(places)) for cell in cells]
    return Texts(list(places), np.array(codes, int))


def plain(text: str) -> str:
    """The text in lower case, with full-width digits, special spaces and the like made ordinary."""
    return unicodedata.normalize("NFKC", text).lower()


def read_quantities(texts: list[Texts], kind: str, reading: dict[str, Any], separator: str) -> dict[int, Input]:
    """The columns of numbers, or those of dates, by their places. They share one spelling."""
    columns = {at: column for at, column in enumerate(reading["columns"]) if column["saved"]["kind"] == kind}
    cells = {at: [read_cell(text, columns[at], reading) for text in texts[at].distinct] for at in columns}
    needing = {at: spellings_needed(cells[at], texts[at]) for at in columns}
    in_file = sum(needing.values(), np.zeros(2, int))

    declared = reading["declared_spellings"].get(kind)
    known = reading["spellings"].get(kind)
    if kind == "number" and separator == ";" != reading["layout"]["separator"]:
        known = None
    if abs(in_file[0] - in_file[1]) >= (1 if known is None and not in_file.all() else CONVENTION):
        known = int(in_file.argmax())
    usual = int(kind == "number" and separator == ";")
    spelling = next(choice for choice in (declared, known, usual) if choice is not None)
    # A timestamp that only dptrain reads may show the other order.
    unread = [plain(text) for at in columns for text, cell in zip(texts[at].distinct, cells[at], strict=True) if cell.fault]
    contradicted = kind == "date" and [spelling == 1, spelling == 0] in map(orders_of_date, unread)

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
        inputs[at] = quantity_input(cells[at], texts[at].codes, column, spelling, is_settled)
    return inputs


def read_cell(text: str, column: dict[str, Any], reading: dict[str, Any]) -> Cell:
    """A cell of a column of numbers or dates."""
    text = plain(text)
    if text in reading["missing_quantities"] or text in column["missing_words"]:
        return Cell()
    if re.search(reading["no_value"], text):
        return Cell()
    if column["saved"]["kind"] == "date":
        return read_date(text, column)
    return read_number(text, column, reading["unit_names"])


def spellings_needed(cells: list[Cell], texts: Texts) -> np.ndarray:
    """How many rows make sense in the first spelling alone, and in the second alone."""
    readable = ~np.isnan(np.array([cell[:2] for cell in cells]).reshape(-1, 2))[texts.codes]
    return (readable & ~readable[:, ::-1]).sum(0)


def quantity_input(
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
            fault = f"is not a number in {column['unit']}"
        elif abs(preferred - other) > 0 and not is_settled:
            fault = TWO_WAYS[kind]
        numbers.append(number)
        faults.append(fault)
    values = np.array(numbers, float)[codes] + 0.0
    units = distinct_texts([cell.unit for cell in cells])
    checked = NewColumn(column["saved"], column["expected"], values, units.distinct, units.codes[codes])
    return Input(values - SERIAL_OF_1970 if kind == "date" else values, faults, checked)


def read_categories(texts: Texts, column: dict[str, Any]) -> Input:
    """A column of categories. The ONNX file takes their texts, or for the first release's runs, digests."""
    saved = column["saved"]
    missing = set(column["missing_words"])
    known = set(column["expected"]["names"])

    def name_of(text: str) -> str:
        if saved.get("exact") and text.replace(".", "").isdecimal():
            return text
        return fold(text, saved.get("typography", False))

    def is_known(text: str) -> bool:
        return name_of(text) in known or digest(name_of(text)) % 2**16 in saved.get("buckets", ())

    present = set(map(name_of, saved.get("present", ())))
    given = []
    names = []
    for text in texts.distinct:
        is_missing = plain(text) in missing and name_of(text) not in present
        names.append("" if is_missing else name_of(text))
        if re.fullmatch(r"[0-9]{1,30}(\.[0-9]{1,30})?", text) and not is_missing and not is_known(text):
            matches = list(filter(is_known, with_other_zeros(text)))
            text = matches[0] if len(matches) == 1 else text
        given.append("" if is_missing else text)
    if column["takes_digests"]:
        values = np.array([digest(name_of(text)) if text else 0 for text in given], np.uint64)
    else:
        values = np.array(given, object)
    checked = NewColumn(saved, column["expected"], np.full(len(texts.codes), np.nan), names, texts.codes)
    return Input(values[texts.codes], [""] * len(names), checked)


def with_other_zeros(code: str) -> set[str]:
    """The codes that this one may have been before a spreadsheet took it for a number."""
    short = (code.rstrip("0").rstrip(".") if "." in code else code).lstrip("0")
    ends = ("", "0") if "." in short else ("",)
    forms = {"0" * zeros + short + end for zeros in range(4) for end in ends}
    return {form for form in forms if form[:1].isdigit()} - {code}


def digest(name: str) -> int:
    """The first release's hash of a category."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
