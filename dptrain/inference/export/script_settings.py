"""What score.py must know of one table's model. The ONNX file holds it, as the metadata entry `reading`.

All of it follows from the saved preprocessing and from the settings that an export has anyway.
"""

from typing import Any

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import FIRST_READING, Encoding, required
from dptrain.formats.grid import DATE, NUMBER
from dptrain.reports.card import DIGEST, Port
from dptrain.tables import centuries, features, missing_values
from dptrain.tables.descriptions import Description
from dptrain.tables.numerals import usual_unit


def reading_of(encoding: Encoding, dataset: DatasetConfig, ports: list[Port]) -> dict[str, Any]:
    """JSON values. `ports` are the ONNX file's inputs, of which each column has one."""
    table = required(encoding.table)
    is_first_reading = encoding.reading == FIRST_READING
    columns = []
    for saved, unit, port in zip(table.columns, table.units, ports, strict=False):
        column = column_reading(saved, dataset, is_first_reading)
        columns.append(column | {"unit": usual_unit(unit or ""), "takes_digests": port.kind == DIGEST})
    declared_spellings = {}
    if dataset.decimal != "auto":
        declared_spellings[NUMBER] = int(dataset.decimal == "comma")
    if dataset.day_first is not None:
        declared_spellings[DATE] = int(dataset.day_first)
    return {
        "layout": encoding.layout,
        "encoding": dataset.encoding,
        "multiline": dataset.multiline,
        "spellings": encoding.spellings,
        "declared_spellings": declared_spellings,
        "columns": columns,
    }


def column_reading(saved: Description, dataset: DatasetConfig, is_first_reading: bool) -> dict[str, Any]:
    """What decides how one column's cells are read."""
    name = saved["name"]
    missing_codes = missing_values.declared_codes(dataset.missing, name)
    doubtful_codes = []
    if saved["kind"] == NUMBER and not is_first_reading:
        missing_codes += missing_values.usual_codes(saved)
        doubtful_codes = missing_values.doubtful_codes(saved)
    return {
        "saved": saved,
        "known": features.known_spellings(saved),
        "missing_words": sorted(missing_values.declared_words(dataset.missing, name)),
        "missing_codes": missing_codes,
        "doubtful_codes": doubtful_codes,
        "past": centuries.is_past(name, dataset) and not is_first_reading,
        "reads_durations": not is_first_reading,
    }
