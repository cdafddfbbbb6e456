"""The label columns of a table or a text file, as targets."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.estimates.target_scales import TargetScales
from dptrain.data.labels import Labels, Texts
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.data.survey import Answers
from dptrain.formats.cells import Cells, LazyTexts
from dptrain.formats.grid import DATE, NUMBER
from dptrain.tables.values import Values

DATED = "times are dates"  # the name of one of the survey's questions


def label_kinds(records: Records, request: Request, answers: Answers | None = None) -> dict[int, str]:
    """The label columns that must be parsed as numbers, or as dates if the survey's `answers` say so."""
    return dict.fromkeys(records.numeric_labels(request), DATE if answers and answers.get(DATED) else NUMBER)


def labels_of(
    records: Records, request: Request, quantities: Mapping[int, np.ndarray] | None = None
) -> Labels:
    """The label columns as texts, and as numbers too if the objective reads them from `quantities`."""
    grid = records.grid
    numeric = records.numeric_labels(request)
    numbers = None
    if quantities is not None and numeric:
        numbers = np.stack([quantities[column] for column in numeric], axis=1)
    timed = request.objective.reads_times
    columns = records.labels[:1] if timed else records.labels
    return Labels(
        source=f"dataset.label: {grid.title(records.labels[0])}",
        where=grid.where,
        texts=[_texts(grid.columns[column], are_numbers=column in numeric) for column in columns],
        numbers=numbers,
        columns=[grid.name(column) for column in columns],
        declared=request.dataset.classes,
        timed=timed,
    )


def _texts(cells: Cells, are_numbers: bool) -> Texts:
    """Numbers may differ in every row, and their texts are only for messages."""
    return LazyTexts(cells) if are_numbers else cells.values.to_pylist(), cells.codes


def as_targets(labels: np.ndarray, encoding: Encoding) -> Tensor:
    """An objective's targets as a tensor, with quantities shifted and scaled as the encoding says."""
    if labels.ndim == 1:
        return torch.from_numpy(labels.astype(np.int64) if labels.dtype.kind == "i" else labels)
    if encoding.target_scale is not None:
        scaled = (labels - np.array(encoding.target_shift)) / np.array(encoding.target_scale)
        labels = scaled.clip(-1e18, 1e18)  # so that their squares are finite in float32
    return torch.from_numpy(labels.astype(np.float32))


def declared_target_scales(values: Values, kinds: dict[int, str], bounds: dict[int, tuple]) -> TargetScales:
    """The parsed dataset.bounds of each label column in `kinds`, with None for a column that has none."""
    return TargetScales([values.bounds(at, NUMBER, bounds[at]) if at in bounds else None for at in kinds])
