"""Several sheets with the same columns as one grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import SheetsShareRows, SheetsSpellApart
from dptrain.formats.grid import Cells, Grid, find_name
from dptrain.user_text import quoted

_FEWEST_COPIES = 10
_MOSTLY_DISTINCT = 0.9  # of a sheet's rows. With fewer, different people have equal rows by chance.


@dataclass(frozen=True)
class Sheet:
    """The table in one sheet."""

    title: str
    grid: Grid
    cell_types: np.ndarray  # [rows, columns], as typed_columns.py numbers them


def joined(sheets: list[Sheet]) -> tuple[Grid, np.ndarray]:
    """The rows of the sheets in their order, with the columns matched by name; and their cells' types."""
    first = sheets[0]
    if len(sheets) == 1:
        return first.grid, first.cell_types
    findings = [finding for sheet in sheets for finding in (*sheet.grid.findings, *_respelled(first, sheet))]
    sheets = [_in_order_of(first, sheet) for sheet in sheets]
    pieces_by_column = zip(*(sheet.grid.columns for sheet in sheets), strict=True)
    columns = [_joined_cells(pieces) for pieces in pieces_by_column]
    lines = [f"{line} of sheet {sheet.title!r}" for sheet in sheets for line in sheet.grid.lines.tolist()]
    grid = replace(first.grid, columns=columns, lines=np.array(lines, object))
    findings += _shared_rows(grid, sheets)
    return replace(grid, findings=tuple(findings)), np.concatenate([sheet.cell_types for sheet in sheets])


def _respelled(first: Sheet, sheet: Sheet) -> Iterator[Finding]:
    names = sheet.grid.names or []
    for name in first.grid.names or []:
        place = find_name(names, name)
        if place is not None and names[place] != name:
            yield SheetsSpellApart(first.grid.path, name, names[place])


def _in_order_of(first: Sheet, sheet: Sheet) -> Sheet:
    """The sheet with its columns where the first one has them."""
    wanted = first.grid.names or []
    names = sheet.grid.names or []
    if wanted == names and len(first.grid.columns) == len(sheet.grid.columns):
        return sheet
    places = [find_name(names, name) for name in wanted]
    if not wanted or len(names) != len(wanted) or set(places) != set(range(len(names))):
        unshared = [name for name in wanted if find_name(names, name) is None]
        unshared += [name for name in names if find_name(wanted, name) is None]
        difference = f"only one has {quoted(unshared[0])}" if unshared else "their numbers differ"
        raise DptrainError(
            f"{first.grid.path}: the sheets {first.title!r} and {sheet.title!r} have other columns: "
            f"{difference}.\nGive them the same columns, or list in dataset.sheet only the sheets that do."
        )
    order = [place for place in places if place is not None]
    grid = replace(sheet.grid, names=wanted, columns=[sheet.grid.columns[place] for place in order])
    return Sheet(sheet.title, grid, sheet.cell_types[:, order])


def _joined_cells(pieces: tuple[Cells, ...]) -> Cells:
    return Cells.of(pa.chunked_array([cells.values.take(cells.codes) for cells in pieces], pa.large_string()))


def _shared_rows(grid: Grid, sheets: list[Sheet]) -> Iterator[Finding]:
    """Object to a sheet that is a copy or an extract of another, since its people would count twice."""
    named = [cells.codes for at, cells in enumerate(grid.columns) if grid.name(at)]
    _, contents = np.unique(np.stack(named, axis=1), axis=0, return_inverse=True)
    ends = np.cumsum([len(sheet.grid) for sheet in sheets])
    distinct_rows = {}
    for sheet, rows in zip(sheets, np.split(contents.ravel(), ends[:-1]), strict=True):
        if len(distinct := set(rows.tolist())) > _MOSTLY_DISTINCT * len(rows):
            distinct_rows[sheet.title] = distinct
    for (first, first_rows), (second, second_rows) in combinations(distinct_rows.items(), 2):
        copies = len(first_rows & second_rows)
        if copies >= _FEWEST_COPIES and 2 * copies > min(len(first_rows), len(second_rows)):
            yield SheetsShareRows(grid.path, first, second, copies)
            return
