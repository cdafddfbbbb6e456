"""A table or a text file: split by its raw cells, and parsed as surveyed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from torch import Tensor

from dptrain.data import earlier_splits, overlap, split
from dptrain.data.encoding import FIRST_READING, Encoding
from dptrain.data.estimates import cell_spellings
from dptrain.data.labels import Labels
from dptrain.data.outputs import require_rows, row_targets
from dptrain.data.people import person_numbers, refuse_shared_people
from dptrain.data.records import group_settings, grouped, label_columns, parsers, split_keys
from dptrain.data.records.record_files import Records, open_like
from dptrain.data.records.sides import Parsed, Side, Sides
from dptrain.data.rows import Origin
from dptrain.data.source import Request, Source
from dptrain.data.survey import SPELLINGS, Answers, Question, Unsurveyed, test_side
from dptrain.findings import Finding
from dptrain.formats.grid import NUMBER
from dptrain.privacy.tally import Tally
from dptrain.tables.descriptions import Layout
from dptrain.tables.doubts import Doubts
from dptrain.tables.values import Values

UNITS = "units"  # the name of one of the survey's questions
OWN_SPELLINGS = "own spellings"  # an answer that says to read each file in the spellings that it shows


@dataclass(frozen=True)
class Part:
    """One side of the split: the records of a whole file, and the rows that are on this side."""

    records: Records
    rows: np.ndarray
    people: Sequence[str] | None  # of all the file's rows

    @property
    def origin(self) -> Origin:
        """This side's rows of the file."""
        return Origin(self.records.grid, self.rows)

    def users(self, rows: np.ndarray | None = None) -> np.ndarray | None:
        """The person's number for each of this side's rows, or of `rows`; None without dataset.user."""
        return self._users if rows is None or rows is self.rows else person_numbers(self.people, rows)

    @cached_property
    def _users(self) -> np.ndarray | None:
        return person_numbers(self.people, self.rows)

    def rows_among(self, usable: np.ndarray) -> np.ndarray:
        """This side's rows that are among the file's `usable` ones."""
        if len(usable) == len(self.records.grid):
            return self.rows
        return self.rows[np.isin(self.rows, usable, kind="table")]


@dataclass(frozen=True)
class Split:
    """The two sides. Without dataset.test_path, both have the same records."""

    request: Request
    train: Part
    test: Part
    held_out: float
    findings: list[Finding]  # all that has been found about the one or two files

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
        dataset = request.dataset
        people, about_ids = records.people(request)
        findings = [*records.findings, *about_ids]
        share = split.share_held_out(dataset, has_test_set=dataset.test_path is not None)
        if dataset.test_path is None:
            rows = _hold_out(request, records, people, share, contents)
            findings += rows.findings
            return Split(
                request, Part(records, rows.train, people), Part(records, rows.test, people), share, findings
            )

        test_records = open_like(Path(dataset.test_path), request, records.layout(), labelled=True, user=True)
        if usable is not None:
            test_records = usable(test_records)
        if people is not None:
            findings += refuse_shared_people(
                records.ids(), test_records.ids(), test_records.grid.where, request
            )
        findings += overlap.shared_rows(_row_contents(records, request), _row_contents(test_records, request))
        test_people, about_test_ids = test_records.people(request)
        findings += [*test_records.findings, *about_test_ids]
        train = Part(records, np.arange(len(records.grid)), people)
        test = Part(test_records, np.arange(len(test_records.grid)), test_people)
        return Split(request, train, test, share, findings)

    def with_findings(self, findings: Iterable[Finding]) -> "Split":
        """The same split, about which these have been found too."""
        return replace(self, findings=[*self.findings, *findings])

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

        return {
            SPELLINGS: Question(portion=0.15, ask=ask_spellings),
            UNITS: Question(portion=0.1, ask=ask_units),
        }

    def unsurveyed(
        self, questions: dict[str, Question], settled: Callable[[Answers], Source], needs_statistics: bool
    ) -> Unsurveyed:
        """This split, waiting for the answers to these questions, and to any about dataset.groups."""
        separate = self.request.dataset.test_path is not None
        data = Unsurveyed(
            rows=len(self.train.rows),
            users=self.train.users(),
            test_side=test_side(self.held_out, separate, has_ids=self.train.people is not None),
            questions=questions,
            settled=settled,
            findings=self.findings,
            needs_statistics=needs_statistics,
            layout=None if self.train.records.grid.keyed else self.layout(),  # JSON keys are not public
        )
        roles = self.train.records.roles(self.request)
        return grouped.with_groups(data, self.request, self.train.origin, self.test.origin, roles)

    def with_inputs(self, kept: list[int]) -> "Split":
        """The same split with only some of the inputs, which `kept` gives as columns of the training file."""
        places = [self.train.records.inputs.index(column) for column in kept]

        def narrowed(part: Part) -> Part:
            inputs = [part.records.inputs[place] for place in places]
            return replace(part, records=replace(part.records, inputs=inputs))

        return replace(self, train=narrowed(self.train), test=narrowed(self.test))

    def values(self, records: Records, kinds: dict[int, str], answers: Answers) -> Values:
        """The parser of either file. `kinds` are by the training file's columns."""
        training = self.train.records
        places = dict(zip(training.inputs + training.labels, records.inputs + records.labels, strict=True))
        units = {at: answers.get(UNITS, {}).get(training.grid.name(column)) for column, at in places.items()}
        values = Values(
            records.grid,
            self.request.dataset,
            answers.get(SPELLINGS, {}),
            kinds={places[column]: kind for column, kind in kinds.items()},
            units={at: unit for at, unit in units.items() if unit},
            doubts=Doubts(records.owners),
            first_reading=self.request.reading == FIRST_READING,
            inherits=records.grid is not training.grid or self.request.saved is not None,
        )
        if answers.get(OWN_SPELLINGS):
            values.follow_own_spellings()
        return values

    def sides(
        self, parse: Callable[[Records], tuple[Side[Parsed], list[Finding]]]
    ) -> tuple[Sides[Parsed], list[Finding]]:
        """The parsed sides, with this split's findings and those of parsing.

        `parse` reads a whole file, and gives as `rows` those whose labels fit.
        """
        train_file, about_training = parse(self.train.records)
        findings = [*self.findings, *about_training]
        test_file = train_file
        if self.test.records.grid is not self.train.records.grid:
            test_file, about_test = parse(self.test.records)
            findings += about_test
        train_rows = self.train.rows_among(train_file.rows)
        test_rows = self.test.rows_among(test_file.rows)
        require_rows(train_rows, label_columns.labels_of(self.train.records, self.request), findings)
        sides = Sides(
            train=replace(train_file, rows=train_rows),
            test=replace(test_file, rows=test_rows) if len(test_rows) else None,
            users=self.train.users(train_rows),
            held_out=self.held_out,
            test_users=self.test.users(test_rows),
            test_origin=Origin(self.test.records.grid, test_rows),
        )
        return sides, findings

    def layout(self) -> Layout:
        """What the encoding saves of where the file's columns are."""
        records = self.train.records
        layout = records.layout()
        if records.grid.names is not None:
            # The grid's own width counts columns that are left out, such as a JSON key that one row has.
            layout["width"] = len(records.inputs) + len(records.labels)
            if records.user is not None:
                layout["width"] += 1
        return layout


