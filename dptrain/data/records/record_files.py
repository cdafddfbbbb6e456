"""What tables and texts share: opening the files, and finding the label, the person and the inputs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.config.schema import EACH_ROW
from dptrain.data import earlier_splits
from dptrain.data.encoding import required
from dptrain.data.people import person_ids
from dptrain.data.records import screening
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.formats.column_settings import as_list, find_all
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import Grid, find_name, is_position, missing_column_message
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid, refuse_unused_settings
from dptrain.tables.descriptions import Layout

_NAMED_COLUMNS = ("label", "time", "user", "text", "prompt", "messages")  # keys of `dataset`


@dataclass(frozen=True)
class Records:
    """A grid, and the positions of its columns by role."""

    grid: Grid
    inputs: list[int]
    labels: list[int]  # the last is dataset.time, if the objective reads one
    user: int | None = None

    def numeric_labels(self, request: Request) -> list[int]:
        """The label columns that hold numbers: quantities to predict, or the time to an event."""
        if request.objective.reads_times:
            return self.labels[-1:]
        return self.labels if request.objective.reads_quantities else []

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

    def people(self, request: Request) -> list[str] | None:
        """The person for each row, or None without dataset.user."""
        return None if self.user is None else person_ids(self.ids(), request, self.grid.findings)

    def ids(self) -> list[str]:
        """Each row's cell in the column dataset.user."""
        assert self.user is not None
        cells = self.grid.columns[self.user]
        ids = cells.values.to_pylist()
        return [ids[code] for code in cells.codes]


def open_training(request: Request) -> Records:
    """The records of dataset.path. The inputs are the columns that have no other role and are not dropped."""
    dataset = request.dataset
    if dataset.path is None:
        raise DptrainError(
            f"dataset={dataset.kind} needs dataset.path=FILE, such as a CSV, Parquet or xlsx file"
        )
    refuse_unused_settings(dataset, [Path(path) for path in (dataset.path, dataset.test_path) if path])
    wanted = as_list(dataset.label)
    if not wanted and not request.objective.predicts_text:
        raise DptrainError("set dataset.label to the column to predict: its name, or its position from 0")
    if dataset.time is not None and not request.objective.reads_times:
        raise DptrainError("dataset.time has no effect without objective=survival")
    settings = {key: as_list(getattr(dataset, key)) for key in _NAMED_COLUMNS} | {
        "user": as_list(dataset.ids)
    }
    named = {str(name): key for key, names in settings.items() for name in names if not is_position(name)}
    header, names, width = dataset.header, list(named), 1
    if request.saved is not None:  # the question of the header was settled when the run began
        layout = required(request.saved.layout)
        header, names = layout["header"], [*layout["labels"], *layout["inputs"]] if layout["header"] else []
        width = layout["width"]
    # With neither a header nor a setting that points to a column, each line is one text.
    is_list = header is False and not any(settings.values()) and dataset.drop is None
    expected = Expected(
        header,
        names,
        key=f"dataset.{next(iter(named.values()), 'path')}: ",
        label=int(wanted[0]) if wanted and is_position(wanted[0]) else None,
        alone=not wanted and (len(names) == 1 or is_list),
        merges=not earlier_splits.is_first(request),
        keyed=not earlier_splits.by_parsed_values(request),
    )
    grid = _without_spare_columns(read_grid(Path(dataset.path), dataset, expected), width)
    if wanted and len(grid.columns) == 1:
        raise DptrainError(f"{grid.path} has one column only; if it has more, set dataset.separator")
    labels = find_all(grid, "dataset.label", wanted)
    user = _user_column(grid, dataset.user)
    dropped = find_all(grid, "dataset.drop", dataset.drop)
    for column in labels:
        if column == user or column in dropped:
            key = "user" if column == user else "drop"
            raise DptrainError(f"{grid.title(column)} is in both dataset.label and dataset.{key}")
    if request.objective.reads_times:
        labels.append(_time_column(grid, dataset.time, labels, user, dropped))
    inputs = []
    for column in sorted(set(range(len(grid.columns))) - {*labels, user, *dropped}):
        if grid.name(column):
            inputs.append(column)
        else:
            grid.findings.append(f"{grid.path}: column {column} has no name and is left out")
    if earlier_splits.by_parsed_values(request) and grid.names and not grid.separator:
        inputs = [column for column in inputs if find_name(names, grid.name(column)) is not None]
    if not inputs:
        raise DptrainError(f"{grid.path} has no column left to learn from")
    records = Records(grid, inputs, labels, user)
    if request.saved is None:
        screening.object_to_stray_cells(grid, records.owners)
        if dataset.user is None:
            screening.ask_about_people(grid, [*labels, *_text_columns(records, request)], dataset)
    return _labelled(records, request)


