"""One reader for each kind of dataset: `dataset=NAME` is read by the module NAME.py here.

A new kind of *file* that holds a table or texts needs no reader: see formats/. For a new kind of dataset, add
conf/dataset/NAME.yaml, which sets `kind: NAME`, and a module with these two functions:

    read(request: Request) -> Unsurveyed
        Opens the data that `request.dataset` names, checks it, and splits it into training and test rows.

    read_new(request: Request, encoding: Encoding, path: Path, labelled: bool) -> NewRows
        Reads the rows that `evaluate` (with `labelled`) or `predict` is given, as the run's `encoding` says.

source.py and survey.py have those types. `read` can leave most of its work to these, as in image_folder.py:

    1. people.person_ids brings each row's id to one form, if there is a dataset.user.
    2. split.split_rows holds out test rows. For a separate test set, call people.refuse_shared_people and
       overlap.shared_rows instead.
    3. labelled.labelled_source takes the labels of the two sides, asks the survey for the classes, and has
       the objective make the targets. It then calls a function of yours, which returns an EncodedSource.

A public benchmark has nothing to ask, and returns `Unsurveyed.without_questions`; see omniglot.py. A reader
that estimates scales implements Source itself; see table.py.

The guarantee rests on three rules, which tests/folder/ checks on neighbouring datasets:

    - A row's side and its tensors depend on that row and the Encoding, and on no other row or its position.
    - The Encoding is saved. It learns from the rows only through a Question of the survey or the Statistics
      that `fit` gets, by code in estimates/. Anything else that it takes from them is named in its `public`.
    - Exact facts about the rows go into findings and errors alone. A reader prints nothing: it raises
      DptrainError for what it cannot read, and returns the rest as findings (see dptrain/findings/).

Three more names are optional:

    needs_statistics(request) -> bool | None
        Whether `fit` will spend budget, from the settings alone; None if it takes the data to tell.
    TAKES_GIVEN_ROWS = True
        Says that `read_new` also takes GivenRows, a Python caller's own object, in place of a path.
    from_datasets(request, data) -> Unsurveyed
        Takes the place of `read` where a Python caller gives the training data.
"""

import importlib
from types import ModuleType

# The kinds of dataset whose module has a different name. Every other kind has a module of its own name.
_MODULES = {"mnist": "idx", "fashion_mnist": "idx", "cifar10": "cifar", "cifar100": "cifar"}


def reader(kind: str) -> ModuleType:
    """The reader of `dataset=kind`. It is imported on demand, since some bring large libraries."""
    return importlib.import_module(f"dptrain.data.readers.{_MODULES.get(kind, kind)}")
