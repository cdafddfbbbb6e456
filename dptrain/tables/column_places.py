"""Where, in a file of new rows, the run's inputs and the columns of `--keep` are."""

from collections.abc import Sequence

from dptrain.errors import DptrainError
from dptrain.formats.grid import Grid, find_name
from dptrain.tables.descriptions import Layout


def input_places(grid: Grid, layout: Layout) -> list[int]:
    """The grid's column for each of the run's inputs. The reader has already checked that it has them."""
    if layout["header"]:
        return [find_name(grid.names or [], name) or 0 for name in layout["inputs"]]
    places = by_position(layout, len(grid.columns))
    return [places[column] for column in layout["inputs"]]


def by_position(layout: Layout, width: int) -> dict[int, int]:
    """Without a header: where each training column is among `width` columns; empty if that is unclear.

    The new file may have all the columns, or all but the labels, or the inputs alone.
    """
    all_columns = range(layout["width"])
    without_labels = [column for column in all_columns if column not in layout["labels"]]
    for present in (all_columns, without_labels, sorted(layout["inputs"])):
        if len(present) == width:
            return {column: place for place, column in enumerate(present)}
    return {}


def kept_places(grid: Grid, wanted: Sequence[str]) -> list[int]:
    """The columns that `wanted` names. Each entry is a name or a position, or several joined by commas."""
    places: list[int] = []
    for entry in wanted:
        for name in _split(entry, grid.names or []):
            place = grid.find("--keep", name)
            if place in places:
                raise DptrainError(f"--keep names {grid.title(place)} twice")
            places.append(place)
    return places


def _split(entry: str, column_names: list[str]) -> list[str]:
    """The entry's parts between commas. Parts that together spell a column's name stay together."""
    known = {name.casefold() for name in column_names}
    parts = entry.split(",")
    names = []
    while parts:
        count = _parts_in_first_name(parts, known)
        name = _rejoined(parts[:count])
        if not name:
            raise DptrainError(
                f"--keep {entry!r} has an empty name; a column without one goes by its position"
            )
        names.append(name)
        parts = parts[count:]
    return names


def _parts_in_first_name(parts: list[str], known: set[str]) -> int:
    """The most parts at the start that together are a `known` name, in quotes or not; otherwise 1."""
    for count in range(len(parts), 1, -1):
        name = _rejoined(parts[:count]).casefold()
        if name in known or name.strip('"') in known:
            return count
    return 1


def _rejoined(parts: list[str]) -> str:
    return " ".join(",".join(parts).split())


def setting_name(grid: Grid, column: int) -> str:
    """How a setting names the column: by its name, or by its position if the file has no header."""
    return grid.names[column] if grid.names else str(column)
