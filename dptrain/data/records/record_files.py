"""What tables and texts share: opening the files, and finding the label, the person and the inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dptrain.config.schema import EACH_ROW, DatasetConfig
from dptrain.data import earlier_splits
from dptrain.data.encoding import FIRST_READING, required
from dptrain.data.people import RowIds, joined_spellings
from dptrain.data.periods import SEPARATE
from dptrain.data.records import screening
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import ColumnNamedRow, UnnamedColumn
from dptrain.formats.column_settings import as_list, find_all
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import Grid, MissingColumnError, find_name, is_position, missing_column_message
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid, refuse_unused_settings
from dptrain.tables.descriptions import Layout

_NAMED_COLUMNS = ("label", "time", "start", "user", "text", "prompt", "messages")  # keys of `dataset`


@dataclass(frozen=True)
class Records:
    """A grid, and the positions of its columns by role."""

    grid: Grid
    inputs: list[int]
    labels: list[int]  # dataset.time and any dataset.start follow the event, if the objective reads them
    user: int | None = None
    screened: tuple[Finding, ...] = ()  # what has been found since the grid was read

    @property
    def findings(self) -> list[Finding]:
        """All that has been found about the file so far."""
        return [*self.grid.findings, *self.screened]

    def with_findings(self, findings: Iterable[Finding]) -> "Records":
        """The same records, about which these have been found too."""
        return replace(self, screened=(*self.screened, *findings))

    def numeric_labels(self, request: Request) -> list[int]:
        """The label columns that hold numbers: quantities to predict, or the time to an event."""
        if request.objective.reads_times:
            return self.labels[1:]
        return self.labels if request.objective.reads_quantities else []

    def roles(self, request: Request) -> dict[int, str]:
        """By column, the key of `dataset` that names it as a label, a time or the person."""
        roles = dict.fromkeys(self.labels, "label")
        if request.objective.reads_times:
            roles |= zip(self.labels[1:], ("time", "start"), strict=False)
        if self.user is not None:
            roles[self.user] = "user"
        return roles

    @property
    def owners(self) -> np.ndarray | None:
        """For the owner's check: a number for each row's id, or None without ids."""
        return None if self.user is None else self.grid.columns[self.user].codes

    def layout(self) -> Layout:
        """What it takes to find the same columns in another file, as JSON values."""
        grid = self.grid

        def saved(column: int) -> str | int:
            return grid.names[column] if grid.names else column

        return {
            "header": grid.names is not None,
            "width": len(grid.columns),
            "separator": grid.separator,
            "inputs": [saved(column) for column in self.inputs],
            "labels": [saved(column) for column in self.labels],
            "user": None if self.user is None else saved(self.user),
        }

    def people(self, request: Request) -> tuple[RowIds | None, list[Finding]]:
        """The person for each row, or None without dataset.user; and what is in doubt about the ids."""
        if self.user is None:
            return None, []
        return joined_spellings(self.ids(), request)

    def ids(self) -> RowIds:
        """Each row's cell in the column dataset.user."""
        assert self.user is not None
        return RowIds(self.grid.columns[self.user])


