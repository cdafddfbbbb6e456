"""dataset=table: numbers, dates and categories, with every estimate about them noised and charged."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.data.labels import Outputs
from dptrain.data.rows import Rows
from dptrain.data.source import Encoding, NewRows, Request
from dptrain.data.tabular import features, schema, targets
from dptrain.data.tabular.records import Records, open_like, open_training
from dptrain.data.tabular.sides import Side, Sides, divide
from dptrain.data.tabular.values import CATEGORY, Values
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics

MOST_CLASSES = 1000  # past this, a label column is far likelier to hold ids or quantities
PUBLIC = ["the names and types of the columns", "how the file is laid out, and spells numbers and dates"]


@dataclass(frozen=True)
class Table:
    """The Source of a table: parsed and split, with its scales, bins and categories not yet estimated."""

    request: Request
    columns: list[schema.InputColumn]
    target_scales: targets.TargetScales
    outputs: Outputs
    details: dict[str, Any]
    sides: Sides[list[np.ndarray]]
    notes: list[str]

    @property
    def units(self) -> int:
        """The number of training rows, or of people under dataset.user."""
        return self.sides.units

    @property
    def needs_statistics(self) -> bool:
        """Whether some column or target is undeclared, and dataset.statistics_share allows estimating it."""
        return self.request.dataset.statistics_share > 0 and self._portions() > 0

    def _portions(self) -> float:
        return (
            sum(column.portion for column in self.columns)
            + schema.TARGET_PORTION * self.target_scales.unknown
        )

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding, with the budget of `statistics` divided among the undeclared columns and targets."""
        train, weights, dataset = self.sides.train, self.sides.weights(), self.request.dataset
        # The budget share of one portion. The margin keeps rounding from taking the sum past 1.
        share = (1 - 1e-9) / (self._portions() or 1)
        bins = schema.bin_count(dataset.size or self.units) if dataset.bins is None else dataset.bins
        described = [
            column.describe(values[train.rows], weights, statistics, share * column.portion, bins)
            for column, values in zip(self.columns, train.inputs, strict=True)
        ]
        self.notes.extend(schema.unscaled_notes(described))
        encoding = self._encoding(described)
        return self.target_scales.fit(
            encoding, train.labels[train.rows], weights, statistics, share * schema.TARGET_PORTION
        )

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with the scales, bins and categories of an earlier run on the same columns."""
        if not schema.same_columns(self.columns, earlier.details["columns"]):
            raise DptrainError("model.weights: that run had other columns than dataset.path has")
        self.notes.append(
            "the columns keep the scales, bins and categories that model.weights was trained on"
        )
        return self.target_scales.reuse(self._encoding(earlier.details["columns"]), earlier)

    def _encoding(self, described: list[features.Description]) -> Encoding:
        return Encoding(
            [features.input_width(described)],
            self.outputs.names,
            public=[*PUBLIC, *self.outputs.public],
            details={**self.details, "columns": described},
        )

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows under `encoding`, which must describe the same columns as the file."""
        if not schema.same_columns(self.columns, encoding.details["columns"]):
            raise DptrainError("dataset.path no longer has the columns that this run started with")
        return self.sides.encode(
            encoding, lambda side: features.encode(encoding.details["columns"], side.inputs, side.rows)
        )


def read(request: Request) -> Table:
    """The table in dataset.path, parsed and split. No privacy budget is spent yet."""
    records = open_training(request)
    records = schema.in_name_order(records)
    values = Values(records.grid, request.dataset)
    columns, target_scales = schema.declare(records, values, request)
    people = records.people(request)
    outputs = targets.name_outputs(records, request, people, MOST_CLASSES)
    kinds = [column.kind for column in columns]
    whole = _parse(records, values, request, kinds, outputs.names)
    schema.note_odd_columns(records, columns, whole.inputs)
    details = {"layout": records.layout(), "spellings": dict(values.spellings)}

    def read_test(other: Records) -> Side[list[np.ndarray]]:
        return _parse(
            other, Values(other.grid, request.dataset, values.spellings), request, kinds, outputs.names
        )

    notes = records.grid.notes
    sides = divide(request, records, whole, people, _contents(whole), read_test)
    return Table(request, columns, target_scales, outputs, details, sides, notes)


def read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows:
    """The rows of another file with the training file's columns, encoded as the run's own rows were."""
    details = encoding.details
    records = open_like(Path(path), request, details["layout"], labelled, user=False)
    values = Values(records.grid, request.dataset, details["spellings"])
    side = _parse(
        records, values, request, [column["kind"] for column in details["columns"]], encoding.outputs
    )
    inputs = features.encode(details["columns"], side.inputs, side.rows)
    for column, parsed in zip(details["columns"], side.inputs, strict=True):
        if features.unfamiliar(column, parsed):
            records.grid.notes.append(
                f"every value of {column['name']!r} was rare or unseen in training: check its units or codes"
            )
    rows = Rows.of(inputs, targets.as_targets(side.labels, encoding) if labelled else None)
    return NewRows(rows, notes=records.grid.notes)


def _parse(
    records: Records, values: Values, request: Request, kinds: list[str], outputs: list[str]
) -> Side[list[np.ndarray]]:
    numeric = {column: kind for column, kind in zip(records.inputs, kinds, strict=True) if kind != CATEGORY}
    quantities = values.quantities(numeric | targets.label_kinds(records, request))
    inputs = [
        quantities[column] if column in numeric else values.categories(column) for column in records.inputs
    ]
    return Side(
        inputs, targets.read_labels(records, request, outputs, quantities), np.arange(len(records.grid))
    )


def _contents(whole: Side[list[np.ndarray]]) -> Iterator[bytes]:
    """A digest of each row's parsed inputs, so that the split does not depend on how values are spelled."""
    for start in range(0, len(whole.rows), 4096):
        block = [column[start : start + 4096] for column in whole.inputs]
        # NaN has many bit patterns, so it is replaced by infinity before hashing.
        words = [np.nan_to_num(c, nan=np.inf).view(np.uint64) if c.dtype.kind == "f" else c for c in block]
        for row in np.stack(words, axis=1).astype("<u8"):
            yield hashlib.blake2b(row.tobytes(), digest_size=16).digest()
