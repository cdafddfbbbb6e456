"""dataset=table: numbers, dates, categories and free text, with every estimate noised and charged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from dptrain.data import earlier_splits, survey
from dptrain.data.encoding import Encoding, TableInputs, required
from dptrain.data.estimates import cell_spellings, column_descriptions, column_types
from dptrain.data.estimates.coded_numbers import LabelAnswers
from dptrain.data.estimates.column_descriptions import TARGET_PORTION, InputColumn
from dptrain.data.estimates.hashed_inputs import Search, missed_codes, with_hashed_inputs
from dptrain.data.estimates.target_scales import TargetScales, share_of_a_portion
from dptrain.data.events import EVENT
from dptrain.data.labels import Labels, Outputs
from dptrain.data.outputs import class_question, surveyed_outputs
from dptrain.data.records import (
    column_checks,
    follow_up_columns,
    input_columns,
    label_columns,
    new_rows,
    parsers,
    surveyed,
    type_checks,
)
from dptrain.data.records.column_summaries import column_summaries
from dptrain.data.records.parsed_columns import ParsedColumns, model_inputs, parse_columns
from dptrain.data.records.record_files import Records, open_training
from dptrain.data.records.sides import Side, Sides
from dptrain.data.rows import Rows
from dptrain.data.source import Request
from dptrain.data.survey import SPELLINGS, Answers, Question, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import MostlyUniqueColumn, RareKeys, ScalesReused, UnscaledColumns
from dptrain.findings.about_inputs import MissedCodes, ReadAsCodesToo, ReadAsText
from dptrain.formats import column_settings
from dptrain.formats.grid import CATEGORY, NUMBER
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.tables import features
from dptrain.tables.descriptions import Description, Layout
from dptrain.tables.values import Values

MOST_CLASSES = 1000  # past this, a label column is far likelier to hold ids or quantities
PUBLIC = ["the file's format and separator, and any header or schema that it has"]
TAKES_GIVEN_ROWS = True
read_new = new_rows.read_new
KEYS = "keys"  # the names of two of the survey's questions
KINDS = "types"
# Among more units, the noised test finds plain codes, and a second look takes time.
_MOST_UNITS_TO_MISS_CODES = 50_000
_OTHER_COLUMNS = "dataset.path no longer has the columns that this run started with"


@dataclass(frozen=True)
class Table:
    """The Source of a table: parsed and split, with its scales, bins and categories not yet estimated."""

    request: Request
    columns: list[InputColumn]
    target_scales: TargetScales
    outputs: Outputs
    layout: Layout
    spellings: dict[str, int]
    column_units: list[str | None]  # of measurement, for each input and then for each label
    sides: Sides[ParsedColumns]
    findings: list[Finding]
    unless_text: dict[int, Finding]  # remarks, by a column's place, that do not apply if it is free text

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
        portions = column_descriptions.total_portions(self.columns, self.target_scales)
        return self.request.dataset.statistics_share > 0 and portions > 0

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding, with the budget of `statistics` divided among the undeclared columns and targets."""
        dataset = self.request.dataset
        train = self.sides.train
        size = dataset.size or self.units
        tally = Tally.of(statistics, len(train.rows), self.sides.users) if statistics else None
        weights = tally.weights if tally else self.sides.weights()
        search = Search.of(self.columns, size, tally)
        columns = search.with_texts(self.columns, train.inputs, train.inputs.cells, train.rows)
        portions = column_descriptions.total_portions(columns, self.target_scales)
        share = (1 - search.share) * share_of_a_portion(portions)
        bins = column_descriptions.bin_count(size) if dataset.bins is None else dataset.bins
        described = [
            column.describe(train.inputs[at][train.rows], weights, statistics, share * column.portion, bins)
            for at, column in enumerate(columns)
        ]
        encoding = self._encoding(described, round_down_to_one_digit(size))
        encoding = self.target_scales.fit(
            encoding, train.labels[train.rows], weights, statistics, share * TARGET_PORTION
        )
        texts = [at for at, column in enumerate(columns) if column.text]
        codes = search.codes(described, train.inputs, train.rows, self._outcomes(encoding))
        described = with_hashed_inputs(described, texts, codes)
        table = replace(required(encoding.table), columns=described)
        return replace(encoding, input_shape=[features.input_width(described)], table=table)

    def _outcomes(self, encoding: Encoding) -> LabelAnswers:
        train = self.sides.train
        targets = label_columns.as_targets(train.labels[train.rows], encoding).numpy()
        if self.request.objective.reads_times:
            targets = targets[:, :1] == EVENT
        return LabelAnswers.of(targets, classes=len(encoding.outputs))

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with the scales, bins and categories of an earlier run on the same columns."""
        table = required(earlier.table)
        if not input_columns.same_columns(self.columns, table.columns):
            raise DptrainError("model.weights: that run had other columns than dataset.path has")
        return self.target_scales.reuse(self._encoding(table.columns, table.size), earlier)

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows under `encoding`, which must describe the same columns as the file."""
        described = required(encoding.table).columns
        if not input_columns.same_columns(self.columns, described):
            raise DptrainError(_OTHER_COLUMNS)
        return self.sides.encode(encoding, lambda side: model_inputs(described, side, self.request.progress))

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """What a new run should hear about its estimates. A saved one heard that when it began."""
        columns = required(encoding.table).columns
        findings = [found for at, found in self.unless_text.items() if not features.is_text(columns[at])]
        if self.request.saved is not None:
            return findings
        if self.request.earlier is not None:
            return [*findings, ScalesReused()]
        quantities = [column for column in columns if column["kind"] != CATEGORY]
        if unscaled := tuple(column["name"] for column in quantities if "scale" not in column):
            findings.append(UnscaledColumns(unscaled))
        texts = tuple(column["name"] for column in columns if features.is_text(column))
        if texts and self.request.dataset.text is None:
            findings.append(ReadAsText(texts))
        if coded := tuple(column["name"] for column in columns if "codes" in column):
            findings.append(ReadAsCodesToo(coded))
        return findings + self._about_missed_codes(encoding)

    def _about_missed_codes(self, encoding: Encoding) -> list[Finding]:
        if self.units > _MOST_UNITS_TO_MISS_CODES:
            return []
        train = self.sides.train
        described = required(encoding.table).columns
        missed = missed_codes(self.columns, described, train.inputs, train.rows, self._outcomes(encoding))
        names = tuple(str(self.layout["inputs"][at]) for at in missed)
        return [MissedCodes(names)] if names else []

    def _encoding(self, described: list[Description], size: int | None) -> Encoding:
        return Encoding(
            input_shape=[features.input_width(described)],
            outputs=self.outputs.names,
            public=[*PUBLIC, *self.outputs.public],
            layout=self.layout,
            spellings=self.spellings,
            table=TableInputs(described, self.column_units, size),
        )


