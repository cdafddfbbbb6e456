"""Running a finished model over rows, for their predictions or their metrics."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dptrain.data.grouping import Grouping
from dptrain.data.rows import Batch, Rows
from dptrain.errors import DptrainError, brief
from dptrain.findings import Objected
from dptrain.findings.about_scoring import NoRowScored, OutputNotFinite, RowsWithoutPrediction
from dptrain.gradients.checks.trials import trial
from dptrain.metrics.common import Metrics
from dptrain.objectives.objective import Prediction, Predictor
from dptrain.objectives.shared.exact_groups import exact_groups
from dptrain.objectives.shared.passes import LENGTH_FOR_PREDICTION
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.observer import Observer


@dataclass(frozen=True)
class ModelRunner:
    """Hands rows to a model in batches of at most `at_once`."""

    predictor: Predictor
    device: torch.device
    at_once: int
    observer: Observer

    def lines(
        self, rows: Rows, among: Tensor, make_lines: Callable[[np.ndarray, Batch], Sequence[Prediction]]
    ) -> Iterator[tuple[np.ndarray, PredictionColumns]]:
        """For each batch of the rows that `among` lists: their numbers, and the line that each one gets."""
        for numbers, batch in self._batches(rows, among):
            # This block ends before the yield, or the caller's code would run without gradients.
            with self.running():
                lines = make_lines(numbers.numpy(), batch)
            yield numbers.numpy(), PredictionColumns.of(lines)

    def metrics(self, rows: Rows, among: Tensor) -> Metrics:
        """The exact metrics of the rows that `among` lists."""
        with self.running():
            batches = (batch for _, batch in self._batches(rows, among))
            return self.predictor.objective.evaluate(self.predictor.network, batches, True)

    def metrics_of_scored(self, rows: Rows, among: Tensor) -> tuple[Metrics, Tensor]:
        """As `metrics`, without the rows whose output is not finite; and the numbers of those left."""
        metrics = self.metrics(rows, among)
        if metrics.get("loss") is not None:  # one such row would have made the mean loss no number
            return metrics, among
        objective = self.predictor.objective
        scored = []
        for numbers, lines in self.lines(
            rows, among, lambda _, batch: objective.predict(self.predictor.network, batch)
        ):
            scored += numbers[~lines.broken()].tolist()
        if not scored:
            raise Objected(NoRowScored(OutputNotFinite()))
        if len(scored) < len(among):
            self.observer.note(RowsWithoutPrediction(len(among) - len(scored)))
            among = torch.tensor(sorted(scored))
            metrics = self.metrics(rows, among)
        return metrics, among

    def group_metrics(self, rows: Rows, groupings: list[Grouping], among: Tensor) -> list[Metrics]:
        """The exact metrics of each group, over those of its rows that `among` lists."""
        predictor = self.predictor
        rows = replace(rows, device=self.device)
        with self.running():
            return exact_groups(
                predictor.objective,
                predictor.network,
                rows,
                groupings,
                self.at_once,
                LENGTH_FOR_PREDICTION,
                among,
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within this, the model is in eval mode without gradients, and its failures become DptrainErrors."""
        self.predictor.network.module.eval()
        try:
            with torch.no_grad(), trial(self.device):
                yield
        except (RuntimeError, IndexError) as error:
            raise DptrainError(f"the model fails on these rows ({brief(error)})") from error

    def _batches(self, rows: Rows, among: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        rows = replace(rows, device=self.device)
        batches = (
            (chunk[places], batch)
            for chunk in rows.chunks(self.at_once, LENGTH_FOR_PREDICTION, among)
            if len(chunk)
            for places, batch in rows.batches(chunk)
        )
        return iter(self.observer.progress(batches, "predicting", math.ceil(len(among) / self.at_once)))
