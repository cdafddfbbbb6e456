"""dataset=table: numbers, dates and categories, with every estimate about them noised and charged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from dptrain.data import earlier_splits, survey
from dptrain.data.encoding import Encoding, TableInputs, required
from dptrain.data.estimates import cell_spellings, column_types
from dptrain.data.estimates.follow_up import FollowUp
from dptrain.data.labels import Outputs
from dptrain.data.outputs import class_question, surveyed_outputs
from dptrain.data.records import input_columns, label_columns, surveyed
from dptrain.data.records.record_files import Records, open_like, open_training
from dptrain.data.records.sides import Side, Sides
from dptrain.data.records.surveyed import SPELLINGS
from dptrain.data.rows import Rows
from dptrain.data.source import NewRows, Request
from dptrain.data.survey import Answers, Question, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid_from_rows import blank_rows
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.tables import codes, features
from dptrain.tables.descriptions import Layout
from dptrain.tables.doubts import Doubts
from dptrain.tables.values import CATEGORY, NUMBER, Reading, Values

MOST_CLASSES = 1000  # past this, a label column is far likelier to hold ids or quantities
PUBLIC = ["the file's format and separator, and any header or schema that it has"]
TAKES_GIVEN_ROWS = True
KEYS, KINDS = "keys", "types"  # the names of two of the survey's questions
_OTHER_COLUMNS = "dataset.path no longer has the columns that this run started with"


@dataclass(frozen=True)
class Table:
    """The Source of a table: parsed and split, with its scales, bins and categories not yet estimated."""

    request: Request
    columns: list[input_columns.InputColumn]
    target_scales: label_columns.TargetScales
    outputs: Outputs
    layout: Layout
    spellings: dict[str, int]
    column_units: list[str | None]
    sides: Sides[list[np.ndarray]]
    findings: list[str]

    @property
    def units(self) -> int:
        """The number of training rows, or of people under dataset.user."""
        return self.sides.units

    @property
    def held_out(self) -> float:
        """The share of the units that the split was to take as test rows."""
        return self.sides.held_out

    @property
    def needs_statistics(self) -> bool:
        """Whether some column or target is undeclared, and dataset.statistics_share allows estimating it."""
        return self.request.dataset.statistics_share > 0 and self._portions() > 0

    def _portions(self) -> float:
        return (
            sum(column.portion for column in self.columns)
            + input_columns.TARGET_PORTION * self.target_scales.unknown
        )

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding, with the budget of `statistics` divided among the undeclared columns and targets."""
        train, weights, dataset = self.sides.train, self.sides.weights(), self.request.dataset
        # The budget share of one portion. The margin keeps rounding from taking the sum past 1.
        share = (1 - 1e-9) / (self._portions() or 1)
        size = dataset.size or self.units
        bins = input_columns.bin_count(size) if dataset.bins is None else dataset.bins
        described = [
            column.describe(values[train.rows], weights, statistics, share * column.portion, bins)
            for column, values in zip(self.columns, train.inputs, strict=True)
        ]
        self.findings.extend(input_columns.unscaled_notes(described))
        encoding = self._encoding(described, int(str(size)[0].ljust(len(str(size)), "0")))
        return self.target_scales.fit(
            encoding, train.labels[train.rows], weights, statistics, share * input_columns.TARGET_PORTION
        )

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with the scales, bins and categories of an earlier run on the same columns."""
        if not input_columns.same_columns(self.columns, required(earlier.table).columns):
            raise DptrainError("model.weights: that run had other columns than dataset.path has")
        self.findings.append(
            "the columns keep the scales, bins and categories that model.weights was trained on"
        )
        encoding = self._encoding(required(earlier.table).columns, required(earlier.table).size)
        return self.target_scales.reuse(encoding, earlier)

    def _encoding(self, described: list[features.Description], size: int | None) -> Encoding:
        """`size`, for model=tabular, is the public or noised number of units, cut to its first digit."""
        return Encoding(
            [features.input_width(described)],
            self.outputs.names,
            public=[*PUBLIC, *self.outputs.public],
            layout=self.layout,
            spellings=self.spellings,
            table=TableInputs(described, self.column_units, size),
        )

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows under `encoding`, which must describe the same columns as the file."""
        if not input_columns.same_columns(self.columns, required(encoding.table).columns):
            raise DptrainError(_OTHER_COLUMNS)
        return self.sides.encode(
            encoding, lambda side: features.encode(required(encoding.table).columns, side.inputs, side.rows)
        )