def _hold_out(
    request: Request,
    records: Records,
    people: Sequence[str] | None,
    share: float,
    contents: Iterable[bytes] | None,
) -> split.RowNumbers:
    if contents is not None:
        return split.split_rows(request, share, split.by_content(contents), people)
    with_labels = bool(records.numeric_labels(request)) or not earlier_splits.leaves_classes_out(request)
    groups = group_settings.trained_columns(records.grid, request)
    keys = partial(split_keys.row_keys, records, Values(records.grid, request.dataset), with_labels, groups)
    few_distinct = not records.grid.keyed and len(records.inputs) <= 2
    return split.split_rows(request, share, keys, people, few_distinct)


def _row_contents(records: Records, request: Request) -> np.ndarray:
    """For each row, a number that stands for its inputs and labels, however its file spells them."""
    return split_keys.side_keys(records, Values(records.grid, request.dataset), with_labels=True)


def parsed_side(
    request: Request,
    records: Records,
    inputs: Parsed,
    quantities: Mapping[int, np.ndarray],
    outputs: list[str],
    answers: Answers,
) -> tuple[Side[Parsed], list[Finding]]:
    """A whole file's inputs with their targets. Only the rows whose labels fit are in it."""
    if not records.labels:
        return Side(inputs, labels=np.zeros(0, np.int64), rows=np.arange(len(records.grid))), []
    labels = replace(label_columns.labels_of(records, request, quantities), users=records.owners)
    fits, targets, findings = row_targets(request.objective, labels, outputs, answers)
    assert targets is not None and fits is not None
    if targets.ndim == 1 and targets.dtype == np.int64 and len(targets):  # Class numbers seldom need 8 bytes.
        targets = targets.astype(np.min_scalar_type(-1 - int(np.abs(targets).max())))
    return Side(inputs, targets, np.flatnonzero(fits)), findings


def earlier_contents(request: Request, records: Records, inputs: Iterable[bytes]) -> Iterable[bytes]:
    """For `Split.of`: what a run with an earlier split knows each row by, given that of its `inputs`."""
    assert request.saved is not None
    values = parsers.for_new_rows(records, request, request.saved, kinds={}, units={})
    labels = label_columns.labels_of(records, request, values.quantities(values.kinds).columns)
    targets = request.objective.targets(labels, request.saved.outputs)
    assert targets is not None
    cells = records.grid.columns[records.labels[0]]
    spellings = cells.values.to_pylist()
    return earlier_splits.with_labels(inputs, targets, (spellings[code] for code in cells.codes))


def new_targets(
    side: Side[Parsed], records: Records, request: Request, encoding: Encoding, findings: Iterable[Finding]
) -> Tensor | None:
    """The targets of the rows that are in a new file's `side`, or None if its labels were not asked for.

    If no row is left, the `findings` so far may give the reason.
    """
    if not records.labels:
        return None
    require_rows(side.rows, label_columns.labels_of(records, request), findings)
    return label_columns.as_targets(side.labels[side.rows], encoding)
