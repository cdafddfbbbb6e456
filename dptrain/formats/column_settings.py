"""Checks of the settings that name columns, which the schema leaves untyped."""

from collections.abc import Mapping, Sequence
from typing import Any

from dptrain.errors import DptrainError
from dptrain.formats.grid import Grid, find_name, name_key
from dptrain.user_text import fold


def as_list(setting: Any) -> list[Any]:
    """A setting that may be None, one value or a sequence, as a list."""
    if setting is None:
        return []
    return list(setting) if isinstance(setting, Sequence) and not isinstance(setting, str) else [setting]


def find_all(grid: Grid, key: str, setting: Any) -> list[int]:
    """The positions of the columns that the setting `key` names, in its order and without repeats."""
    return list(dict.fromkeys(grid.find(key, wanted) for wanted in rejoined(grid.names or [], setting)))


def rejoined(names: list[str], setting: Any) -> list[Any]:
    """The setting's items. Neighbours are joined again if the list was cut at a comma in a column's name."""
    items, joined = as_list(setting), []
    with_commas = {name_key(name): name for name in names if "," in name}
    while items:
        counts = range(min(len(items), 1 + max((name.count(",") for name in names), default=0)), 1, -1)
        name_of = {n: with_commas.get(name_key(",".join(map(str, items[:n])))) for n in counts}
        # Items that are each a column stay apart.
        apart = {n for n in counts if all(find_name(names, str(item)) is not None for item in items[:n])}
        count = next((n for n in counts if name_of[n] and n not in apart), 1)
        joined.append(name_of.get(count, items[0]))
        items = items[count:]
    return joined


def declared_bounds(grid: Grid, setting: Any) -> dict[int, tuple[Any, Any]]:
    """The low and high bound in dataset.bounds for each column position, not yet parsed."""
    bounds = {}
    for wanted, pair in _items("dataset.bounds", setting, "{age: [0, 100]}"):
        if len(as_list(pair)) != 2:
            raise DptrainError(f"dataset.bounds: {wanted} needs [lowest, highest], not {pair}")
        bounds[grid.find("dataset.bounds", wanted)] = (pair[0], pair[1])
    return bounds


def declared_categories(grid: Grid, setting: Any) -> dict[int, list[str]]:
    """The values in dataset.categories for each column position, folded and without repeats."""
    categories = {}
    for wanted, listed in _items("dataset.categories", setting, "{sex: [f, m]}"):
        if not as_list(listed):
            raise DptrainError(f"dataset.categories: {wanted} needs a list of values")
        names = list(dict.fromkeys(fold(str(name)) for name in as_list(listed)))
        if len(names) < len(set(map(str, as_list(listed)))):
            grid.findings.append(
                f"dataset.categories: values of {wanted} that differ only in case count as one"
            )
        categories[grid.find("dataset.categories", wanted)] = names
    return categories


def _items(key: str, setting: Any, example: str) -> list[tuple[Any, Any]]:
    if setting is not None and not isinstance(setting, Mapping):
        raise DptrainError(f"{key} must give a list for each column, as in '{key}={example}'")
    return list((setting or {}).items())
