"""From the cells of a table's input columns to values, and from those to model inputs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dptrain.data import on_disk
from dptrain.data.estimates.row_blocks import row_blocks
from dptrain.data.records import follow_up_columns, label_columns, surveyed
from dptrain.data.records.one_hot_column import OneHotColumn
from dptrain.data.records.record_files import Records
from dptrain.data.records.sides import Side
from dptrain.data.source import Request
from dptrain.data.survey import Answers
from dptrain.data.texts import ngrams
from dptrain.findings import Finding
from dptrain.formats.grid import CATEGORY, Cells
from dptrain.formats.shelf import Shelved, give_back_freed_memory
from dptrain.observer import Progress, no_progress
from dptrain.tables import codes, features
from dptrain.tables.category_names import Reading
from dptrain.tables.descriptions import Description
from dptrain.tables.values import Values
from dptrain.user_text import plain_prose

_WIDEST = 32  # A wider table gets blocks of as many rows, since each column has a cost for each block.


class ParsedColumns(Sequence[np.ndarray]):
    """The values [rows] of each input column, and its `cells`, from which a text's words are taken."""

    def __init__(self, values: Sequence[np.ndarray | Shelved[np.ndarray]], cells: list[Cells]) -> None:
        self._values = [each if isinstance(each, Shelved) else Shelved(each) for each in values]
        self.cells = cells

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, at: Any) -> Any:
        return self._values[at].read()

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(Shelved.read, self._values)


def parse_columns(
    records: Records,
    values: Values,
    request: Request,
    columns: list[Description],
    outputs: list[str],
    answers: Answers,
    restore_codes: bool = False,
) -> tuple[Side[ParsedColumns], list[Finding]]:
    """A whole file, with an array of values for each input column.

    `restore_codes` needs descriptions that say which categories the model knows.
    """
    grid = records.grid
    described = dict(zip(records.inputs, columns, strict=True))
    numeric = {at: column["kind"] for at, column in described.items() if column["kind"] != CATEGORY}
    quantities, findings = values.quantities(numeric | label_columns.label_kinds(records, request, answers))
    inputs = []
    for at, column in described.items():
        if at in numeric:
            inputs.append(quantities.shelved[at])
            continue
        cells = grid.columns[at]
        reading = Reading.of(column)
        keeps_zeros = features.is_text(column) or (reading.exact and values.is_typed_text(at))
        if restore_codes and not keeps_zeros:
            cells, about_zeros = codes.restore_zeros(grid.title(at), cells, partial(features.knows, column))
            findings += about_zeros
        inputs.append(Shelved(values.categories(at, reading, cells)))
    parsed = ParsedColumns(inputs, [grid.columns[at] for at in described])
    side, about_labels = surveyed.parsed_side(request, records, parsed, quantities, outputs, answers)
    if request.objective.reads_times and records.labels:
        whole = follow_up_columns.follow_ups(records, request, values, quantities, side.labels, outputs)
        side = Side(parsed, whole.targets, whole.rows)
        findings = whole.findings + findings  # these know best why a time or an event cannot be read
    return side, findings + about_labels


def model_inputs(
    columns: list[Description], side: Side[ParsedColumns], progress: Progress = no_progress
) -> OneHotColumn:
    """The model inputs of a side's rows, as the saved `columns` describe them."""
    words = []
    for column, digests, cells in zip(columns, side.inputs, side.inputs.cells, strict=True):
        if features.is_text(column):
            words.append(_hashed_words(column, cells.take(side.rows), digests[side.rows] == 0, progress))
    fits = 4 * len(side.rows) * len(columns) <= on_disk.IN_MEMORY  # at 4 bytes a cell in each store
    scaled = on_disk.Store(on_disk.IN_MEMORY if fits else 0)
    slots = on_disk.Store(on_disk.IN_MEMORY if fits else 0)
    for block in row_blocks(len(side.rows), min(len(columns), _WIDEST)):
        inputs = features.encode(columns, side.inputs, side.rows[block])
        scaled.append(inputs.scaled)
        slots.append(inputs.slots)
    if not fits:
        give_back_freed_memory()
    return OneHotColumn(scaled.column(), slots.column(), inputs.width, tuple(words))


def _hashed_words(
    column: Description, cells: Cells, missing: np.ndarray, progress: Progress
) -> ngrams.SparseRows:
    """The n-grams of each row's text, and none where it is `missing`. Each distinct text is hashed once."""
    texts = [*map(plain_prose, cells.values.to_pylist()), ""]
    distinct = ngrams.hashed(
        progress(texts, "Hashing text", len(texts)), column["words"], norm=column["norm"]
    )
    return distinct.only(np.where(missing, len(texts) - 1, cells.codes))
