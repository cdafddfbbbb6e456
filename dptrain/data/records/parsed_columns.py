"""From the cells of a table's input columns to values, and from those to model inputs."""

from functools import partial

import numpy as np

from dptrain.data.records import label_columns, surveyed
from dptrain.data.records.one_hot_column import OneHotColumn
from dptrain.data.records.record_files import Records
from dptrain.data.records.sides import Side
from dptrain.data.source import Request
from dptrain.data.survey import Answers
from dptrain.findings import Finding
from dptrain.formats.grid import CATEGORY
from dptrain.tables import codes, features
from dptrain.tables.descriptions import Description
from dptrain.tables.values import Reading, Values


def parse_columns(
    records: Records,
    values: Values,
    request: Request,
    columns: list[Description],
    outputs: list[str],
    answers: Answers,
    restore_codes: bool = False,
) -> tuple[Side[list[np.ndarray]], list[Finding]]:
    """A whole file, with an array of values for each input column.

    `restore_codes` needs descriptions that say which categories the model knows.
    """
    grid = records.grid
    described = dict(zip(records.inputs, columns, strict=True))
    numeric = {at: column["kind"] for at, column in described.items() if column["kind"] != CATEGORY}
    quantities, findings = values.quantities(numeric | label_columns.label_kinds(records, request))
    inputs = []
    for at, column in described.items():
        if at in numeric:
            inputs.append(quantities[at])
            continue
        cells = grid.columns[at]
        reading = Reading.of(column)
        if restore_codes and not (reading.exact and values.is_typed_text(at)):
            cells, about_zeros = codes.restore_zeros(grid.title(at), cells, partial(features.knows, column))
            findings += about_zeros
        inputs.append(values.categories(at, reading, cells))
    side, about_labels = surveyed.parsed_side(request, records, inputs, quantities, outputs, answers)
    return side, findings + about_labels


def model_inputs(columns: list[Description], side: Side[list[np.ndarray]]) -> OneHotColumn:
    """The model inputs of a side's rows, as the saved `columns` describe them."""
    return OneHotColumn.of(features.encode(columns, side.inputs, side.rows))
