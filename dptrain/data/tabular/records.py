"""What tables and texts share: opening the files, and finding the label, the person and the inputs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.data.people import person_ids
from dptrain.data.source import FIRST_SPLIT, GivenRows, Request
from dptrain.data.tabular.cellwise import CellwiseValues
from dptrain.data.tabular.dates import read_dates
from dptrain.data.tabular.files import read_grid, refuse_unused_settings
from dptrain.data.tabular.grid import Grid, find_name, is_position, missing_column_message
from dptrain.data.tabular.header import Expected
from dptrain.data.tabular.identifiers import note_repeating_ids
from dptrain.data.tabular.numerals import read_numbers
from dptrain.data.tabular.settings import as_list, find_all
from dptrain.data.tabular.values import LETTERED_DOTS, Values
from dptrain.errors import DptrainError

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

    def layout(self) -> dict[str, Any]:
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
        return None if self.user is None else person_ids(self.ids(request), request, self.grid.notes)

    def ids(self, request: Request) -> list[str]:
        """Each row's cell in the column dataset.user. A missing id is refused."""
        assert self.user is not None
        cells = self.grid.columns[self.user]
        missing = Values(self.grid, request.dataset).missing(self.user, quantity=True)
        if request.split == FIRST_SPLIT:  # such a run took these for ids
            missing = missing & ~cells.among(LETTERED_DOTS)
        unknown = missing[cells.codes]
        if unknown.any():
            row = int(unknown.argmax())
            raise DptrainError(f"{self.grid.where(row)}: dataset.user is missing; every row needs its person")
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
    settings = {key: as_list(getattr(dataset, key)) for key in _NAMED_COLUMNS}
    named = {str(name): key for key, names in settings.items() for name in names if not is_position(name)}
    header, names = dataset.header, list(named)
    if request.saved is not None:  # the question of the header was settled when the run began
        layout = request.saved.details["layout"]
        header, names = layout["header"], [*layout["labels"], *layout["inputs"]] if layout["header"] else []
    # With neither a header nor a setting that points to a column, each line is one text.
    is_list = header is False and not any(settings.values()) and dataset.drop is None
    expected = Expected(
        header,
        names,
        key=f"dataset.{next(iter(named.values()), 'path')}: ",
        label=int(wanted[0]) if wanted and is_position(wanted[0]) else None,
        alone=not wanted and (len(names) == 1 or is_list),
        merges=request.split != FIRST_SPLIT,
        covers_folder=request.covers_folder,
    )
    grid = read_grid(Path(dataset.path), dataset, expected)
    if not request.covers_folder:  # one filled cell would decide whether a column is there
        grid = _without_spare_columns(grid, 1)
    elif grid.names is None and grid.separator is None:  # in a sheet, so would one cell beside the table
        raise DptrainError(
            f"{grid.path} has no header, which a sheet needs under privacy.scope=folder: add one"
        )
    if wanted and len(grid.columns) == 1:
        raise DptrainError(f"{grid.path} has one column only; if it has more, set dataset.separator")
    labels = find_all(grid, "dataset.label", wanted)
    user = None if dataset.user is None else grid.find("dataset.user", dataset.user)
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
            grid.notes.append(f"{grid.path}: column {column} has no name and is left out")
    if not inputs:
        raise DptrainError(f"{grid.path} has no column left to learn from")
    if user is None:
        note_repeating_ids(Values(grid, dataset), sorted(set(range(len(grid.columns))) - set(labels)))
    return _labelled(Records(grid, inputs, labels, user), request)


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
    path: Path | GivenRows, request: Request, layout: dict[str, Any], labelled: bool, user: bool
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
        covers_folder=request.covers_folder and user,  # which is asked for of the run's own test file alone
        merges=request.split != FIRST_SPLIT,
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


def _by_position(grid: Grid, layout: dict[str, Any], needed: list[int], labelled: bool) -> dict[int, int]:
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
    """The records that have all their labels. Others are refused, unless dataset.skip_unlabelled is set."""
    if request.objective.reads_times:
        _refuse_impossible_times(records.grid, records.labels[-1], request)
    if request.covers_folder:
        return _usable(records, request)
    grid, dataset = records.grid, request.dataset
    declared = _lower_case(request.saved.outputs if request.saved else dataset.classes)
    unlabelled = np.zeros(len(grid), bool)
    for column in records.labels:
        cells = grid.columns[column]
        missing = Values(grid, dataset).missing_labels(column, column in records.numeric_labels(request))
        absent = (missing & ~cells.among(declared))[cells.codes]
        if absent.any() and (not dataset.skip_unlabelled or (absent | unlabelled).all()):
            part = "time" if request.objective.reads_times and column == records.labels[-1] else "label"
            raise DptrainError(
                f"{grid.cell(int(absent.argmax()), column)} is a missing {part} ({absent.sum():,} in all).\n"
                "Fill it in, or train with dataset.skip_unlabelled=true to leave such rows out."
            )
        unlabelled |= absent
    if not unlabelled.any():
        return records
    grid.notes.append(f"{grid.path}: skipped {unlabelled.sum():,} row(s) without a {_label_parts(request)}")
    return replace(records, grid=grid.take(np.flatnonzero(~unlabelled)))


def _usable(records: Records, request: Request) -> Records:
    """Under privacy.scope=folder, where no cell stops a run: the records that have a label and a person."""
    grid, values = records.grid, CellwiseValues(records.grid, request.dataset)
    declared, absent = _lower_case(request.dataset.classes), np.zeros(len(grid), bool)
    for column in records.labels:
        missing = values.missing_labels(column, column in records.numeric_labels(request))
        absent |= (missing & ~grid.columns[column].among(declared))[grid.columns[column].codes]
    if records.user is not None:
        absent |= values.missing(records.user, quantity=True)[grid.columns[records.user].codes]
    parts = [_label_parts(request)] * bool(records.labels) + ["dataset.user"] * (records.user is not None)
    lacking = " or its ".join(parts)
    if absent.all():
        raise DptrainError(f"{grid.path}: every row lacks its {lacking}")
    if not absent.any():
        return records
    place = grid.where(int(absent.argmax()))
    grid.notes.append(f"{place} is left out, as it lacks its {lacking} ({absent.sum():,} such row(s) in all)")
    return replace(records, grid=grid.take(np.flatnonzero(~absent)))


def _label_parts(request: Request) -> str:
    return "label or time" if request.objective.reads_times else "label"


def _refuse_impossible_times(grid: Grid, column: int, request: Request) -> None:
    """Refuse a time that is negative or a date. Each cell is judged alone, before any budget is spent."""
    cells, present = grid.columns[column], ~Values(grid, request.dataset).missing(column, quantity=True)
    numbers = np.fmin(*read_numbers(cells, any_unit=True))
    faults = {"is a negative time.\nCorrect it, or add it to dataset.missing if it is a code.": numbers < 0}
    if (unread := np.isnan(numbers) & present).any():
        dated = "is a date.\ndataset.time needs the length of follow-up: subtract the date on which it began."
        faults[dated] = unread & ~np.isnan(np.fmin(*read_dates(cells)))
        if not request.covers_folder:  # where such a row is left out, with a note
            faults["is not a length of time.\nMake it a number, or add it to dataset.missing."] = unread
    for fault, values in faults.items():
        if (rows := (values & present)[cells.codes]).any():
            raise DptrainError(f"{grid.cell(int(rows.argmax()), column)} {fault}")


def _lower_case(classes: list[str] | None) -> set[str]:
    return {str(name).lower() for name in classes or []}
