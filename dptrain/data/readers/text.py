"""dataset=text: a table with a column of text."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.data.readers import ngrams, tokens
from dptrain.data.rows import Column, Rows
from dptrain.data.source import Encoding, GivenRows, NewRows, Request
from dptrain.data.tabular import settings, targets
from dptrain.data.tabular.records import Records, open_like, open_training
from dptrain.data.tabular.sides import Side, Sides, divide
from dptrain.data.tabular.values import Values, digest
from dptrain.errors import DptrainError
from dptrain.observer import Progress
from dptrain.privacy.statistics import Statistics

TAKES_GIVEN_ROWS = True
PUBLIC = ["the names of the columns used, and how the file is laid out and spells numbers"]
_TYPOGRAPHY = str.maketrans(
    dict(zip("\u2018\u2019\u201c\u201d\u2013\u2014\u2026", [*"''\"\"--", "..."], strict=True))
)


@dataclass(frozen=True)
class Texts:
    """The Source of a text dataset: parsed and split, but not yet hashed or tokenised."""

    request: Request
    encoding: Encoding  # all but the scales of regression targets
    target_scales: targets.TargetScales
    sides: Sides[list[str]]
    to_inputs: Callable[[list[str]], Column]
    notes: list[str]

    @property
    def units(self) -> int:
        """The number of training texts, or of people under dataset.user."""
        return self.sides.units

    @property
    def needs_statistics(self) -> bool:
        """Whether a regression target lacks bounds, and dataset.statistics_share allows an estimate."""
        return self.request.dataset.statistics_share > 0 and self.target_scales.unknown > 0

    def fit(self, statistics: Statistics | None) -> Encoding:
        """The encoding with the scales of any regression targets. Nothing is estimated from the texts."""
        train, share = self.sides.train, (1 - 1e-9) / max(self.target_scales.unknown, 1)
        return self.target_scales.fit(
            self.encoding, train.labels[train.rows], self.sides.weights(), statistics, share
        )

    def reuse(self, earlier: Encoding) -> Encoding:
        """The encoding with an earlier run's scales of the regression targets."""
        return self.target_scales.reuse(self.encoding, earlier)

    def encode(self, encoding: Encoding) -> tuple[Rows, Rows | None]:
        """The training and test rows, with their texts as hashed n-grams or as token ids."""
        return self.sides.encode(
            encoding, lambda side: self.to_inputs([side.inputs[row] for row in side.rows])
        )


def read(request: Request) -> Texts:
    """The texts and labels in dataset.path, split into training and test rows. No budget is spent yet."""
    if request.model.kind == "hf_text" and request.dataset.features is not None:
        raise DptrainError("dataset.features has no effect with model=hf_text, which brings its own tokens")
    records = _with_text_columns(open_training(request), request.dataset.text)
    grid, people = records.grid, records.people(request)
    outputs, public, _ = targets.name_outputs(records, request, people)
    kinds, bounds = (
        targets.label_kinds(records, request),
        settings.declared_bounds(grid, request.dataset.bounds),
    )
    if set(bounds) - set(kinds):
        raise DptrainError("dataset.bounds acts only on dataset.label, with objective=regression")
    if request.dataset.decimal != "auto" and not kinds:
        raise DptrainError("dataset.decimal acts only on dataset.label, with objective=regression")
    whole = _parse(records, request, outputs)
    contents = (digest(text).to_bytes(8, "little") for text in whole.inputs)
    sides = divide(request, records, whole, people, contents, lambda other: _parse(other, request, outputs))
    encoding = Encoding(
        [request.dataset.features or ngrams.DEFAULT_FEATURES],
        outputs,
        public=[*PUBLIC, *public],
        details={"layout": records.layout()},
    )
    tokenizer = None
    if request.model.kind == "hf_text":
        tokenizer = tokens.load_tokenizer(request.model.name, request.model.max_tokens)
        details = {**encoding.details, "pad": tokenizer.pad_token_id}
        encoding = replace(
            encoding, input_shape=[request.model.max_tokens], tokens=len(tokenizer), details=details
        )
    target_scales = targets.declared_target_scales(Values(grid, request.dataset), kinds, bounds)
    to_inputs = _converter(encoding, tokenizer, request.progress, grid.notes)
    return Texts(request, encoding, target_scales, sides, to_inputs, grid.notes)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """The rows of a file with the training file's text columns, or of a list of strings."""
    tokenizer = (
        tokens.load_tokenizer(request.model.name, encoding.input_shape[0]) if encoding.tokens else None
    )
    if isinstance(path, GivenRows):
        texts, notes = list(path.rows) if getattr(path.rows, "ndim", 1) == 1 else [], list[str]()
        if not texts or not all(isinstance(text, str) for text in texts):
            raise DptrainError("this run predicts from a file, or from a list of strings")
        inputs = _converter(encoding, tokenizer, request.progress, notes)(list(map(_tidy, texts)))
        return NewRows(Rows.of(inputs), notes=notes)
    records = open_like(Path(path), request, encoding.details["layout"], labelled, user=False)
    side, notes = _parse(records, request, encoding.outputs), records.grid.notes
    inputs = _converter(encoding, tokenizer, request.progress, notes)(side.inputs)
    return NewRows(
        Rows.of(inputs, targets.as_targets(side.labels, encoding) if labelled else None), notes=notes
    )


def _with_text_columns(records: Records, setting: Any) -> Records:
    grid = records.grid
    if setting is None:
        if len(records.inputs) > 1:
            listed = ", ".join(grid.name(column) for column in records.inputs[:12])
            raise DptrainError(
                f"set dataset.text to the column that holds the text; {grid.path} has {listed}"
            )
        return records
    columns = settings.find_all(grid, "dataset.text", setting)
    if not columns or set(columns) - set(records.inputs):
        raise DptrainError("dataset.text must name columns other than dataset.label and dataset.user")
    return replace(records, inputs=columns)


def _parse(records: Records, request: Request, outputs: list[str]) -> Side[list[str]]:
    grid, columns = records.grid, []
    for column in records.inputs:
        cells = grid.columns[column]
        tidy = [_tidy(text) for text in cells.values.to_pylist()]
        columns.append([tidy[code] for code in cells.codes])
    texts = [" ".join(filter(None, parts)) for parts in zip(*columns, strict=True)]
    if "" in texts:
        grid.notes.append(f"{grid.where(texts.index(''))}: the text is empty ({texts.count(''):,} in all)")
    quantities = Values(grid, request.dataset).quantities(targets.label_kinds(records, request))
    return Side(texts, targets.read_labels(records, request, outputs, quantities), np.arange(len(grid)))


def _tidy(text: str) -> str:
    """The text with its Unicode form, quotes, dashes and spacing normalised, since editors change these."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def _converter(
    encoding: Encoding, tokenizer: Any, progress: Progress, notes: list[str]
) -> Callable[[list[str]], Column]:
    (width,) = encoding.input_shape

    def convert(texts: list[str]) -> Column:
        if tokenizer is None:
            return ngrams.hashed(texts, width, progress)
        ids = tokens.tokenised(texts, tokenizer, width, progress)
        full = int((ids.values[:, -1] != tokenizer.pad_token_id).sum())
        if full:
            notes.append(f"{full:,} text(s) reach model.max_tokens={width} and are cut there")
        return ids

    return convert
