"""The columns that `predict`'s options add to a prediction, and the cut that they set."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dptrain.data.encoding import required
from dptrain.data.records import frames
from dptrain.data.records.reference_row import ReferenceRow
from dptrain.data.rows import INPUT, Batch
from dptrain.data.source import NewRows
from dptrain.errors import DptrainError
from dptrain.formats.grid import Grid
from dptrain.inference.explain.reasons import Reasons
from dptrain.inference.explain.scores import Scores
from dptrain.inference.predict_options import Options
from dptrain.objectives.objective import Prediction, Predictor
from dptrain.objectives.shared.thresholds import decision_of
from dptrain.tables.column_places import input_places, kept_places
from dptrain.tables.kept_cells import typed_cells
from dptrain.user_text import quoted

if TYPE_CHECKING:
    import pandas

_OWN_DATA = "the scored people's own data, and epsilon does not cover them"


class Lines:
    """Makes each row's prediction, with its cut and its reasons. It runs the model, also when it is built."""

    def __init__(self, predictor: Predictor, options: Options) -> None:
        self._objective, self._network = objective, network = predictor.objective, predictor.network
        self.columns, self.findings = list(objective.columns(network)), list[str]()
        self._decision, self._reasons = decision_of(objective, network.encoding), None
        if options.thresholds:
            if self._decision is None:
                raise DptrainError(
                    "--threshold has no effect on this run, whose prediction is not a class or labels"
                )
            self._decision = self._decision.at(options.thresholds)
            self.findings.append(self._decision.in_words())
        if options.reasons:
            self._reasons = self._finder(options.reasons, options.score)
            parts = ("", "_value", "_effect")
            self.columns += ["explained"]
            self.columns += [f"reason_{at + 1}{part}" for at in range(self._reasons.count) for part in parts]

    def _finder(self, count: int, score: str | None) -> Reasons:
        reference = ReferenceRow.of(self._network.encoding)
        if reference is None:
            raise DptrainError("--reasons names a table's columns, and this run is not on dataset=table")
        scores, width = Scores(self._objective, self._network, reference), len(reference.columns)
        if not scores.names:
            raise DptrainError("--reasons explains a score, and this run's prediction has none")
        if count > width:
            self.findings.append(
                f"the run has {width} input column(s), so a row has no more reasons than that"
            )
        self.findings.append(f"reasons are {_OWN_DATA}")
        place = None if score is None else scores.place(score)
        return Reasons(scores, reference, self._decision, min(count, width), place)

    def of(self, found: NewRows) -> Callable[[list[int], Batch], list[Prediction]]:
        """A function from the row numbers and the tensors of a batch of `found` to its lines."""
        encoding, reasons, grid = self._network.encoding, self._reasons, found.grid
        if reasons is None or grid is None:
            return lambda _, batch: self._predictions(batch)
        names = [column["name"] for column in required(encoding.table).columns]
        cells = [typed_cells(grid, at) for at in input_places(grid, required(encoding.layout))]

        def with_reasons(numbers: list[int], batch: Batch) -> list[Prediction]:
            why = reasons(batch[INPUT])  # first, since a user's model may change its inputs
            lines = self._predictions(batch)
            for row, line, (score, effects) in zip(numbers, lines, why, strict=True):
                line.append(score)
                for column, effect in effects:
                    line += [names[column], cells[column](row), float(f"{effect:.4g}")]
                line += ["", "", 0.0] * (reasons.count - len(effects))
            return lines

        return with_reasons

    def _predictions(self, batch: Batch) -> list[Prediction]:
        lines, decision = self._objective.predict(self._network, batch), self._decision
        if decision is not None and decision.cuts:
            for line in lines:
                chances = list(map(float, line[-len(decision.names) :]))
                if all(map(math.isfinite, chances)):
                    line[0] = decision.prediction(chances)
        return lines


class Kept:
    """The input's columns that come first in the output. Those of a `frame` keep their own values."""

    def __init__(
        self, keep: list[str], grid: Grid | None, frame: "pandas.DataFrame | None", taken: list[str]
    ) -> None:
        """`taken` are the names of the output's other columns."""
        self.columns: list[Any] = []
        self.places, self.findings = list[int](), list[str]()
        self._cells: list[Callable[[int], Any]] = []
        if not keep:
            return
        grid = grid if frame is None else frames.header_of(frame)
        if grid is None:
            raise DptrainError(
                "--keep carries columns through from a table or a file of texts, and these rows have none"
            )
        self.places = kept_places(grid, keep)
        self.findings.append(f"kept cells are {_OWN_DATA}")
        own = [grid.name(at) or f"column {at}" if frame is None else frame.columns[at] for at in self.places]
        for at, wanted in zip(self.places, own, strict=True):
            name = wanted
            while name in (*taken, *self.columns) or (name != wanted and name in own):
                name = f"input_{name}"
            if name != wanted:
                self.findings.append(f"the kept column {quoted(str(wanted))} is written as {quoted(name)}")
            self.columns.append(name)
            self._cells.append(
                typed_cells(grid, at) if frame is None else frame.iloc[:, at].array.__getitem__
            )

    def cells(self, row: int) -> list[Any]:
        """The kept cells of the row with this number."""
        return [cell(row) for cell in self._cells]