def open_training(request: Request) -> Records:
    """The records of dataset.path. The inputs are the columns that have no other role and are not dropped."""
    dataset = request.dataset
    if dataset.path is None:
        raise DptrainError(
            f"dataset={dataset.kind} needs dataset.path=FILE, such as a CSV, Parquet or xlsx file"
        )
    refuse_unused_settings(dataset, [Path(path) for path in (dataset.path, dataset.test_path) if path])
    has_label = bool(as_list(dataset.label))
    if not has_label and not request.objective.predicts_text:
        raise DptrainError("set dataset.label to the column to predict: its name, or its position from 0")
    for key in ("time", "start"):
        if getattr(dataset, key) is not None and not request.objective.reads_times:
            raise DptrainError(f"dataset.{key} has no effect without objective=survival")

    expected = _expected_of_training(request)
    least_width = 1 if request.saved is None else required(request.saved.layout)["width"]
    grid = _without_spare_columns(read_grid(Path(dataset.path), dataset, expected), least_width)
    if has_label and len(grid.columns) == 1:
        raise DptrainError(f"{grid.path} has one column only; if it has more, set dataset.separator")

    records = _with_roles(grid, request)
    if earlier_splits.by_parsed_values(request) and grid.names and not grid.separator:
        saved = [
            column for column in records.inputs if find_name(expected.names, grid.name(column)) is not None
        ]
        records = replace(records, inputs=saved)
    if not records.inputs:
        raise DptrainError(f"{grid.path} has no column left to learn from")
    if request.saved is None:
        records = records.with_findings(screening.object_to_stray_cells(grid, records.owners))
        if dataset.user is None:
            exempt = [*records.labels, *_text_columns(records, request)]
            records = records.with_findings(screening.ask_about_people(grid, exempt, dataset))
    return _complete(records, request)


def _expected_of_training(request: Request) -> Expected:
    """What the settings and a saved run say of the training file's header."""
    dataset = request.dataset
    settings = {key: as_list(getattr(dataset, key)) for key in _NAMED_COLUMNS}
    settings["user"] = as_list(dataset.ids)
    key_of_name = {str(name): key for key in settings for name in settings[key] if not is_position(name)}
    if request.saved is None:
        header = dataset.header
        names = list(key_of_name)
    else:  # the question of the header was settled when the run began
        layout = required(request.saved.layout)
        header = layout["header"]
        names = [*layout["labels"], *layout["inputs"]] if header else []
    labels = settings["label"]
    first_key = next(iter(key_of_name.values()), "path")
    # With neither a header nor a setting that points to a column, each line is one text.
    is_list = header is False and not any(settings.values()) and dataset.drop is None
    return Expected(
        header,
        names,
        key=f"dataset.{first_key}: ",
        label=int(labels[0]) if labels and is_position(labels[0]) else None,
        alone=not labels and (len(names) == 1 or is_list),
        merges=not earlier_splits.is_first(request),
        keyed=not earlier_splits.by_parsed_values(request),
        first_reading=request.reading == FIRST_READING,
    )


def _with_roles(grid: Grid, request: Request) -> Records:
    """The grid with the roles that the settings give its columns."""
    dataset = request.dataset
    findings: list[Finding] = []
    labels = find_all(grid, "dataset.label", dataset.label)
    user = None
    if dataset.user == EACH_ROW:
        if EACH_ROW in (grid.names or []):
            user = grid.find("dataset.user", EACH_ROW)
            findings.append(ColumnNamedRow(grid.path))
    elif dataset.user is not None:
        user = grid.find("dataset.user", dataset.user)
    dropped = find_all(grid, "dataset.drop", dataset.drop)
    for column in labels:
        if column == user or column in dropped:
            key = "user" if column == user else "drop"
            raise DptrainError(f"{grid.title(column)} is in both dataset.label and dataset.{key}")
    if request.objective.reads_times:
        labels += _time_columns(grid, dataset, {"label": labels, "user": [user], "drop": dropped})
    inputs = []
    for column in sorted(set(range(len(grid.columns))) - {*labels, user, *dropped}):
        if grid.name(column):
            inputs.append(column)
        else:
            findings.append(UnnamedColumn(grid.path, column))
    return Records(grid, inputs, labels, user).with_findings(findings)


def _text_columns(records: Records, request: Request) -> list[int]:
    """The columns that are read as free text."""
    dataset = request.dataset
    if dataset.kind == "text" and len(records.inputs) == 1:
        return records.inputs
    columns = []
    for key in ("text", "prompt", "messages"):
        columns += find_all(records.grid, f"dataset.{key}", getattr(dataset, key))
    return columns