def needs_statistics(request: Request) -> bool | None:
    """True, unless some columns are declared and there is a file that can show whether all of them are."""
    dataset = request.dataset
    readable = dataset.label is not None and dataset.path is not None and Path(dataset.path).exists()
    return None if readable and (dataset.bounds or dataset.categories) else True


def read(request: Request) -> Unsurveyed:
    """The table in dataset.path, split, with its columns' types and its classes still to be asked."""
    records = input_columns.in_name_order(open_training(request))
    grid, split = records.grid, surveyed.Split.of(request, records, _earlier_contents(request, records))
    stated = input_columns.stated_kinds(records, request)
    unknown = [column for column in records.inputs if column not in stated]
    values = Values(grid, request.dataset, kinds=stated, doubts=Doubts(records.owners))
    declared, target_scales = _declare(records, values, request)  # mistakes are refused at no cost
    input_columns.refuse_unused_settings(records, values, request)
    column_types.object_to_merged_codes(values, unknown)
    labels = split.labels(MOST_CLASSES)

    def undeclared(answers: Answers) -> list[int]:
        keys = set(answers[KEYS]) if KEYS in answers else None
        return [column for column in unknown if keys is None or grid.name(column) in keys]

    def voted(answers: Answers) -> dict[int, str]:
        return {at: answers.get(KINDS, {}).get(grid.name(at), CATEGORY) for at in undeclared(answers)}

    def kinds(answers: Answers) -> dict[int, str]:
        return stated | voted(answers) | label_columns.label_kinds(records, request)

    def ask_kinds(tally: Tally, answers: Answers) -> dict[str, str]:
        return column_types.vote(values, undeclared(answers), split.train.rows, tally)

    asked = class_question(request, labels, grid.findings)
    if grid.keyed:
        asked[KEYS] = Question(
            1.0, lambda tally, _: cell_spellings.common_keys(grid, unknown, split.train.rows, tally)
        )
    if unknown or grid.keyed:
        asked[KINDS] = Question(0.4, ask_kinds)
    asked |= split.quantity_questions(values, kinds)

    def settled(answers: Answers) -> Table:
        found = kinds(answers)
        kept = [column for column in records.inputs if column in found]
        if not kept:
            raise DptrainError(
                f"{grid.path} has too few units for its keys to be selected privately: name them in "
                "dataset.bounds or dataset.categorical, or save the table as CSV"
            )
        if rare := [grid.name(column) for column in records.inputs if column not in kept]:
            grid.findings.append(
                f"{grid.path}: left out the key {rare[0]!r} ({len(rare):,} in all), which too few units "
                "have; dataset.bounds or dataset.categorical keeps one"
            )
        outputs = surveyed_outputs(request, labels, answers)
        column_types.check_vote(values, voted(answers))
        return _surveyed(split.with_inputs(kept), found, outputs, answers)

    estimates = grid.keyed or target_scales.unknown or any(column.portion for column in declared)
    return split.unsurveyed(asked, settled, bool(request.dataset.statistics_share and estimates))


def _declare(
    records: Records, values: Values, request: Request
) -> tuple[list[input_columns.InputColumn], label_columns.TargetScales]:
    columns, target_scales = input_columns.declare(records, values, request)
    return columns, FollowUp(target_scales.bounds) if request.objective.reads_times else target_scales


