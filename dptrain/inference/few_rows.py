"""Reading a few rows of a table from Python, as a service that scores one row at a time gives them."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas
import torch

from dptrain.data.encoding import FIRST_READING, Encoding, required
from dptrain.data.labels import Targets
from dptrain.data.records.frames import column_name
from dptrain.data.records.new_plain_cells import FAMILIAR, NULL, PlainCells
from dptrain.data.records.reference_row import ReferenceRow
from dptrain.data.rows import Rows, Stored
from dptrain.data.source import NewRows
from dptrain.findings import Finding
from dptrain.findings.about_cells import EmptyNewColumn, UnfamiliarColumn
from dptrain.formats.given_rows import GivenRows
from dptrain.inference.given_data import RowReader
from dptrain.tables import features

_MOST_ROWS = 256  # Among more, few columns have only plain cells.


class FewRows:
    """Encodes the plain columns at once, and hands the others to `reader` as a table of their own."""

    def __init__(self, reader: RowReader, objective: Targets) -> None:
        self._reader = reader
        self._objective = objective
        self._names = required(reader.encoding.layout)["inputs"]
        self._cells = PlainCells(reader.encoding, reader.config.dataset)
        # A service is sent the same columns again and again.
        self._places = lru_cache(maxsize=8)(self._find_places)

    @staticmethod
    def suits(reader: RowReader) -> bool:
        """Whether the run is on a table with a header, in which a float such as 1.234 has one meaning."""
        encoding = reader.encoding
        if encoding.table is None or not encoding.table.columns or encoding.reading == FIRST_READING:
            return False
        return required(encoding.layout)["header"] and not reader.has_decimal_commas

    def read(self, rows: Any) -> NewRows | None:
        """What `RowReader.read` gives for unlabelled rows, without a `grid`; None if it must read them."""
        labels, cells = _labels_and_cells(rows)
        places = self._places(labels)
        if places is None:
            return None
        plain = self._cells.encode(cells[:, places])
        if plain is None:
            return None
        # Where a column is plain and full, no row is blank or without inputs. It tells the reader that too.
        is_full = plain.is_plain & (plain.cells != NULL).all(0)
        if not is_full.any():
            return None

        inputs = torch.from_numpy(plain.inputs)
        unread: dict[int, list[Finding]] = {}
        others: list[int] = []
        if plain.is_plain.all():
            self._reader.note(self._objective.prediction_findings(self._reader.encoding))
        else:
            others = sorted([int(is_full.argmax()), *np.flatnonzero(~plain.is_plain).tolist()])
            unread = self._read_others(rows, labels, places[others], others, inputs)
        scored = np.delete(plain.cells, list(unread), axis=0) if unread else plain.cells
        found = scored.max(0)
        found[others] = FAMILIAR  # The reader has remarked on those.
        self._remark_on(found, rows)
        return NewRows(Rows.of(Stored(inputs)), unread=unread)

    def _remark_on(self, found: np.ndarray, rows: Any) -> None:
        """Note the columns that tell the model little or nothing, from what each one's cells are."""
        for at in np.flatnonzero(found != FAMILIAR):
            column = self._cells.columns[at].description
            if found[at] == NULL:
                self._reader.note([EmptyNewColumn(str(GivenRows(rows)), column["name"])])
            elif column.get("clear", True):
                self._reader.note([UnfamiliarColumn(column["name"])])

    def _read_others(
        self, rows: Any, labels: tuple[Any, ...], places: np.ndarray, columns: list[int], inputs: torch.Tensor
    ) -> dict[int, list[Finding]]:
        """Write the `inputs` of these `columns`, which are at `places` in `rows`. Returns the unread rows."""
        if isinstance(rows, pandas.DataFrame):
            part = rows.iloc[:, places]
        else:
            part = [{labels[at]: row[labels[at]] for at in places} for row in rows]
        encoding = _of_columns(self._reader.encoding, columns)
        reader = replace(self._reader, encoding=encoding)
        given = reader.read(part, self._objective, encoding.outputs, labelled=False)
        own_inputs = given.rows.inputs.take(torch.arange(len(inputs)))
        for at, column in zip(columns, required(ReferenceRow.of(encoding)).columns, strict=True):
            inputs[:, self._cells.columns[at].positions] = own_inputs[:, column.positions]
        return given.unread

    def _find_places(self, labels: tuple[Any, ...]) -> np.ndarray | None:
        """[columns]: the place of each of the run's inputs, if each is there once and by its very name."""
        names = list(map(column_name, labels))
        counts = Counter(names)
        if any(counts[name] != 1 for name in self._names):
            return None
        places = {name: at for at, name in enumerate(names)}
        return np.array([places[name] for name in self._names])


def _labels_and_cells(rows: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The labels and the objects [rows, labels] of a few rows. Any other data has no labels here."""
    if isinstance(rows, pandas.DataFrame) and 0 < len(rows) <= _MOST_ROWS:
        # As an object, a float32 of 0.1 would be 0.10000000149.
        if all(dtype.kind != "f" or dtype.itemsize == 8 for dtype in rows.dtypes.tolist()):
            return tuple(rows.columns.tolist()), rows.to_numpy(object)
    elif isinstance(rows, list) and 0 < len(rows) <= _MOST_ROWS and all(type(row) is dict for row in rows):
        labels = tuple(rows[0])
        if all(tuple(row) == labels for row in rows[1:]):
            return labels, np.array([np.fromiter(row.values(), object, len(row)) for row in rows])
    return (), np.empty((0, 0), object)


def _of_columns(encoding: Encoding, columns: list[int]) -> Encoding:
    """The encoding of a table that has only these of the input columns."""
    table = required(encoding.table)
    layout = required(encoding.layout)
    descriptions = [table.columns[at] for at in columns]
    return replace(
        encoding,
        input_shape=[features.input_width(descriptions)],
        layout=layout | {"inputs": [layout["inputs"][at] for at in columns]},
        table=replace(table, columns=descriptions, units=[table.units[at] for at in columns]),
    )
