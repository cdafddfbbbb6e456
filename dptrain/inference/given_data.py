"""Reading the rows that a finished run is given, in any form, under the preprocessing that it saved."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dptrain.config.schema import Config
from dptrain.data.encoding import Encoding, required
from dptrain.data.labels import Targets
from dptrain.data.readers import reader
from dptrain.data.records import frames
from dptrain.data.records.record_files import open_like
from dptrain.data.rows import TARGET, Column, Stored
from dptrain.data.source import NewRows, Request
from dptrain.errors import DptrainError
from dptrain.findings import Fault, Finding, raise_objections, to_show
from dptrain.findings.about_cells import IncompleteRows, ManyIncompleteRows, ManyUnreadableCells
from dptrain.findings.about_rows import ManyUnfitLabels, UnfitLabels, UnselectedClass
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import NUMBER, blank_rows
from dptrain.inference.given_groups import GivenGroups
from dptrain.observer import Observer

if TYPE_CHECKING:
    import pandas

# These stop a training run. The rows of a file that they are about are left out already, and are counted.
_ABOUT_LEFT_OUT_LABELS = (ManyIncompleteRows, ManyUnfitLabels, ManyUnreadableCells, UnselectedClass)


@dataclass(frozen=True)
class RowReader:
    """Reads new rows for one run, and tells the observer what it finds."""

    config: Config
    encoding: Encoding
    observer: Observer
    groups: GivenGroups

    @property
    def has_decimal_commas(self) -> bool:
        """Whether the run could take 1.234 for 1234."""
        return self.config.dataset.decimal == "comma" or bool(self.encoding.spellings.get(NUMBER))

    def read(self, rows: Any, objective: Targets, outputs: list[str], labelled: bool) -> NewRows:
        """The rows under the run's encoding, whose classes are `outputs`."""
        source = self._source(rows, labelled)
        encoding = replace(self.encoding, outputs=outputs)
        given = reader(self.config.dataset.kind).read_new(self.request(objective), encoding, source, labelled)
        findings = given.findings
        if self.encoding.layout is not None:
            findings = [finding for finding in findings if not isinstance(finding, _ABOUT_LEFT_OUT_LABELS)]
        raise_objections(findings, [Fault.LOSS])
        self.note(findings)
        return given

    def count_unlabelled(self, rows: Any, objective: Targets, given: NewRows) -> int:
        """How many of `rows` are not among those `given`, because a label is missing or does not fit."""
        unfit = sum(finding.count for finding in given.findings if isinstance(finding, UnfitLabels))
        lacking = [finding.cells.count for finding in given.findings if isinstance(finding, IncompleteRows)]
        if len(lacking) < 2:
            return unfit + sum(lacking)
        # A row may lack several labels, and must count once.
        source = self._source(rows, labelled=True)
        layout = required(self.encoding.layout)
        whole = open_like(source, self.request(objective), layout, labelled=False, user=False).grid
        return int((~blank_rows(whole)).sum()) - len(given.rows)

    def request(self, objective: Targets) -> Request:
        """What a reader is told."""
        config = self.config
        return Request(config.dataset, config.model, objective, self.observer.progress, self.encoding)

    def as_frame(self, rows: Any) -> "pandas.DataFrame | None":
        """The rows as a DataFrame, if they are given as one to a run that finds its inputs in columns."""
        if self.encoding.layout is None or isinstance(rows, str | Path):
            return None
        return frames.as_frame(rows)

    def note(self, findings: Iterable[Finding]) -> None:
        """Tell the observer of each, once."""
        for finding in to_show(findings):
            self.observer.note(finding)

    def _source(self, rows: Any, labelled: bool) -> Path | GivenRows:
        dataset = self.config.dataset
        if isinstance(rows, str | Path):
            return Path(rows).expanduser()
        if not getattr(reader(dataset.kind), "TAKES_GIVEN_ROWS", False):
            raise DptrainError(
                f"a run on dataset={dataset.kind} reads new rows from a file or a folder: give its path"
            )
        frame = self.as_frame(rows)
        if frame is None:
            return GivenRows(rows)
        also = []
        if labelled:
            header = frames.header_of(frame)
            if not required(self.encoding.layout)["header"]:
                header = replace(header, names=None)
            also = self.groups.columns_to_read(header, dataset)
        return GivenRows(frames.as_grid(frame, self.encoding, labelled, self.has_decimal_commas, also))


def read_rows(given: NewRows) -> Tensor:
    """int64 [rows that were read]: their numbers among all that were given, in rising order."""
    was_read = torch.ones(len(given.rows), dtype=torch.bool)
    was_read[list(given.unread)] = False
    return was_read.nonzero()[:, 0]


def without_unread(given: NewRows) -> NewRows:
    """Those of some rows of one shape that were read, with their cells if all the file's rows were given."""
    if not given.unread:
        return given
    kept = read_rows(given)
    columns: dict[str, Column] = {name: _Part(column, kept) for name, column in given.rows.columns.items()}
    if TARGET in columns:
        columns[TARGET] = Stored(given.rows.targets[kept])
    grid = None
    if given.grid is not None and len(given.grid) == len(given.rows):
        grid = given.grid.take(kept.numpy())
    return NewRows(replace(given.rows, columns=columns, origin=None), findings=given.findings, grid=grid)


@dataclass(frozen=True)
class _Part:
    """Some rows of a Column, which stay in its compact form."""

    whole: Column
    kept: Tensor

    def __len__(self) -> int:
        return len(self.kept)

    def take(self, rows: Tensor) -> Tensor:
        return self.whole.take(self.kept[rows])

    def to(self, device: torch.device) -> "_Part":
        return replace(self, whole=self.whole.to(device))
