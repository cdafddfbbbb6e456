"""Which sheets of a workbook are read, and what is said of the others."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import FirstSheetRead, SheetsLeftOut, SheetsUnread
from dptrain.formats.column_settings import as_list, rejoined
from dptrain.formats.grid import Grid, find_name, name_key
from dptrain.formats.header import Expected

ALL = "all"
# Gives the first filled rows of the sheet with a title.
TopRows = Callable[[str], list[list[str]]]


def chosen_titles(path: Path, titles: list[str], setting: Any, top: TopRows, expected: Expected) -> list[str]:
    """The sheets that dataset.sheet names; the first if it names none. A sheet's own name overrules `all`."""
    if not as_list(setting):
        return titles[:1]
    # The setting may be that of the training file, whose sheets a later file need not have.
    if len(titles) == 1 and not expected.is_training_file:
        return titles
    if isinstance(setting, str) and setting.lower() == ALL and find_name(titles, ALL) is None:
        return [title for title in titles if top(title)] or titles[:1]
    chosen = []
    for wanted in rejoined(titles, setting):
        position = find_name(titles, str(wanted))
        if position is None:
            raise DptrainError(f"dataset.sheet={wanted}: the sheets of {path} are {', '.join(titles)}")
        chosen.append(titles[position])
    return list(dict.fromkeys(chosen))


def about_other_sheets(
    grid: Grid, titles: list[str], chosen: list[str], setting: Any, top: TopRows, expected: Expected
) -> list[Finding]:
    """An objection if sheets with the columns of `grid` are left out and nobody chose that, else a remark."""
    others = [title for title in titles if title not in chosen]
    alike = [title for title in others if _has_the_columns(top(title), grid)]
    if as_list(setting):
        return [SheetsUnread(grid.path, tuple(chosen), tuple(alike))] if alike else []
    if alike and not expected.first_reading:
        is_every_sheet = all(title in alike or not top(title) for title in others)
        says_all = is_every_sheet and find_name(titles, ALL) is None
        return [SheetsLeftOut(grid.path, chosen[0], tuple(alike), says_all)]
    return [FirstSheetRead(grid.path, chosen[0], len(titles))] if others else []


def _has_the_columns(rows: list[list[str]], grid: Grid) -> bool:
    """Whether a row above others has most of the grid's names. Without names, whether one is as wide."""
    if grid.names is None:
        return any(len(cells) == len(grid.columns) for cells in rows)
    keys = {name_key(name) for name in grid.names if name}
    return any(2 * len(keys.intersection(map(name_key, cells))) > len(keys) for cells in rows[:-1])