def _time_columns(grid: Grid, dataset: DatasetConfig, roles: dict[str, Sequence[int | None]]) -> list[int]:
    """The positions of dataset.time and any dataset.start, which can have none of the other `roles`."""
    columns = []
    for key in ["time"] if dataset.start is None else ["time", "start"]:
        found = find_all(grid, f"dataset.{key}", getattr(dataset, key))
        if len(roles["label"]) != 1 or len(found) != 1:
            raise DptrainError(
                f"dataset.label must name one column, of events, and dataset.{key} one, of times"
            )
        for role, taken in roles.items():
            if found[0] in taken:
                raise DptrainError(f"{grid.title(found[0])} is in both dataset.{key} and dataset.{role}")
        roles = roles | {key: found}
        columns += found
    return columns


def open_like(
    path: Path | GivenRows, request: Request, layout: Layout, labelled: bool, user: bool
) -> Records:
    """The records of another file with the training file's columns, found by name or by position.

    `layout` comes from `Records.layout`. `labelled` and `user` say whether those columns are needed too.
    """
    label_columns = layout["labels"] if labelled else []
    # A person's rows make one follow-up. Only where they may merely repeat it can the ids be done without.
    rows = request.objective.follow_up.rows
    joins_rows = labelled and request.objective.reads_times and request.reading != FIRST_READING
    needs_ids = joins_rows and rows != SEPARATE and (rows is not None or request.dataset.start is not None)
    user_column = layout["user"] if user or needs_ids else None
    needed = [*layout["inputs"], *label_columns]
    if user_column is not None:
        needed.append(user_column)
    expected = Expected(
        layout["header"],
        needed if layout["header"] else [],
        alone=len(needed) == 1,
        separator=layout["separator"],
        keyed=user and not earlier_splits.by_parsed_values(request),  # true of the run's own test file alone
        merges=not earlier_splits.is_first(request),
        first_reading=request.reading == FIRST_READING,
    )
    grid = read_grid(path, request.dataset, expected, keep_blank=not labelled)
    if layout["header"]:
        ids = layout["user"]
        if joins_rows and ids is not None and find_name(grid.names or [], str(ids)) is not None:
            user_column = ids
            needed.append(ids)
        places = {name: _by_name(grid, name) for name in needed}
    else:
        grid = _without_spare_columns(grid, layout["width"])
        places = _by_position(grid, layout, needed, labelled)
    records = Records(
        grid,
        inputs=[places[column] for column in layout["inputs"]],
        labels=[places[column] for column in label_columns],
        user=None if user_column is None else places[user_column],
    )
    return _complete(records, request) if labelled else records


def _by_name(grid: Grid, name: str) -> int:
    position = find_name(grid.names or [], name)
    if position is None:
        raise MissingColumnError(missing_column_message(grid.path, grid.names or [], name))
    return position


def _by_position(grid: Grid, layout: Layout, needed: list[int], labelled: bool) -> dict[int, int]:
    """For files without a header: where each column of the training file is in this one."""
    every = list(range(layout["width"]))
    arrangements = [every]
    if not labelled:
        arrangements.append([column for column in every if column not in layout["labels"]])
        arrangements.append(sorted(needed))
    for present in arrangements:
        if len(present) == len(grid.columns):
            return {column: place for place, column in enumerate(present)}
    leeway = "" if labelled else ", with or without the label"
    raise DptrainError(
        f"{grid.path} has {len(grid.columns)} column(s). The training file had no header and {len(every)}, "
        f"so this one needs the same in the same order{leeway}"
    )


def _without_spare_columns(grid: Grid, least: int) -> Grid:
    """The grid without empty columns at its right, keeping at least `least`, if it has no header.

    In such a file, a separator at the end of each row looks like one more column.
    """
    width = len(grid.columns)
    while grid.names is None and width > least and grid.columns[width - 1].among({""}).all():
        width -= 1
    return replace(grid, columns=grid.columns[:width])


def _complete(records: Records, request: Request) -> Records:
    """The records that have their labels and their person."""
    quantities = records.numeric_labels(request)
    grid, findings = screening.complete_rows(records.grid, records.labels, quantities, records.user, request)
    return replace(records, grid=grid).with_findings(findings)