def _user_column(grid: Grid, setting: str | None) -> int | None:
    """The position of the ids. dataset.user=row names none, unless the file has a column of that name."""
    if setting is None or (setting == EACH_ROW and EACH_ROW not in (grid.names or [])):
        return None
    if setting == EACH_ROW:
        grid.findings.append(f"{grid.path} has a column named row, which dataset.user=row takes for the ids")
    return grid.find("dataset.user", setting)


def _text_columns(records: Records, request: Request) -> list[int]:
    """The columns that are read as free text."""
    dataset = request.dataset
    if dataset.kind == "text" and len(records.inputs) == 1:
        return records.inputs
    keys = ("text", "prompt", "messages")
    return [at for key in keys for at in find_all(records.grid, f"dataset.{key}", getattr(dataset, key))]


def _time_column(grid: Grid, wanted: Any, labels: list[int], user: int | None, dropped: list[int]) -> int:
    """The position of dataset.time, which can have no other role."""
    times = find_all(grid, "dataset.time", wanted)
    if len(labels) != 1 or len(times) != 1:
        raise DptrainError("dataset.label must name one column, of events, and dataset.time one, of times")
    for key, columns in (("label", labels), ("user", [user]), ("drop", dropped)):
        if times[0] in columns:
            raise DptrainError(f"{grid.title(times[0])} is in both dataset.time and dataset.{key}")
    return times[0]


def open_like(
    path: Path | GivenRows, request: Request, layout: Layout, labelled: bool, user: bool
) -> Records:
    """The records of another file with the training file's columns, found by name or by position.

    `layout` comes from `Records.layout`. `labelled` and `user` say whether those columns are needed too.
    """
    roles = [
        layout["inputs"],
        layout["labels"] if labelled else [],
        [layout["user"]] if user and layout["user"] is not None else [],
    ]
    needed = [column for role in roles for column in role]
    expected = Expected(
        layout["header"],
        needed if layout["header"] else [],
        alone=len(needed) == 1,
        separator=layout["separator"],
        keyed=user and not earlier_splits.by_parsed_values(request),  # true of the run's own test file alone
        merges=not earlier_splits.is_first(request),
    )
    grid = read_grid(path, request.dataset, expected, keep_blank=not labelled)
    if layout["header"]:
        places = {name: _by_name(grid, name) for name in needed}
    else:
        grid = _without_spare_columns(grid, layout["width"])
        places = _by_position(grid, layout, needed, labelled)
    inputs, labels, users = ([places[column] for column in role] for role in roles)
    records = Records(grid, inputs, labels, users[0] if users else None)
    return _labelled(records, request) if labelled else records


def _by_name(grid: Grid, name: str) -> int:
    found = find_name(grid.names or [], name)
    if found is None:
        raise DptrainError(missing_column_message(grid.path, grid.names or [], name))
    return found


def _by_position(grid: Grid, layout: Layout, needed: list[int], labelled: bool) -> dict[int, int]:
    every = list(range(layout["width"]))
    unlabelled = [column for column in every if column not in layout["labels"]]
    for present in [every] if labelled else [every, unlabelled, sorted(needed)]:
        if len(present) == len(grid.columns):
            return {column: place for place, column in enumerate(present)}
    raise DptrainError(
        f"{grid.path} has {len(grid.columns)} column(s). The training file had no header and {len(every)}, "
        f"so this one needs the same in the same order{'' if labelled else ', with or without the label'}"
    )


def _without_spare_columns(grid: Grid, least: int) -> Grid:
    """The grid without empty columns at its right, keeping at least `least`, if it has no header.

    In such a file, a separator at the end of each row looks like one more column.
    """
    width = len(grid.columns)
    while grid.names is None and width > least and grid.columns[width - 1].among({""}).all():
        width -= 1
    return replace(grid, columns=grid.columns[:width])


def _labelled(records: Records, request: Request) -> Records:
    """The records that have their labels and their person."""
    quantities = records.numeric_labels(request)
    grid = screening.complete_rows(records.grid, records.labels, quantities, records.user, request)
    return replace(records, grid=grid)
