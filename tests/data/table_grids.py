"""Shared by the tests of tables: a file's grid of cells, and the reading of later files."""

import own_data

from dptrain.config.schema import DatasetConfig
from dptrain.findings import Caveat, Fault, raise_objections
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid
from dptrain.objectives import build_objective
from dptrain.observer import no_progress
from dptrain.runs.starting_point import StartingPoint
from dptrain.training.stages.read_data import read_source


def grid_of(path, label="y", **keys):
    """The grid of a training file."""
    named = isinstance(label, str)
    expected = Expected(
        keys.get("header"), [label] if named else [], "dataset.label: ", None if named else label
    )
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
    return own_data.told(grid)


def caveats(grid):
    return [note for note in grid.findings if isinstance(note, Caveat)]


def scored(config, encoding, path, labelled=False):
    """New rows, refused as `predict` and `evaluate` refuse them."""
    new = own_data.read_new(config, encoding, path, labelled)
    raise_objections(new.findings, [Fault.LOSS])
    return new


def resumed(config, saved):
    """The Source of a run that is resumed with the encoding `saved`."""
    found = read_source(config, build_objective(config.objective), no_progress, StartingPoint(), saved)
    classes = {"classes": {"names": saved.outputs, "threshold": 1}}
    return found.under(classes | {"spellings": saved.spellings})
