"""Checks of the settings that name columns, which the schema leaves untyped."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import CategoriesDeclaredTwice
from dptrain.formats.grid import Grid, find_name, name_key
from dptrain.user_text import fold


def as_list(setting: Any) -> list[Any]:
    """A setting that may be None, one value or a sequence, as a list."""
    if setting is None:
        return []
    if isinstance(setting, Sequence) and not isinstance(setting, str):
        return list(setting)
    return [setting]


def find_all(grid: Grid, key: str, setting: Any) -> list[int]:
    """The positions of the columns that the setting `key` names, in its order and without repeats."""
    return list(dict.fromkeys(grid.find(key, wanted) for wanted in rejoined(grid.names or [], setting)))


def rejoined(names: list[str], setting: Any) -> list[Any]:
    """The setting's items. Neighbours are joined again if the list was cut at a comma in a column's name."""
    with_commas = {name_key(name): name for name in names if "," in name}
    most_pieces = 1 + max((name.count(",") for name in names), default=0)
    remaining = as_list(setting)
    joined = []
    while remaining:
        for count in range(min(len(remaining), most_pieces), 1, -1):
            pieces = [str(item) for item in remaining[:count]]
            name = with_commas.get(name_key(",".join(pieces)))
            # Items that are each a column stay apart.
            if name and any(find_name(names, piece) is None for piece in pieces):
                joined.append(name)
                del remaining[:count]
                break
        else:
            joined.append(remaining.pop(0))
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
    for wanted, listed in _listed_categories(setting):
        if not listed:
            raise DptrainError(f"dataset.categories: {wanted} needs a list of values")
        categories[grid.find("dataset.categories", wanted)] = list(dict.fromkeys(map(fold, listed)))
    return categories


def categories_declared_twice(setting: Any) -> Iterator[Finding]:
    """A remark for each column for which dataset.categories lists two spellings of one value."""
    for wanted, listed in _listed_categories(setting):
        if len(set(map(fold, listed))) < len(set(listed)):
            yield CategoriesDeclaredTwice(str(wanted))


def _listed_categories(setting: Any) -> Iterator[tuple[Any, list[str]]]:
    for wanted, listed in _items("dataset.categories", setting, "{sex: [f, m]}"):
        yield wanted, [str(name) for name in as_list(listed)]


def _items(key: str, setting: Any, example: str) -> list[tuple[Any, Any]]:
    if setting is None:
        return []
    if not isinstance(setting, Mapping):
        raise DptrainError(f"{key} must give a list for each column, as in '{key}={example}'")
    return list(setting.items())
