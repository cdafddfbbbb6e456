"""Matching the names that a dataset gives its classes to a model's outputs, and what those names say."""

import re
from collections.abc import Sequence

import numpy as np

from dptrain.data.class_pairs import are_no_and_yes
from dptrain.data.labels import Labels, are_numbered
from dptrain.errors import DptrainError
from dptrain.user_text import fold, quoted

_DENIAL = re.compile(r"(?:not|no|non)[ _-]?(.{3,})")


def positive_class(names: Sequence[str]) -> int | None:
    """The position of the yes in two classes such as no and yes, or `not cured` and `cured`; else None."""
    if len(names) != 2:
        return None
    folded = _folded(names)
    for place in (1, 0):
        yes = folded[place]
        no = folded[1 - place]
        denial = _DENIAL.fullmatch(no)
        if are_no_and_yes(no, yes) or (denial and denial[1] == yes):
            return place
    return None


def refuse_other_names(labels: Labels, outputs: list[str]) -> None:
    """For labels that are used as they are: refuse a list of classes that gives them another meaning."""
    names = labels.class_names or []
    if are_numbered(outputs) or not set(_folded(names)) & set(_folded(outputs)):
        return  # the outputs name the classes by position
    for at, (name, output) in enumerate(zip(names, outputs, strict=False)):
        if fold(name) != fold(output):
            raise DptrainError(
                f"{labels.source} calls its class {at} {quoted(name)}, where the run has {quoted(output)}: "
                "list the classes in one order in the data and in dataset.classes"
            )


def in_output_order(labels: Labels, vectors: np.ndarray, outputs: list[str]) -> np.ndarray:
    """Labels [rows, one for each output], with their columns matched to the outputs by name.

    Where the names are not the same as the outputs', column k is output k.
    """
    names = labels.columns or labels.class_names or []
    if sorted(_folded(names)) != sorted(_folded(outputs)):
        # A table's reader has found its columns by name already, under more spellings than `fold` joins.
        if labels.columns is None:
            refuse_other_names(labels, outputs)
        return vectors
    if sorted(names) != sorted(outputs):
        names = _folded(names)
        outputs = _folded(outputs)
    return vectors[:, [names.index(name) for name in outputs]]


def _folded(names: Sequence[str]) -> list[str]:
    return [fold(name) for name in names]