def round_down_to_one_digit(size: int) -> int:
    """The number with only its first digit kept, so that 4,871 becomes 4,000."""
    place_value = 10 ** (len(str(size)) - 1)
    return size - size % place_value


def needs_statistics(request: Request) -> bool | None:
    """True, unless some columns are declared and there is a file that can show whether all of them are."""
    dataset = request.dataset
    readable = dataset.label is not None and dataset.path is not None and Path(dataset.path).exists()
    return None if readable and (dataset.bounds or dataset.categories or dataset.text) else True


def read(request: Request) -> Unsurveyed:
    """The table in dataset.path, split, with its columns' types and its classes still to be asked."""
    dataset = request.dataset
    records = input_columns.in_name_order(open_training(request))
    input_columns.require_named_columns(records, request)
    split = surveyed.Split.of(request, records, _earlier_contents(request, records))
    stated = input_columns.stated_kinds(records, request)
    unstated = [column for column in records.inputs if column not in stated]
    values = parsers.before_survey(records, request, stated)

    # Mistakes are found now, before the survey is paid for.
    declared, target_scales = input_columns.declare(records, values, request)
    input_columns.refuse_unused_settings(records, values, request)
    split = split.with_findings(column_settings.categories_declared_twice(dataset.categories))
    split = split.with_findings(type_checks.check_merged_codes(values, unstated))
    labels = split.labels(MOST_CLASSES)
    about_classes, class_findings = class_question(request, labels)
    split = split.with_findings(class_findings)

    table = _UnsurveyedTable(split, labels, values, stated, unstated)
    has_estimates = records.grid.keyed or column_descriptions.total_portions(declared, target_scales) > 0
    return split.unsurveyed(
        about_classes | table.questions(),
        table.settled,
        needs_statistics=dataset.statistics_share > 0 and has_estimates,
    )


