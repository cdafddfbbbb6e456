"""dataset=text: a table with a column of text."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from dptrain.data import earlier_splits
from dptrain.data.encoding import Encoding, TextPair, TokenInputs, required
from dptrain.data.estimates.target_scales import TargetScales, share_of_a_portion
from dptrain.data.labels import MOST_CLASSES
from dptrain.data.outputs import class_question, surveyed_outputs
from dptrain.data.readers import corpus
from dptrain.data.records import input_columns, label_columns, parsers, surveyed
from dptrain.data.records.record_files import Records, open_like, open_training
from dptrain.data.records.sides import Side, Sides
from dptrain.data.rows import Column, Origin, Rows
from dptrain.data.source import NewRows, Request
from dptrain.data.survey import SPELLINGS, Answers, Unsurveyed
from dptrain.data.texts import ngrams, tokenizing
from dptrain.data.texts.text_blocks import row_texts
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import EmptyTexts, TextsCut
from dptrain.formats import column_settings
from dptrain.formats.cells import Cells, flags
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import Grid
from dptrain.privacy.statistics import Statistics
from dptrain.tables.category_names import digest
from dptrain.tables.values import Values

TAKES_GIVEN_ROWS = True
PUBLIC = ["the file's format and separator, and the names of the columns used"]
_TYPOGRAPHY = str.maketrans(
    {
        "\u2018": "'",
        "\u2019": "'",
        "\u201c": '"',
        "\u201d": '"',
        "\u2013": "-",
        "\u2014": "-",
        "\u2026": "...",
    }
)


class Joined(str):
    """The texts of several columns as one, which remembers its `parts`."""

    parts: tuple[str, ...]

    def __new__(cls, parts: Sequence[str]) -> Self:
        """Empty parts leave no space."""
        text = super().__new__(cls, " ".join(filter(None, parts)))
        text.parts = tuple(parts)
        return text


@dataclass(frozen=True)
class Texts:
    """The Source of a text dataset: parsed and split, but not yet hashed or tokenised."""

    request: Request
    encoding: Encoding  # all but the scales of regression targets
    target_scales: TargetScales
    sides: Sides[Records]
    tokenizer: Any  # None where the texts are hashed
    findings: list[Finding]
    # What `encode` found, by the encoding's repr, so that `findings_under` need not tokenise again.
    _encoded: dict[str, list[Finding]] = field(default_factory=dict, init=False)

    @property
    def units(self) -> int:
        """The number of training texts, or of people under dataset.user."""
        return self.sides.units

    @property
    def held_out(self) -> float:
        """The share of the units that the split was to take as test rows."""
        return self.sides.held_out

    @property
    def needs_statistics(self) -> bool:
        """Whether a regression target lacks bounds, and dataset.statistics_share allows an estimate."""
        return self.request.dataset.statistics_share > 0 and self.target_scales.unknown > 0

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding with the scales of any regression targets. Nothing is estimated from the texts."""
        train = self.sides.train
        share = share_of_a_portion(self.target_scales.unknown)
        return self.target_scales.fit(
            self.encoding, train.labels[train.rows], self.sides.weights(), statistics, share
        )

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with an earlier run's scales of the targets, and its way of reading texts."""
        encoding = self.encoding
        if not earlier.marks_join_words:
            encoding = replace(encoding, marks_join_words=False)
        had_two_columns = len(required(earlier.layout)["inputs"]) == 2
        if had_two_columns and _pair_of(earlier) is None and encoding.token_inputs is not None:
            # That run joined its two columns as one text.
            encoding = replace(
                encoding, tokens=len(self.tokenizer), token_inputs=TokenInputs(encoding.token_inputs.pad)
            )
        return self.target_scales.reuse(encoding, earlier)

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows, with their texts as hashed n-grams or as token ids."""
        findings: list[Finding] = []

        def inputs(side: Side[Records]) -> Column:
            texts = _texts(side.inputs, side.rows)
            column, about_lengths = _inputs(texts, len(side.rows), encoding, self.tokenizer, self.request)
            findings.extend(about_lengths)
            return column

        rows = self.sides.encode(encoding, inputs)
        self._encoded[repr(encoding)] = findings
        return rows

    def findings_under(self, encoding: Encoding) -> list[Finding]:
        """A remark for each side on which texts are cut."""
        if repr(encoding) not in self._encoded:
            self.encode(encoding)
        return self._encoded[repr(encoding)]


def needs_statistics(request: Request) -> bool:
    """Whether there is a regression label without bounds, which no other column can have."""
    labels = column_settings.as_list(request.dataset.label)
    bounds = request.dataset.bounds or {}
    return request.objective.reads_quantities and len(bounds) < max(len(labels), 1)


def read(request: Request) -> Unsurveyed:
    """The texts and labels in dataset.path, split into training and test rows. No budget is spent yet."""
    if request.objective.predicts_text:
        return corpus.read(request)
    dataset = request.dataset
    if request.model.kind == "hf_lm" or dataset.prompt is not None or dataset.messages is not None:
        raise DptrainError("model=hf_lm, dataset.prompt and dataset.messages need objective=causal_lm")
    if request.model.kind == "hf_text" and dataset.features is not None:
        raise DptrainError("dataset.features has no effect with model=hf_text, which brings its own tokens")
    records = _with_text_columns(open_training(request), dataset.text)
    input_columns.require_named_columns(records, request)
    kinds = label_columns.label_kinds(records, request)
    bounds = column_settings.declared_bounds(records.grid, dataset.bounds)
    if set(bounds) - set(kinds):
        raise DptrainError("dataset.bounds acts only on dataset.label, with objective=regression")
    if dataset.decimal != "auto" and not kinds and dataset.groups is None and request.saved is None:
        raise DptrainError("dataset.decimal acts only on dataset.label, with objective=regression")
    target_scales = label_columns.declared_target_scales(Values(records.grid, dataset), kinds, bounds)

    contents = None
    if earlier_splits.by_parsed_values(request):
        digests = (
            digest(text).to_bytes(8, "little") for text in _texts(records, np.arange(len(records.grid)))
        )
        contents = surveyed.earlier_contents(request, records, digests)
    split = surveyed.Split.of(request, records, contents)
    labels = split.labels(MOST_CLASSES)
    input_encoding, tokenizer = _input_encoding(request, records)
    questions, about_classes = class_question(request, labels)
    split = split.with_findings(about_classes)
    if kinds:
        questions |= split.quantity_questions(split.values(records, kinds, answers={}), lambda _: kinds)

    def settled(answers: Answers) -> Texts:
        outputs = surveyed_outputs(request, labels, answers).names
        sides, findings = split.sides(
            lambda file: _parse(file, request, outputs, split.values(file, kinds, answers), answers)
        )
        spellings = answers.get(SPELLINGS, {})
        encoding = replace(
            input_encoding, outputs=outputs, public=PUBLIC, layout=split.layout(), spellings=spellings
        )
        return Texts(request, encoding, target_scales, sides, tokenizer, findings)

    estimates = dataset.statistics_share > 0 and target_scales.unknown > 0
    return split.unsurveyed(questions, settled, needs_statistics=estimates)


def _input_encoding(request: Request, records: Records) -> tuple[Encoding, Any]:
    """How texts become inputs, which the settings decide, and the tokenizer if there is one."""
    if request.model.kind != "hf_text":
        width = request.dataset.features or ngrams.DEFAULT_FEATURES
        return Encoding([width], outputs=[], marks_join_words=True), None
    if request.model.max_tokens is None:
        raise DptrainError("model=hf_text pads every text to model.max_tokens, so that needs a number")
    tokenizer = tokenizing.load_tokenizer(request.model.name, request.model.max_tokens)
    count = len(tokenizer)
    pair = None
    if len(records.inputs) == 2:
        pair = TextPair(count, typed="token_type_ids" in tokenizer.model_input_names)
        count *= tokenizing.pair_types(tokenizer)
    token_inputs = TokenInputs(tokenizer.pad_token_id, pair)
    encoding = Encoding([request.model.max_tokens], outputs=[], tokens=count, token_inputs=token_inputs)
    return encoding, tokenizer


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """The rows of a table with the training file's text columns, or of a list of strings or of pairs."""
    if request.objective.predicts_text:
        return corpus.read_new(request, encoding, path)
    tokenizer = None
    if encoding.tokens:
        tokenizer = tokenizing.load_tokenizer(request.model.name, encoding.input_shape[0])
    if isinstance(path, GivenRows) and not isinstance(path.rows, Grid):
        if labelled:
            raise DptrainError("texts alone have no labels: give a file or a DataFrame that has both")
        texts = _given_texts(path.rows, encoding)
        inputs, about_lengths = _inputs(texts, len(texts), encoding, tokenizer, request)
        return NewRows(Rows.of(inputs), findings=about_lengths)
    records = open_like(path, request, required(encoding.layout), labelled, user=False)
    values = parsers.for_new_rows(records, request, encoding, kinds={}, units={})
    side, about_cells = _parse(records, request, encoding.outputs, values, encoding.survey)
    findings = records.findings + about_cells
    targets = surveyed.new_targets(side, records, request, encoding, findings)
    inputs, about_lengths = _inputs(_texts(records, side.rows), len(side.rows), encoding, tokenizer, request)
    rows = replace(Rows.of(inputs, targets), origin=Origin(records.grid, side.rows))
    return NewRows(rows, findings=findings + about_lengths, grid=records.grid)


