"""Shared by the tests that stop at a file's grid of cells."""

from dptrain.config.schema import DatasetConfig
from dptrain.data.caveats import Caveat
from dptrain.data.tabular.files import read_grid
from dptrain.data.tabular.header import Expected


def grid_of(path, label="y", **keys):
    """The grid of a training file."""
    named = isinstance(label, str)
    expected = Expected(keys.get("header"), [label] * named, "dataset.label: ", None if named else label)
    return read_grid(path, DatasetConfig(**keys), expected)


def new_grid(path, *names):
    """The grid of a file to predict from."""
    return read_grid(path, DatasetConfig(), Expected(True, list(names), alone=len(names) == 1), True)


def texts(grid):
    return {
        grid.name(at): [cells.text(row) for row in range(len(grid))] for at, cells in enumerate(grid.columns)
    }


def declared(grid):
    return {grid.name(at): cells.declared for at, cells in enumerate(grid.columns)}


def noted(grid):
    return "\n".join(grid.notes)


def caveats(grid):
    return [note for note in grid.notes if isinstance(note, Caveat)]