@dataclass(frozen=True)
class _UnsurveyedTable:
    """What a table asks of the survey about its columns, and how it is read once that has answered."""

    split: surveyed.Split
    labels: Labels  # of the training side
    values: Values  # parses the training file
    stated: dict[int, str]  # the types of the input columns that need no vote
    unstated: list[int]  # the other input columns

    def questions(self) -> dict[str, Question]:
        grid = self.values.grid
        rows = self.split.train.rows

        def ask_keys(tally: Tally, answers: Answers) -> list[str]:
            return cell_spellings.common_keys(grid, self.unstated, rows, tally)

        def ask_kinds(tally: Tally, answers: Answers) -> dict[str, str]:
            return column_types.vote(self.values, self._columns_to_vote_on(answers), rows, tally)

        def rehearse_kinds(tally: Tally, answers: Answers) -> dict[str, str]:
            return type_checks.rehearse_vote(self.values, self._columns_to_vote_on(answers), rows, tally)

        questions = {}
        if grid.keyed:
            questions[KEYS] = Question(portion=1.0, ask=ask_keys)
        if self.unstated or grid.keyed:
            questions[KINDS] = Question(portion=0.4, ask=ask_kinds, rehearse=rehearse_kinds)
        questions |= follow_up_columns.questions(
            self.split.train.records, rows, self.values, self.split.request
        )
        return questions | self.split.quantity_questions(self.values, self._kinds)

    def settled(self, answers: Answers) -> Table:
        split = self.split
        grid = self.values.grid
        kinds = self._kinds(answers)
        kept = [column for column in split.train.records.inputs if column in kinds]
        rare = [column for column in split.train.records.inputs if column not in kinds]
        if not kept:
            raise DptrainError(
                f"{grid.path} has too few units for its keys to be selected privately: name them in "
                "dataset.bounds or dataset.categorical, or save the table as CSV"
            )
        if rare:
            split = split.with_findings([RareKeys(grid.path, grid.name(rare[0]), len(rare))])
        labels = replace(self.labels, competes=follow_up_columns.competes(split.request, answers))
        outputs = surveyed_outputs(split.request, labels, answers)
        split = split.with_findings(type_checks.check_vote(self.values, self._voted_kinds(answers)))
        return _parsed_table(split.with_inputs(kept), kinds, outputs, answers)

    def _columns_to_vote_on(self, answers: Answers) -> list[int]:
        """The unstated columns, less the JSON keys that the survey did not select."""
        if KEYS not in answers:
            return self.unstated
        selected = set(answers[KEYS])
        return [column for column in self.unstated if self.values.grid.name(column) in selected]

    def _voted_kinds(self, answers: Answers) -> dict[int, str]:
        by_name = answers.get(KINDS, {})
        grid = self.values.grid
        return {at: by_name.get(grid.name(at), CATEGORY) for at in self._columns_to_vote_on(answers)}

    def _kinds(self, answers: Answers) -> dict[int, str]:
        """The type of each input that is kept, and of each label that holds numbers."""
        label_kinds = label_columns.label_kinds(self.split.train.records, self.split.request, answers)
        return self.stated | self._voted_kinds(answers) | label_kinds


def _parsed_table(split: surveyed.Split, kinds: dict[int, str], outputs: Outputs, answers: Answers) -> Table:
    """The table as the survey's answers have it read."""
    training = split.train.records
    request = replace(split.request, dataset=replace(split.request.dataset, size=answers.get(survey.SIZE)))
    values = split.values(training, kinds, answers)
    columns, target_scales = input_columns.declare(training, values, request)
    described = [column.description for column in columns]
    units = [
        values.units.get(column, "" if kinds.get(column) == NUMBER else None)
        for column in training.inputs + training.labels
    ]

    def parse(records: Records) -> tuple[Side[ParsedColumns], list[Finding]]:
        parser = split.values(records, kinds, answers)
        differences: list[Finding] = []
        suspected: list[Finding] = []
        if records.grid is not training.grid:
            differences += column_checks.compare_units(records, parser, units)
            differences += column_checks.compare_codes(training, records, parser)
        elif request.saved is None:  # a run that is resumed passed this check when it began
            stated = input_columns.stated_kinds(training, request)
            suspected += column_checks.suspicions(training, parser, stated)
            suspected += column_summaries(training, parser)
        side, about_cells = parse_columns(records, parser, request, described, outputs.names, answers)
        return side, differences + about_cells + suspected

    sides, findings = split.sides(parse)
    titles = [training.grid.title(column) for column in training.inputs]
    unless_text: dict[int, Finding] = {}
    for found in column_checks.odd_columns(training, columns, sides.train.inputs):
        if isinstance(found, MostlyUniqueColumn):
            unless_text[titles.index(found.title)] = found
        else:
            findings.append(found)
    return Table(
        request=request,
        columns=input_columns.with_names(training, columns, sides.users),
        target_scales=target_scales,
        outputs=outputs,
        layout=split.layout(),
        spellings=answers.get(SPELLINGS, {}),
        column_units=units,
        sides=sides,
        findings=findings,
        unless_text=unless_text,
    )


def _earlier_contents(request: Request, records: Records) -> Iterable[bytes] | None:
    """The rows' parsed values, if the run holds rows out by those."""
    if request.saved is None or not earlier_splits.is_first(request):
        return None
    columns = required(request.saved.table).columns
    if len(columns) != len(records.inputs):
        raise DptrainError(_OTHER_COLUMNS)
    kinds = {at: column["kind"] for at, column in zip(records.inputs, columns, strict=True)}
    values = parsers.for_new_rows(records, request, request.saved, kinds, units={})
    # What this finds is found again when the file is parsed for training.
    side, _ = parse_columns(replace(records, labels=[]), values, request, columns, outputs=[], answers={})
    return surveyed.earlier_contents(request, records, earlier_splits.parsed_contents(side.inputs))
