"""A table or a text file: split by its raw cells, and parsed as surveyed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dptrain.data import earlier_splits, split
from dptrain.data.encoding import Encoding
from dptrain.data.estimates import cell_spellings
from dptrain.data.labels import Labels
from dptrain.data.outputs import fitting_rows, require_rows
from dptrain.data.people import person_numbers, refuse_shared_people
from dptrain.data.records import label_columns, split_keys
from dptrain.data.records.record_files import Records, open_like
from dptrain.data.records.sides import Parsed, Side, Sides
from dptrain.data.source import Request, Source
from dptrain.data.survey import Answers, Question, Unsurveyed, test_side
from dptrain.formats.grid import NUMBER
from dptrain.privacy.tally import Tally
from dptrain.tables.descriptions import Layout
from dptrain.tables.doubts import Doubts
from dptrain.tables.values import Values

SPELLINGS, UNITS = "spellings", "units"
OWN_SPELLINGS = "own spellings"  # an answer that says to read each file in the spellings that it shows


@dataclass(frozen=True)
class Part:
    """One side of the split: the records of a whole file, and the rows that are on this side."""

    records: Records
    rows: np.ndarray
    people: list[str] | None  # of all the file's rows

    def users(self, rows: np.ndarray | None = None) -> np.ndarray | None:
        """The person's number for each of this side's rows, or of `rows`; None without dataset.user."""
        return person_numbers(self.people, self.rows if rows is None else rows)


@dataclass(frozen=True)
class Split:
    """The two sides. Without dataset.test_path, both have the same records."""

    request: Request
    train: Part
    test: Part
    held_out: float

    @staticmethod
    def of(
        request: Request,
        records: Records,
        contents: Iterable[bytes] | None = None,
        usable: Callable[[Records], Records] | None = None,
    ) -> "Split":
        """Divide the training file's records, or open the test file beside them and keep what is `usable`.

        A run with an earlier split may hold rows out by their parsed `contents`, and not by their cells.
        """
        dataset, findings, people = request.dataset, records.grid.findings, records.people(request)
        share = split.share_held_out(dataset, dataset.test_path is not None)

        def keys(of: Records, with_labels: bool) -> Any:
            return split_keys.row_keys(of, Values(of.grid, dataset), with_labels)

        if dataset.test_path is None:
            few_distinct = contents is None and not records.grid.keyed and len(records.inputs) <= 2
            with_labels = bool(records.numeric_labels(request)) or not earlier_splits.leaves_classes_out(
                request
            )
            found = keys(records, with_labels) if contents is None else split.by_content(contents)
            train, test = split.split_rows(request, share, found, people, findings, few_distinct)
            return Split(request, Part(records, train, people), Part(records, test, people), share)
        other = open_like(Path(dataset.test_path), request, records.layout(), labelled=True, user=True)
        other = usable(other) if usable else other
        if people is not None:
            refuse_shared_people(records.ids(), other.ids(), other.grid.where, request, findings)
        ours, theirs = ((coin for coin, _ in keys(each, True)) for each in (records, other))
        split.note_shared_rows(ours, theirs, findings)
        test_part = Part(other, np.arange(len(other.grid)), other.people(request))
        findings.extend(other.grid.findings)
        return Split(request, Part(records, np.arange(len(records.grid)), people), test_part, share)

    def labels(self, most_classes: int) -> Labels:
        """The labels of the training side, as texts."""
        labels = replace(label_columns.labels_of(self.train.records, self.request), most_classes=most_classes)
        return labels.take(self.train.rows, self.train.users())

    def quantity_questions(
        self, values: Values, kinds_of: Callable[[Answers], dict[int, str]]
    ) -> dict[str, Question]:
        """The questions of how the numbers and dates are spelled, and in which units."""

        def ask_spellings(tally: Tally, answers: Answers) -> dict[str, int]:
            return cell_spellings.spellings(values, kinds_of(answers), self.train.rows, tally)

        def ask_units(tally: Tally, answers: Answers) -> dict[str, str]:
            columns = [column for column, kind in kinds_of(answers).items() if kind == NUMBER]
            return cell_spellings.common_units(values, columns, self.train.rows, tally)

        return {SPELLINGS: Question(0.15, ask_spellings), UNITS: Question(0.1, ask_units)}

    def unsurveyed(
        self, asked: dict[str, Question], settled: Callable[[Answers], Source], needs_statistics: bool
    ) -> Unsurveyed:
        """This split, waiting for the answers to the questions `asked`."""
        records, separate = self.train.records, self.request.dataset.test_path is not None
        return Unsurveyed(
            len(self.train.rows),
            self.train.users(),
            test_side(self.held_out, separate, has_ids=self.train.people is not None),
            asked,
            settled,
            records.grid.findings,
            needs_statistics,
            None if records.grid.keyed else self.layout(),
        )

    def with_inputs(self, kept: list[int]) -> "Split":
        """The same split with only some of the inputs, which `kept` gives as columns of the training file."""
        places = [self.train.records.inputs.index(column) for column in kept]

        def narrowed(part: Part) -> Part:
            inputs = [part.records.inputs[place] for place in places]
            return replace(part, records=replace(part.records, inputs=inputs))

        return replace(self, train=narrowed(self.train), test=narrowed(self.test))

    def values(self, records: Records, kinds: dict[int, str], answers: Answers) -> Values:
        """The parser of either file. `kinds` are by the training file's columns."""
        ours = self.train.records
        places = dict(zip(ours.inputs + ours.labels, records.inputs + records.labels, strict=True))
        found = {at: answers.get(UNITS, {}).get(ours.grid.name(column)) for column, at in places.items()}
        values = Values(
            records.grid,
            self.request.dataset,
            answers.get(SPELLINGS, {}),
            kinds={places[column]: kind for column, kind in kinds.items()},
            units={at: unit for at, unit in found.items() if unit},
            doubts=Doubts(records.owners),
            inherits=records.grid is not ours.grid or self.request.saved is not None,
        )
        if answers.get(OWN_SPELLINGS):
            values.follow_own_spellings()
        return values

    def sides(self, parse: Callable[[Records], Side[Parsed]]) -> Sides[Parsed]:
        """The parsed sides. `parse` reads a whole file, and gives as `rows` those whose labels fit."""
        whole = other = parse(self.train.records)
        if self.test.records.grid is not self.train.records.grid:
            other = parse(self.test.records)
            self.train.records.grid.findings.extend(self.test.records.grid.findings)
        train, test = np.intersect1d(self.train.rows, whole.rows), np.intersect1d(self.test.rows, other.rows)
        require_rows(
            train, label_columns.labels_of(self.train.records, self.request), self.train.records.grid.findings
        )
        return Sides(
            replace(whole, rows=train),
            replace(other, rows=test) if len(test) else None,
            self.train.users(train),
            self.held_out,
            self.test.users(test),
        )

    def layout(self) -> Layout:
        """What the encoding saves of where the file's columns are."""
        records = self.train.records
        layout = records.layout()
        if records.grid.names is not None:  # the width counts keys and parts' columns that are left out
            layout["width"] = len(records.inputs) + len(records.labels) + (records.user is not None)
        return layout


