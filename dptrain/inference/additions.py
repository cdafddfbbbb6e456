"""The columns that `predict`'s options add to a prediction, and the cut that they set."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dptrain.data.encoding import required
from dptrain.data.records import frames
from dptrain.data.records.reference_row import ReferenceRow
from dptrain.data.rows import INPUT, Batch
from dptrain.data.source import NewRows
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_scoring import (
    FewerColumnsThanReasons,
    KeptCellsNotCovered,
    KeptColumnRenamed,
    ReasonsNotCovered,
    ThresholdRule,
)
from dptrain.formats.grid import Grid
from dptrain.inference.explain.reasons import Reasons
from dptrain.inference.explain.scores import Scores
from dptrain.inference.predict_options import Options
from dptrain.objectives.objective import Prediction, Predictor
from dptrain.objectives.shared.thresholds import Decision, decision_of
from dptrain.reports.formatting import rounded
from dptrain.tables.column_places import input_places, kept_places
from dptrain.tables.kept_cells import typed_cells

if TYPE_CHECKING:
    import pandas


class Lines:
    """Makes each row's prediction, with its cut and its reasons. It runs the model, also when it is built.

    `columns` names the cells of a line, and `findings` are about the options.
    """

    def __init__(self, predictor: Predictor, options: Options) -> None:
        self._objective = predictor.objective
        self._network = predictor.network
        self.columns = list(self._objective.columns(self._network))
        self.findings: list[Finding] = []

        self._decision = decision_of(self._objective, self._network.encoding)
        if options.thresholds:
            if self._decision is None:
                raise DptrainError(
                    "--threshold has no effect on this run, whose prediction is not a class or labels"
                )
            self._decision = self._decision.at(options.thresholds)
            self.findings.append(_threshold_rule(self._decision))

        self._reasons = None
        if options.reasons:
            self._reasons = self._reason_finder(options.reasons, options.score)
            if self._reasons.count < options.reasons:
                self.findings.append(FewerColumnsThanReasons(self._reasons.count))
            self.findings.append(ReasonsNotCovered())
            self.columns.append("explained")
            for rank in range(1, self._reasons.count + 1):
                self.columns += [f"reason_{rank}", f"reason_{rank}_value", f"reason_{rank}_effect"]

    def maker(self, given: NewRows) -> Callable[[np.ndarray, Batch], Sequence[Prediction]]:
        """A function from the row numbers and the tensors of a batch of `given` to its lines."""
        reasons = self._reasons
        if reasons is None or given.grid is None:
            return lambda _, batch: self._predictions(batch)
        encoding = self._network.encoding
        names = [column["name"] for column in required(encoding.table).columns]
        places = input_places(given.grid, required(encoding.layout))
        cells = [typed_cells(given.grid, place) for place in places]

        def with_reasons(numbers: np.ndarray, batch: Batch) -> list[Prediction]:
            explanations = reasons(batch[INPUT])  # first, since a user's model may change its inputs
            lines = list(self._predictions(batch))
            for row, line, explanation in zip(numbers.tolist(), lines, explanations, strict=True):
                line.append(explanation.score)
                for column, effect in explanation.effects:
                    line += [names[column], cells[column](row), rounded(effect, digits=4)]
                unused = reasons.count - len(explanation.effects)
                line += ["", "", 0.0] * unused
            return lines

        return with_reasons

    def _reason_finder(self, count: int, score: str | None) -> Reasons:
        reference = ReferenceRow.of(self._network.encoding)
        if reference is None:
            raise DptrainError("--reasons names a table's columns, and this run is not on dataset=table")
        scores = Scores(self._objective, self._network, reference)
        if not scores.names:
            raise DptrainError("--reasons explains a score, and this run's prediction has none")
        place = None if score is None else scores.place(score)
        return Reasons(scores, reference, self._decision, min(count, len(reference.columns)), place)

    def _predictions(self, batch: Batch) -> Sequence[Prediction]:
        lines = self._objective.predict(self._network, batch)
        decision = self._decision
        if decision is not None and decision.cuts:
            lines = list(lines)
            for line in lines:
                chances = list(map(float, line[-len(decision.names) :]))
                if all(map(math.isfinite, chances)):
                    line[0] = decision.prediction(chances)
        return lines


def _threshold_rule(decision: Decision) -> ThresholdRule:
    cuts = tuple((decision.names[place], cut) for place, cut in decision.cuts.items())
    return ThresholdRule(tuple(decision.names), decision.exclusive, cuts)


class Kept:
    """The input's columns that come first in the output.

    `columns` are their names in the output, and `places` their positions in the input. The cells of a file
    are kept as they were typed, and those of a DataFrame keep their own values.
    """

    def __init__(
        self, keep: list[str], grid: Grid | None, frame: "pandas.DataFrame | None", taken: list[str]
    ) -> None:
        """`taken` are the names of the output's other columns."""
        self.columns: list[Any] = []
        self.places: list[int] = []
        self.findings: list[Finding] = []
        self._cells: list[Callable[[int], Any]] = []
        if not keep:
            return
        if frame is not None:
            grid = frames.header_of(frame)
        if grid is None:
            raise DptrainError(
                "--keep carries columns through from a table or a file of texts, and these rows have none"
            )
        self.places = kept_places(grid, keep)
        self.findings.append(KeptCellsNotCovered())
        if frame is None:
            input_names = [grid.name(place) or f"column {place}" for place in self.places]
            self._cells = [typed_cells(grid, place) for place in self.places]
        else:
            input_names = [frame.columns[place] for place in self.places]
            self._cells = [frame.iloc[:, place].array.__getitem__ for place in self.places]
        for input_name in input_names:
            name = input_name
            # A new name must not be that of a later kept column either.
            while name in (*taken, *self.columns) or (name != input_name and name in input_names):
                name = f"input_{name}"
            if name != input_name:
                self.findings.append(KeptColumnRenamed(str(input_name), name))
            self.columns.append(name)

    def cells(self, row: int) -> list[Any]:
        """The kept cells of the row with this number."""
        return [cell(row) for cell in self._cells]

    def columns_of(self, rows: range) -> list[np.ndarray]:
        """For each kept column, the cells [rows] of the rows with these numbers, as objects."""
        return [np.fromiter(map(cell, rows), object, len(rows)) for cell in self._cells]
