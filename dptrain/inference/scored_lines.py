"""All the lines of `predict`, among which a row without a score has empty cells and a reason."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dptrain.data.source import NewRows
from dptrain.files import writing
from dptrain.findings import Finding, Objected
from dptrain.findings.about_scoring import NoRowScored, OutputNotFinite, RowsNotScored, RowsWithoutPrediction
from dptrain.inference.additions import Lines
from dptrain.inference.given_data import read_rows
from dptrain.inference.model_runner import ModelRunner
from dptrain.inference.predictions import in_order
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.reports.wording import words

NOT_SCORED = "not_scored"
_MOST_IN_MEMORY = 2**25  # bytes of lines, beyond which they wait on the disk
_MOST_REASONS = 3  # that one row is given
_SORTED_AT_ONCE = 64  # lines


class _Batch(NamedTuple):
    numbers: np.ndarray  # of its rows
    lines: PredictionColumns


class ScoredLines:
    """Runs the model over all the rows, and then gives their lines once, in the rows' order.

    The last of the `columns` is NOT_SCORED if some row has no score. That is known only once the model has
    run, so all but the last batch wait in a temporary file without a name.
    """

    def __init__(self, runner: ModelRunner, given: NewRows, lines: Lines) -> None:
        self._names = given.names
        self._total = len(given.rows)
        self._unscored = dict(given.unread)
        self._last: _Batch | None = None
        self._waiting: IO[bytes] | None = None
        self._batches_waiting = 0
        self._is_in_order = True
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

    def blocks(self) -> Iterator[tuple[range, list[np.ndarray]]]:
        """All the rows, a block at a time: their numbers, and an array [rows] for each of `columns`."""
        start = 0
        for numbers, lines in self._stored() if self._is_in_order else self._sorted():
            rows = range(start, int(numbers[-1]) + 1)
            start = rows.stop
            yield rows, self._whole(rows, numbers, lines)
        if start < self._total:
            assert self._last is not None
            rows = range(start, self._total)
            none = np.zeros(0, int)
            yield rows, self._whole(rows, none, self._last.lines.take(none))

    def _whole(self, rows: range, numbers: np.ndarray, lines: PredictionColumns) -> list[np.ndarray]:
        """The columns of `rows`, of which those with these `numbers` have `lines`."""
        columns = list(lines.columns)
        if len(numbers) < len(rows):
            for at, scored in enumerate(lines.columns):
                columns[at] = np.full(len(rows), np.nan, scored.dtype)
                columns[at][numbers - rows.start] = scored
        if self._names is not None:
            columns.append(np.array(self._names[rows.start : rows.stop], object))
        if self._unscored:
            reasons = np.full(len(rows), "", object)
            for row in self._unscored.keys() & rows:
                reasons[row - rows.start] = _why(self._unscored[row])
            columns.append(reasons)
        return columns

    def _store(self, numbers: np.ndarray, lines: PredictionColumns) -> None:
        broken = lines.broken()
        if broken.any():
            self._unscored.update((row, [OutputNotFinite()]) for row in numbers[broken].tolist())
            numbers = numbers[~broken]
            lines = lines.take(~broken)
        if not len(numbers):
            return
        if self._last is not None:
            self._is_in_order &= bool(self._last.numbers[-1] < numbers[0])  # Within a batch, they rise.
            self._put_aside(self._last)
        self._last = _Batch(numbers, lines)

    def _put_aside(self, batch: _Batch) -> None:
        if self._waiting is None:
            self._waiting = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115 (it outlives this)
            weakref.finalize(self, self._waiting.close)
        with writing(Path(tempfile.gettempdir())):
            pickle.dump(batch, self._waiting)
        self._batches_waiting += 1

    def _stored(self) -> Iterator[_Batch]:
        if self._waiting is not None:
            self._waiting.seek(0)
            for _ in range(self._batches_waiting):
                yield pickle.load(self._waiting)  # only what `_put_aside` wrote
        if self._last is not None:
            yield self._last

    def _sorted(self) -> Iterator[_Batch]:
        """The stored lines in the rows' order, where rows of different lengths were scored apart."""
        scored = np.setdiff1d(np.arange(self._total), list(self._unscored))
        lines = in_order(
            turn_and_line
            for batch in self._stored()
            for turn_and_line in zip(scored.searchsorted(batch.numbers).tolist(), batch.lines, strict=True)
        )
        for start in range(0, len(scored), _SORTED_AT_ONCE):
            block = PredictionColumns.of(list(islice(lines, _SORTED_AT_ONCE)))
            yield _Batch(scored[start : start + _SORTED_AT_ONCE], block)


def own_columns(given: NewRows, lines: Lines) -> list[str]:
    """The columns of a line, without the kept ones and without NOT_SCORED."""
    return [*lines.columns] if given.names is None else [*lines.columns, "file"]


def _why(findings: list[Finding]) -> str:
    reasons = [words(finding) for finding in findings[:_MOST_REASONS]]
    if len(findings) > _MOST_REASONS:
        reasons.append(f"and {len(findings) - _MOST_REASONS:,} more")
    return "; ".join(reasons)