def _given_texts(rows: Any, encoding: Encoding) -> list[str]:
    """Each row is a string, or has one for each of the run's text columns. A run on pairs needs both."""
    columns = len(required(encoding.layout)["inputs"])
    paired = _pair_of(encoding) is not None

    def has_each_column(row: Any) -> bool:
        return (
            isinstance(row, tuple | list)
            and len(row) == columns
            and all(isinstance(part, str) for part in row)
        )

    if isinstance(rows, np.ndarray):
        rows = rows.tolist()
    rows = list(rows) if getattr(rows, "ndim", 1) == 1 else []
    if rows and not paired and all(isinstance(row, str) for row in rows):
        return list(map(_tidy, rows))
    if rows and all(map(has_each_column, rows)):
        return [Joined(list(map(_tidy, row))) for row in rows]
    wanted = "pairs of strings" if paired else "strings"
    raise DptrainError(f"this run predicts from a file, a DataFrame or a list of {wanted}")


def _parse(
    records: Records, request: Request, outputs: list[str], values: Values, answers: Answers
) -> tuple[Side[Records], list[Finding]]:
    findings: list[Finding] = []
    is_empty = np.ones(len(records.grid), bool)
    for column in records.inputs:
        cells = records.grid.columns[column]
        is_empty &= cells.rows(cells.each(_are_blank))
    if is_empty.any():
        findings.append(EmptyTexts(records.grid.where(int(is_empty.argmax())), int(is_empty.sum())))
    quantities, about_cells = values.quantities(label_columns.label_kinds(records, request))
    side, about_labels = surveyed.parsed_side(request, records, records, quantities, outputs, answers)
    return side, findings + about_cells + about_labels