def _surveyed(split: surveyed.Split, kinds: dict[int, str], outputs: Outputs, answers: Answers) -> Table:
    """The table as the survey's answers have it read."""
    records = split.train.records
    request = replace(split.request, dataset=replace(split.request.dataset, size=answers.get(survey.SIZE)))
    values = split.values(records, kinds, answers)
    columns, target_scales = _declare(records, values, request)
    described = [column.description for column in columns]
    units = [
        values.units.get(column, "" if kinds.get(column) == NUMBER else None)
        for column in records.inputs + records.labels
    ]

    def parse(file: Records) -> Side[list[np.ndarray]]:
        theirs = split.values(file, kinds, answers)
        if file.grid is not records.grid:
            _compare_units(file, theirs, units)
            _note_twins(records, file, theirs)
        return _parse(file, theirs, request, described, outputs.names, answers)

    sides = split.sides(parse)
    input_columns.note_odd_columns(records, columns, sides.train.inputs)
    columns = input_columns.with_names(records, columns, sides.users)
    spellings = answers.get(SPELLINGS, {})
    return Table(
        request,
        columns,
        target_scales,
        outputs,
        split.layout(),
        spellings,
        units,
        sides,
        records.grid.findings,
    )


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """The rows of another file with the training file's columns, encoded as the run's own rows were."""
    table = required(encoding.table)
    columns = table.columns
    records = open_like(path, request, required(encoding.layout), labelled, user=False)
    kinds = {at: column["kind"] for at, column in zip(records.inputs, columns, strict=True)}
    units = dict(zip(records.inputs + records.labels, table.units, strict=False))
    values, findings = surveyed.new_values(records, request, encoding, kinds, units), records.grid.findings
    _compare_units(records, values, table.units)
    side = _parse(records, values, request, columns, encoding.outputs, encoding.survey, restore_codes=True)
    valueless = ~blank_rows(records.grid)  # blank rows have a note already
    for column, parsed in zip(columns, side.inputs, strict=True):
        missing = parsed == 0 if column["kind"] == CATEGORY else np.isnan(parsed)
        valueless &= missing
        if missing.all():
            findings.append(
                f"column {column['name']!r} is empty in {path}, and counts as missing in every row"
            )
        elif features.unfamiliar(column, parsed):
            findings.append(
                f"every value of {column['name']!r} was rare or unseen in training: check its units or codes"
            )
    if valueless.any():
        findings.append(
            f"{records.grid.where(int(valueless.argmax()))} has no input that is not missing "
            f"({valueless.sum():,} such row(s) in all). If it is no record, such as a row of units, delete it"
        )
    findings.extend(request.objective.prediction_findings(encoding))
    found = surveyed.new_targets(side, records, request, encoding)
    return NewRows(
        Rows.of(features.encode(columns, side.inputs, side.rows), found), findings=findings, grid=records.grid
    )


def _parse(
    records: Records,
    values: Values,
    request: Request,
    columns: list[features.Description],
    outputs: list[str],
    answers: Answers,
    restore_codes: bool = False,
) -> Side[list[np.ndarray]]:
    """`restore_codes` needs descriptions that say which categories the model knows."""
    grid, described = records.grid, dict(zip(records.inputs, columns, strict=True))
    numeric = {at: column["kind"] for at, column in described.items() if column["kind"] != CATEGORY}
    quantities = values.quantities(numeric | label_columns.label_kinds(records, request))

    def categories(at: int, column: features.Description) -> np.ndarray:
        cells = grid.columns[at]
        if restore_codes and not (column.get("exact") and values.is_typed_text(at)):
            cells = codes.restored(grid.title(at), cells, partial(features.knows, column), grid.findings)
        return values.categories(at, Reading.of(column), cells)

    inputs = [quantities[at] if at in numeric else categories(at, column) for at, column in described.items()]
    return surveyed.parsed_side(request, records, inputs, quantities, outputs, answers)


def _compare_units(records: Records, values: Values, trained_on: list[str | None]) -> None:
    """Hold the units of another file against training's, which has one for each input and then each label."""
    grid = records.grid
    for at, then in zip((*records.inputs, *records.labels), trained_on, strict=False):
        now = values.commonest_unit(at) if values.kind(at) == NUMBER else None
        if now is None or then is None or now == then:
            continue
        if now and then:
            raise DptrainError(
                f"{grid.path}: {grid.title(at)} is in {now}, and training had {then}: convert it"
            )
        if now or then == "%":
            grid.findings.append(
                f"{grid.path}: {grid.title(at)} has {now or 'no unit'}, and training had {then or 'none'}. "
                "The numbers are taken as they stand, so 12% is 12"
            )


def _note_twins(training: Records, test: Records, values: Values) -> None:
    """Note the codes that have leading zeros in one of the two files only."""
    for ours, at in zip(training.inputs, test.inputs, strict=True):
        if values.kind(at) == CATEGORY and not values.is_typed_text(at):
            both = [training.grid.columns[ours], test.grid.columns[at]]
            codes.note_twins(test.grid.title(at), both, test.grid.findings)


def _earlier_contents(request: Request, records: Records) -> Iterable[bytes] | None:
    """The rows' parsed values, if the run holds rows out by those."""
    if request.saved is None or not earlier_splits.is_first(request):
        return None
    columns = required(request.saved.table).columns
    if len(columns) != len(records.inputs):
        raise DptrainError(_OTHER_COLUMNS)
    kinds = {at: column["kind"] for at, column in zip(records.inputs, columns, strict=True)}
    values = surveyed.new_values(records, request, request.saved, kinds, {})
    parsed = _parse(replace(records, labels=[]), values, request, columns, [], {}).inputs
    return surveyed.earlier_contents(request, records, earlier_splits.parsed_contents(parsed))