def parsed_side(
    request: Request,
    records: Records,
    inputs: Parsed,
    quantities: dict[int, np.ndarray],
    outputs: list[str],
    answers: Answers,
) -> Side[Parsed]:
    """A whole file's inputs with their targets. Only the rows whose labels fit are in it."""
    if not records.labels:
        return Side(inputs, np.zeros(0, np.int64), np.arange(len(records.grid)))
    labels = replace(label_columns.labels_of(records, request, quantities), users=records.owners)
    fits, values = fitting_rows(request.objective, labels, outputs, answers, records.grid.findings)
    assert values is not None and fits is not None
    return Side(inputs, values, np.flatnonzero(fits))


def earlier_contents(request: Request, records: Records, inputs: Iterable[bytes]) -> Iterable[bytes]:
    """For `Split.of`: what a run with an earlier split knows each row by, given that of its `inputs`."""
    assert request.saved is not None
    values = new_values(records, request, request.saved, {}, {})
    labels = label_columns.labels_of(records, request, values.quantities(values.kinds))
    found = request.objective.targets(labels, request.saved.outputs)
    assert found is not None
    cells = records.grid.columns[records.labels[0]]
    return earlier_splits.with_labels(inputs, found, map(cells.values.to_pylist().__getitem__, cells.codes))


def new_values(
    records: Records,
    request: Request,
    encoding: Encoding,
    kinds: dict[int, str],
    found: dict[int, str | None],
) -> Values:
    """The parser of new rows, given the inputs' `kinds` and the units that the run `found`."""
    values = Values(
        records.grid,
        request.dataset,
        encoding.spellings,
        kinds=kinds | label_columns.label_kinds(records, request),
        units={at: unit for at, unit in found.items() if unit},
        doubts=Doubts(strict=True),
        inherits=True,
    )
    values.follow_own_spellings()
    return values


def new_targets(side: Side[Parsed], records: Records, request: Request, encoding: Encoding) -> Tensor | None:
    """The targets of the rows that are in a new file's `side`, or None if its labels were not asked for."""
    if not records.labels:
        return None
    rows = require_rows(side.rows, label_columns.labels_of(records, request), records.grid.findings)
    return label_columns.as_targets(side.labels[rows], encoding)
