"""The label columns of a table or a text file, as targets."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.estimates import scales
from dptrain.data.labels import Labels
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics
from dptrain.tables.values import NUMBER, Values


def label_kinds(records: Records, request: Request) -> dict[int, str]:
    """The label columns that must be parsed as numbers, by position."""
    return dict.fromkeys(records.numeric_labels(request), NUMBER)


def labels_of(records: Records, request: Request, quantities: dict[int, np.ndarray] | None = None) -> Labels:
    """The label columns as texts, and as numbers too if the objective reads them from `quantities`."""
    grid, numbers = records.grid, None
    if quantities is not None and (numeric := records.numeric_labels(request)):
        numbers = np.stack([quantities[column] for column in numeric], axis=1)
    timed = request.objective.reads_times
    columns = records.labels[:-1] if timed else records.labels
    cells = [grid.columns[column] for column in columns]
    return Labels(
        f"dataset.label: {grid.title(records.labels[0])}",
        grid.where,
        [(each.values.to_pylist(), each.codes) for each in cells],
        numbers,
        columns=[grid.name(column) for column in columns],
        declared=request.dataset.classes,
        timed=timed,
    )


def as_targets(labels: np.ndarray, encoding: Encoding) -> Tensor:
    """An objective's targets as a tensor, with quantities shifted and scaled as the encoding says."""
    if labels.ndim == 1:
        return torch.from_numpy(labels)
    if encoding.target_scale is not None:
        labels = ((labels - np.array(encoding.target_shift)) / np.array(encoding.target_scale)).clip(
            -1e18, 1e18
        )
    return torch.from_numpy(labels.astype(np.float32))


@dataclass(frozen=True)
class TargetScales:
    """For each regression target, its declared bounds or None. Empty under other objectives."""

    bounds: list[tuple[float, float] | None]

    @property
    def unknown(self) -> float:
        """The number of targets without declared bounds, whose scale has to be estimated."""
        return self.bounds.count(None)

    def fit(
        self,
        encoding: Encoding,
        labels: np.ndarray,
        weights: np.ndarray,
        statistics: Statistics | None,
        share: float,
    ) -> Encoding:
        """`encoding` with the targets' shifts and scales. Each unknown one spends `share` of the budget."""
        if not self.bounds:
            return encoding
        pairs = []
        for at, (name, bounds) in enumerate(zip(encoding.outputs, self.bounds, strict=True)):
            if bounds:
                pairs.append(((bounds[0] + bounds[1]) / 2, (bounds[1] - bounds[0]) / 4))
                continue
            values = labels[:, at]
            spread = scales.estimate(values, weights, statistics, share, certain=True) if statistics else None
            if spread is None:
                raise DptrainError(
                    f"the scale of the target {name!r} cannot be estimated from these rows within "
                    "dataset.statistics_share: give its range in dataset.bounds"
                )
            pairs.append(spread.centre_and_scale())
        shift, scale = zip(*pairs, strict=True)
        return replace(encoding, target_shift=list(shift), target_scale=list(scale))

    def reuse(self, encoding: Encoding, earlier: Encoding) -> Encoding:
        """`encoding` with the shifts and scales of an earlier run, which must have the same targets."""
        if not self.bounds:
            return encoding
        if earlier.outputs != encoding.outputs or earlier.target_scale is None:
            raise DptrainError(
                "model.weights: that run did not predict these quantities, so its scales do not fit"
            )
        return replace(encoding, target_shift=earlier.target_shift, target_scale=earlier.target_scale)


def declared_target_scales(values: Values, kinds: dict[int, str], bounds: dict[int, tuple]) -> TargetScales:
    """The parsed dataset.bounds of each label column in `kinds`, with None for a column that has none."""
    return TargetScales([values.bounds(at, NUMBER, bounds[at]) if at in bounds else None for at in kinds])
