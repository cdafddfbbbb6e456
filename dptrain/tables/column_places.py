"""Where, in a file of new rows, the run's inputs and the columns of `--keep` are."""

from collections.abc import Sequence

from dptrain.errors import DptrainError
from dptrain.formats.grid import Grid, find_name
from dptrain.tables.descriptions import Layout


def input_places(grid: Grid, layout: Layout) -> list[int]:
    """The grid's column for each of the run's inputs. The reader has accepted the grid."""
    if layout["header"]:
        return [find_name(grid.names or [], name) or 0 for name in layout["inputs"]]
    places = by_position(layout, len(grid.columns))
    return [places[column] for column in layout["inputs"]]


def by_position(layout: Layout, width: int) -> dict[int, int]:
    """Without a header: where each training column is among `width` columns; empty if that is unclear.

    They are all the columns, or all but the labels, or the inputs alone.
    """
    every = range(layout["width"])
    for present in (every, [at for at in every if at not in layout["labels"]], sorted(layout["inputs"])):
        if len(present) == width:
            return {column: place for place, column in enumerate(present)}
    return {}


def kept_places(grid: Grid, wanted: Sequence[str]) -> list[int]:
    """The columns that `wanted` names. Each entry is a name or a position, or several joined by commas."""
    places: list[int] = []
    for name in (name for entry in wanted for name in _split(entry, grid.names or [])):
        place = grid.find("--keep", name)
        if place in places:
            raise DptrainError(f"--keep names {grid.title(place)} twice")
        places.append(place)
    return places


def _split(entry: str, names: list[str]) -> list[str]:
    """The entry's parts between commas. Parts that together spell a column's name stay together."""
    known, parts, found = {name.casefold() for name in names}, entry.split(","), []
    while parts:
        joined = [" ".join(",".join(parts[:count]).split()) for count in range(1, len(parts) + 1)]
        whole = [
            at for at, name in enumerate(joined) if known & {name.casefold(), name.casefold().strip('"')}
        ]
        last = max(whole, default=0)
        if not joined[last]:
            raise DptrainError(
                f"--keep {entry!r} has an empty name; a column without one goes by its position"
            )
        found.append(joined[last])
        parts = parts[last + 1 :]
    return found
