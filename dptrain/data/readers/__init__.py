"""One reader for each data format.

A reader is a module with two functions:

    read(request) -> Unsurveyed
    read_new(request, encoding, path, labelled) -> NewRows

`read` opens and splits the data, and takes nothing else from the rows: see data/survey.py.

A reader whose preprocessing can spend budget also has `needs_statistics(request)`, which answers from the
settings alone, or gives None if it takes the data to tell. A reader whose `read_new` also takes GivenRows
in place of a path says so with TAKES_GIVEN_ROWS = True.
"""

import importlib
from types import ModuleType

# The kinds of dataset whose module has a different name. Every other kind has a module of its own name.
_MODULES = {"mnist": "idx", "fashion_mnist": "idx", "cifar10": "cifar", "cifar100": "cifar"}


def reader(kind: str) -> ModuleType:
    """The reader of `dataset=kind`. It is imported on demand, since some bring large libraries."""
    return importlib.import_module(f"dptrain.data.readers.{_MODULES.get(kind, kind)}")
