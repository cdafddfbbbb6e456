"""A table or a text file under privacy.scope=folder: split by its raw cells, and parsed as surveyed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dptrain.data import survey, units
from dptrain.data.labels import Labels
from dptrain.data.people import person_numbers, refuse_shared_people
from dptrain.data.source import Encoding, Request, Source
from dptrain.data.survey import Answers, Question, Unsurveyed
from dptrain.data.tabular import coins, questions, targets
from dptrain.data.tabular.cellwise import CellwiseValues
from dptrain.data.tabular.grid import NUMBER
from dptrain.data.tabular.records import Records, open_like
from dptrain.data.tabular.sides import Parsed, Side, Sides, copies_together
from dptrain.privacy.tally import Tally

SPELLINGS, UNITS = "spellings", "units"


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
    def of(request: Request, records: Records, usable: Callable[[Records], Records] | None = None) -> "Split":
        """Divide the training file's records, or open the test file beside them and keep what is `usable`."""
        dataset, notes, people = request.dataset, records.grid.notes, records.people(request)
        share = units.share_held_out(dataset, dataset.test_path is not None)

        def keys(of: Records, with_labels: bool) -> Any:
            return coins.row_keys(of, CellwiseValues(of.grid, dataset), with_labels)

        if dataset.test_path is None:
            # How many inputs a JSON file has depends on its rows.
            together = units.COPIES_TOGETHER if records.grid.keyed else copies_together(records)
            found = keys(records, bool(records.numeric_labels(request)))
            train, test = units.split_rows(request, share, found, people, notes, together)
            return Split(request, Part(records, train, people), Part(records, test, people), share)
        other = open_like(Path(dataset.test_path), request, records.layout(), labelled=True, user=True)
        other = usable(other) if usable else other
        if people is not None:
            refuse_shared_people(records.ids(request), other.ids(request), other.grid.where, request, notes)
        ours, theirs = ((coin for coin, _ in keys(each, True)) for each in (records, other))
        units.note_shared_rows(ours, theirs, notes)
        test_part = Part(other, np.arange(len(other.grid)), other.people(request))
        return Split(request, Part(records, np.arange(len(records.grid)), people), test_part, share)

    def labels(self, most_classes: int) -> Labels:
        """The labels of the training side, as texts."""
        labels = replace(targets.labels_of(self.train.records, self.request), most_classes=most_classes)
        return labels.take(self.train.rows, self.train.users())

    def quantity_questions(
        self, values: CellwiseValues, kinds_of: Callable[[Answers], dict[int, str]]
    ) -> dict[str, Question]:
        """The questions of how the numbers and dates are spelled, and in which units."""

        def ask_spellings(tally: Tally, answers: Answers) -> dict[str, int]:
            return questions.spellings(values, kinds_of(answers), self.train.rows, tally)

        def ask_units(tally: Tally, answers: Answers) -> dict[str, str]:
            columns = [column for column, kind in kinds_of(answers).items() if kind == NUMBER]
            return questions.common_units(values, columns, self.train.rows, tally)

        return {SPELLINGS: Question(0.15, ask_spellings), UNITS: Question(0.1, ask_units)}

    def unsurveyed(
        self, asked: dict[str, Question], settled: Callable[[Answers], Source], needs_statistics: bool
    ) -> Unsurveyed:
        """This split, waiting for the answers to the questions `asked`."""
        records, has_test_side = self.train.records, bool(self.held_out or self.request.dataset.test_path)
        return Unsurveyed(
            len(self.train.rows),
            self.train.users(),
            self.held_out,
            has_test_side,
            asked,
            settled,
            records.grid.notes,
            needs_statistics,
            None if records.grid.keyed else records.layout(),
        )

    def with_inputs(self, kept: list[int]) -> "Split":
        """The same split with only some of the inputs, which `kept` gives as columns of the training file."""
        places = [self.train.records.inputs.index(column) for column in kept]

        def narrowed(part: Part) -> Part:
            inputs = [part.records.inputs[place] for place in places]
            return replace(part, records=replace(part.records, inputs=inputs))

        return replace(self, train=narrowed(self.train), test=narrowed(self.test))

    def values(self, records: Records, kinds: dict[int, str], answers: Answers) -> CellwiseValues:
        """The parser of either file. `kinds` are by the training file's columns."""
        ours = self.train.records
        places = dict(zip(ours.inputs + ours.labels, records.inputs + records.labels, strict=True))
        found = {at: answers.get(UNITS, {}).get(ours.grid.name(column)) for column, at in places.items()}
        return CellwiseValues(
            records.grid,
            self.request.dataset,
            answers.get(SPELLINGS, {}),
            kinds={places[column]: kind for column, kind in kinds.items()},
            units={at: unit for at, unit in found.items() if unit},
        )

    def sides(self, parse: Callable[[Records], Side[Parsed]]) -> Sides[Parsed]:
        """The parsed sides. `parse` reads a whole file, and gives as `rows` those whose labels fit."""
        whole = other = parse(self.train.records)
        if self.test.records.grid is not self.train.records.grid:
            other = parse(self.test.records)
            self.train.records.grid.notes.extend(self.test.records.grid.notes)
        train, test = np.intersect1d(self.train.rows, whole.rows), np.intersect1d(self.test.rows, other.rows)
        survey.require_rows(train, targets.labels_of(self.train.records, self.request))
        return Sides(
            replace(whole, rows=train),
            replace(other, rows=test) if len(test) else None,
            self.train.users(train),
            self.held_out,
            self.test.users(test),
        )

    def details(self, answers: Answers) -> dict[str, Any]:
        """What the encoding saves of the file: its layout, and the spellings that were voted for."""
        records = self.train.records
        layout = records.layout()
        if records.grid.keyed:  # its width counts the keys that were not selected
            layout["width"] = len(records.inputs) + len(records.labels) + (records.user is not None)
        return {"layout": layout, "spellings": answers.get(SPELLINGS, {})}


def parsed_side(
    request: Request,
    records: Records,
    inputs: Parsed,
    quantities: dict[int, np.ndarray],
    outputs: list[str],
    answers: Answers | None,
) -> Side[Parsed]:
    """A whole file's inputs with their targets. With a survey's `answers`, only rows that fit are in it."""
    if answers is None or not records.labels:
        labels = targets.read_labels(records, request, outputs, quantities)
        return Side(inputs, labels, np.arange(len(records.grid)))
    found = targets.labels_of(records, request, quantities)
    fits, values = survey.fitting_rows(request, found, outputs, answers, records.grid.notes)
    assert values is not None
    return Side(inputs, values, np.arange(len(values)) if fits is None else np.flatnonzero(fits))


def new_values(
    records: Records,
    request: Request,
    encoding: Encoding,
    kinds: dict[int, str],
    found: dict[int, str | None],
) -> CellwiseValues:
    """The parser of new rows for a surveyed run, given the inputs' `kinds` and the units that it `found`."""
    values = CellwiseValues(
        records.grid,
        request.dataset,
        encoding.details["spellings"],
        kinds=kinds | targets.label_kinds(records, request),
        units={at: unit for at, unit in found.items() if unit},
    )
    values.follow_own_spellings()
    return values


def new_targets(side: Side[Parsed], records: Records, request: Request, encoding: Encoding) -> Tensor | None:
    """The targets of the rows that are in a new file's `side`, or None if its labels were not asked for."""
    if not records.labels:
        return None
    rows = survey.require_rows(side.rows, targets.labels_of(records, request))
    return targets.as_targets(side.labels[rows], encoding)