def _pair_of(encoding: Encoding) -> TextPair | None:
    return encoding.token_inputs.pair if encoding.token_inputs else None


def _with_text_columns(records: Records, setting: Any) -> Records:
    grid = records.grid
    if setting is None:
        if len(records.inputs) > 1:
            listed = ", ".join(grid.name(column) for column in records.inputs[:12])
            raise DptrainError(
                f"set dataset.text to the column that holds the text; {grid.path} has {listed}"
            )
        return records
    columns = column_settings.find_all(grid, "dataset.text", setting)
    if not columns or set(columns) - set(records.inputs):
        raise DptrainError(
            "dataset.text must name columns other than dataset.label, dataset.user and dataset.drop"
        )
    return replace(records, inputs=columns)


def _texts(records: Records, rows: np.ndarray) -> Iterator[str]:
    for cells in row_texts([records.grid.columns[column] for column in records.inputs], rows):
        yield _tidy(cells[0]) if len(cells) == 1 else Joined(list(map(_tidy, cells)))


def _are_blank(cells: Cells) -> np.ndarray:
    """bool [distinct values]: whether `_tidy` leaves nothing of each."""
    return flags(pc.or_(pc.utf8_is_space(cells.values), pc.equal(cells.values, "")))


def _tidy(text: str) -> str:
    """The text with its Unicode form, quotes, dashes and spacing normalised, since editors change these."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def _inputs(
    texts: Iterable[str], count: int, encoding: Encoding, tokenizer: Any, request: Request
) -> tuple[Column, list[Finding]]:
    """The `count` texts as hashed n-grams or as token ids, with a remark if some are cut."""
    (width,) = encoding.input_shape
    if tokenizer is None:
        return ngrams.hashed(
            request.progress(texts, "Hashing text", count), width, encoding.marks_join_words
        ), []
    texts = request.progress(texts, "Tokenising", count)
    pair = _pair_of(encoding)
    if pair is not None:
        ids, cut = tokenizing.tokenised(map(_two_parts, texts), tokenizer, width, pair.vocabulary)
    else:
        ids, cut = tokenizing.tokenised(map(str, texts), tokenizer, width)
    if cut:
        return ids, [TextsCut(cut, max_tokens=width)]
    return ids, []


def _two_parts(text: str) -> tuple[str, ...]:
    if not isinstance(text, Joined) or len(text.parts) != 2:
        raise DptrainError("this run reads pairs of texts, so dataset.text must name two columns")
    return text.parts
