"""All the lines of `predict`, among which a row without a score has empty cells and a reason."""

import math
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dptrain.data.source import NewRows
from dptrain.files import writing
from dptrain.findings import Finding, Objected
from dptrain.findings.about_scoring import NoRowScored, OutputNotFinite, RowsNotScored, RowsWithoutPrediction
from dptrain.inference.additions import Lines
from dptrain.inference.given_data import read_rows
from dptrain.inference.model_runner import ModelRunner, is_broken
from dptrain.inference.predictions import in_order
from dptrain.objectives.objective import Prediction
from dptrain.reports.wording import words

NOT_SCORED = "not_scored"
_MOST_IN_MEMORY = 2**25  # bytes of lines, beyond which they wait on the disk
_MOST_REASONS = 3  # that one row is given


class ScoredLines:
    """Runs the model over all the rows, and then gives their lines once, in the rows' order.

    The last of the `columns` is NOT_SCORED if some row has no score. That is known only once the model has
    run, so the lines wait in a temporary file without a name.
    """

    def __init__(self, runner: ModelRunner, given: NewRows, lines: Lines) -> None:
        self._names = given.names
        self._total = len(given.rows)
        self._width = len(lines.columns)
        self._unscored = dict(given.unread)
        self._batches = 0
        self._waiting = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115 (it outlives this call)
        weakref.finalize(self, self._waiting.close)
        for numbers, batch in runner.lines(given.rows, read_rows(given), lines.maker(given)):
            self._store(numbers, batch)

        if self._total and len(self._unscored) == self._total:
            raise Objected(NoRowScored(next(reversed(self._unscored.values()))[0]))
        self.columns = own_columns(given, lines)
        self.findings: list[Finding] = []
        if broken := len(self._unscored) - len(given.unread):
            self.findings.append(RowsWithoutPrediction(broken))
        if self._unscored:
            self.columns.append(NOT_SCORED)
            self.findings.append(RowsNotScored(len(self._unscored), self._total, NOT_SCORED))

    def __iter__(self) -> Iterator[Prediction]:
        has_score = np.ones(self._total, bool)
        has_score[list(self._unscored)] = False
        turns = (has_score.cumsum() - 1).tolist()  # each scored row's place among the scored ones
        scored = in_order((turns[row], line) for row, line in self._stored())
        for row in range(self._total):
            line: Prediction = [math.nan] * self._width if row in self._unscored else next(scored)
            if self._names is not None:
                line.append(self._names[row])
            if self._unscored:
                line.append(_why(self._unscored.get(row, [])))
            yield line

    def _store(self, numbers: list[int], lines: list[Prediction]) -> None:
        scored = []
        for number, line in zip(numbers, lines, strict=True):
            if is_broken(line):
                self._unscored[number] = [OutputNotFinite()]
            else:
                scored.append((number, line))
        with writing(Path(tempfile.gettempdir())):
            pickle.dump(scored, self._waiting)
        self._batches += 1

    def _stored(self) -> Iterator[tuple[int, Prediction]]:
        self._waiting.seek(0)
        for _ in range(self._batches):
            yield from pickle.load(self._waiting)  # only what `_store` wrote


def own_columns(given: NewRows, lines: Lines) -> list[str]:
    """The columns of a line, without the kept ones and without NOT_SCORED."""
    return [*lines.columns] if given.names is None else [*lines.columns, "file"]


def _why(findings: list[Finding]) -> str:
    reasons = [words(finding) for finding in findings[:_MOST_REASONS]]
    if len(findings) > _MOST_REASONS:
        reasons.append(f"and {len(findings) - _MOST_REASONS:,} more")
    return "; ".join(reasons)
