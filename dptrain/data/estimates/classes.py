"""Classes: selected by the survey, and matched to each row's label alone."""

import math
import re
from typing import Any

import numpy as np

from dptrain.data.estimates import class_spellings
from dptrain.data.labels import (
    MOST_CLASSES,
    Labels,
    are_numbered,
    shown_label,
    sorted_classes,
    without_dashes,
)
from dptrain.errors import DptrainError
from dptrain.privacy.tally import Tally
from dptrain.user_text import fold, quoted

SIGNS = ["-1", "1"]  # the classes of labels that are all -1 or +1
_MOST_CLASSES_A_PERSON, _MOST_CLASSES_A_TENSOR = 1000, 256  # that a unit votes for
# Of the question's budget: for the names, for the units that those miss, and for the names' spellings.
_NAMES_SHARE, _LEFT_OUT_SHARE, _SPELLINGS_SHARE = 0.82, 0.1, 0.08
_MOST_LEFT_OUT = 0.2  # as a share of the units that the selected classes cover
_WHOLE = re.compile(r"0|[1-9]\d{0,5}", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# That the one goes with the other is public knowledge, so selecting one brings the other.
_PAIRS = [("0", "1"), ("no", "yes"), ("false", "true"), ("n", "y"), ("negative", "positive"), ("neg", "pos")]
_NOT_A_CLASS = (
    "is not a class, which is a name or a whole number; other labels need objective=regression or "
    "objective=multilabel"
)


def refuse_unless_classes(labels: Labels) -> None:
    """The owner's check of labels that are to be selected as classes: ids and quantities are none."""
    names, codes = labels.as_classes()
    one_each = codes
    if labels.users is not None:  # one row of each person, so that nobody stops the run alone
        one_each = codes[np.unique(labels.users, return_index=True)[1]]
    found = {fold(names[code]) for code in np.unique(one_each[one_each >= 0])}
    if 2 * np.count_nonzero(one_each < 0) > len(one_each):
        row = int((codes < 0).argmax())
        raise DptrainError(f"{labels.where(row)}: {shown_label(labels, row)} {_NOT_A_CLASS}")
    hint = " To predict a quantity, set objective=regression." if all(map(_NUMBER.fullmatch, found)) else ""
    if len(found) > labels.most_classes:
        raise DptrainError(
            f"{labels.source} has more than {labels.most_classes:,} classes, which is the limit.{hint}"
        )
    if len(found) > max(20, len(one_each) // 2):
        raise DptrainError(
            f"{labels.source} has {len(found):,} values in {len(one_each):,} training units: ids, not "
            f"classes.{hint}"
        )
    present = {fold(names[code]) for code in np.unique(codes[codes >= 0])}
    if len(present) == 1:
        raise DptrainError(f"{labels.source} has one class only, {quoted(present.pop())}; training needs two")


def class_rule(labels: Labels, outputs: list[str]) -> str:
    """What is wrong with a label that is not one of `outputs`."""
    listed = ", ".join(outputs[:10]) + (", ..." if len(outputs) > 10 else "")
    return (
        f"is not one of the classes ({listed}). A new run takes those in dataset.classes, and a saved run "
        "keeps its own"
    )


def select_classes(labels: Labels, tally: Tally) -> dict[str, Any]:
    """The classes of rows that have one each, as `names`, and about how many units one needs, as `threshold`.

    There are no names if those that pass would leave out a large part of the data.
    """
    written, codes = labels.as_classes()
    names = [fold(text) for text in written]
    most = 1 if labels.users is None else _MOST_CLASSES_A_PERSON
    voting = tally.part(_NAMES_SHARE)
    counts = voting.select_one_each(names, codes, most)
    classes = _in_order(_completed(without_dashes(list(counts))), labels)

    # A row either counts as left out or votes for its style, so one release serves both.
    left_out = _places(names, codes, classes) < 0
    styles = np.vstack([class_spellings.styles_of(written), np.zeros(len(class_spellings.STYLES), bool)])[
        codes
    ]
    sums, deviation = tally.part(_LEFT_OUT_SHARE).sums(np.c_[left_out, styles & ~left_out[:, None]])
    too_many_left_out = sums[0] > max(4 * deviation, _MOST_LEFT_OUT * sum(counts.values()))
    style = int(sums[1:].argmax()) if sums[1:].max() > sums[1] + 2 * deviation else 0
    classes = class_spellings.spelled(classes, written, codes, style, tally.part(_SPELLINGS_SHARE), most)
    if len(classes) < 2 or too_many_left_out:
        classes = []
    return {"names": classes, "threshold": math.ceil(voting.threshold(most))}


def select_numbered_classes(labels: Labels, tally: Tally) -> dict[str, Any]:
    """For labels that are tensors of class numbers: the classes from 0 up to the highest that is selected.

    `found` says how many were selected themselves.
    """
    distinct = [np.unique(label).astype(np.int64) for label in _tensors(labels)]
    distinct = [values[(values >= 0) & (values < MOST_CLASSES)] for values in distinct]
    rows = np.repeat(np.arange(len(distinct)), list(map(len, distinct)))
    values, codes = np.unique(np.concatenate(distinct), return_inverse=True)
    found = tally.select(list(map(str, values)), rows, codes, _MOST_CLASSES_A_TENSOR)
    count = max(map(int, found), default=-1) + 1
    names = list(map(str, range(count)))
    if labels.class_order_is_public and len(labels.class_names or []) >= count:
        names = (labels.class_names or [])[:count]
    return {
        "names": names,
        "threshold": math.ceil(tally.threshold(_MOST_CLASSES_A_TENSOR)),
        "found": len(found),
    }


def class_targets(labels: Labels, outputs: list[str]) -> np.ndarray:
    """int64 [rows]: the position of each row's label in `outputs`, or -1 if it is not among them."""
    written, codes = labels.as_classes()
    # Two outputs may differ only in their quotes or dashes.
    exact = {fold(name, typography=False): name for name in outputs}
    places = _places(
        [exact.get(fold(text, typography=False), fold(text)) for text in written], codes, outputs
    )
    if labels.numbers_are_positions and labels.texts is None and not _match_by_name(labels, outputs):
        numbers = labels.vectors()[:, 0]
        signed = [name.removeprefix("+") for name in outputs] == SIGNS
        numbered = np.where(numbers == -1, 0, numbers) if signed else numbers
        by_position = np.where(np.isin(numbered, np.arange(len(outputs))), numbered, -1).astype(np.int64)
        places = np.where([word is None for word in labels.words or [None]], by_position, places)
    return places


def _match_by_name(labels: Labels, outputs: list[str]) -> bool:
    """Whether a Dataset's class numbers are matched to the outputs by name, and not taken as positions."""
    own = set(map(fold, labels.class_names or []))
    if not own:
        return labels.selected
    renamed = not labels.selected and len(own) == len(outputs) and not own & set(map(fold, outputs))
    return (labels.selected or not are_numbered(outputs)) and not renamed


def within_classes(labels: Labels, classes: int, ignored: int) -> np.ndarray:
    """bool [rows]: whether every number in a row's label is a class, or is `ignored`."""
    values = (np.asarray(label, np.int64) for label in _tensors(labels))
    return np.array([(((each >= 0) & (each < classes)) | (each == ignored)).all() for each in values], bool)


def below(labels: Labels, classes: int) -> np.ndarray:
    """bool [rows]: whether every number in a row's label is below `classes`."""
    return np.array([np.max(label) < classes for label in _tensors(labels)], bool)


def _tensors(labels: Labels) -> Any:
    assert labels.numbers is not None
    return labels.numbers


def _completed(selected: list[str]) -> list[str]:
    """The selected names with the other half of a well-known pair."""
    for pair in _PAIRS:
        if len(selected) == 1 and selected[0] in pair:
            return list(pair)
    return selected


def _places(names: list[str], codes: np.ndarray, classes: list[str]) -> np.ndarray:
    known = {fold(name): at for at, name in enumerate(classes)} | {
        name: at for at, name in enumerate(classes)
    }
    return np.array([*(known.get(name, -1) for name in names), -1], np.int64)[codes]


def _in_order(selected: list[str], labels: Labels) -> list[str]:
    """The outputs for the selected names. Where the labels are class numbers, label k is output k."""
    if own := {name: at for at, name in enumerate(map(fold, labels.own_classes))}:
        in_order = sorted_classes(selected)  # the list's own order may be that of the rows
        return (
            sorted(in_order, key=lambda name: own.get(name, len(own)))
            if labels.class_order_is_public
            else in_order
        )
    if selected and labels.numbers is not None and all(map(_WHOLE.fullmatch, selected)):
        count = max(map(int, selected)) + 1
        few_gaps = count <= 2 * len(selected) + 8
        if labels.numbers_are_positions:
            numbered = few_gaps or count <= 1000 or not labels.sizes_model
        else:
            numbered = few_gaps and "0" in selected
        if numbered:
            return list(map(str, range(count)))
    return sorted_classes(selected)
