"""Which classes there are, by a private selection, and which of them each row has.

Privacy: `select_classes` and `select_numbered_classes` learn about the rows only through a Tally, which
bounds each unit's effect on a release and adds the noise. All that they must ensure is that what they hand
over for a row depends on that row and on earlier releases alone. What follows a release is post-processing.

`refuse_unless_classes` reads exact values. It is part of the owner's check, and can only stop a run. The
other functions match each row's own label to outputs that are already settled.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dptrain.data import class_pairs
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
from dptrain.findings import Objected
from dptrain.findings.about_check import LabelsAreQuantities
from dptrain.formats.distinct import distinct_numbers
from dptrain.privacy.tally import Tally, beyond_noise
from dptrain.user_text import fold, quoted

SIGNS = ["-1", "1"]  # the classes of labels that are all -1 or +1
# The most classes that one unit votes for: a person with many rows, or a unit whose labels are tensors.
_MOST_CLASSES_A_PERSON = 1000
_MOST_CLASSES_A_TENSOR = 256
# The three releases of `select_classes` get these shares of its budget, which add up to 1.
_NAMES_SHARE = 0.82
_LEFT_OUT_SHARE = 0.1
_SPELLINGS_SHARE = 0.08
_MOST_LEFT_OUT = 0.2  # the units that no selected class covers, as a share of those that one does
_WHOLE = re.compile(r"0|[1-9]\d{0,5}", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_LEVELS = 20  # more whole numbers in a row than this may be a quantity
_NAME_OF_A_QUANTITY = re.compile(r"\b(age|alter|years|months|weeks|days|hours|los|count|score|price|cost)\b")

_NOT_A_CLASS = (
    "is not a class, which is a name or a whole number; other labels need objective=regression or "
    "objective=multilabel"
)


def refuse_unless_classes(labels: Labels) -> None:
    """Refuse labels that are ids or quantities, or that have one class only. This is the owner's check."""
    names, codes = labels.as_classes()
    unit_codes = codes
    if labels.users is not None:  # only one row of each person counts, so that nobody stops the run alone
        first_rows, _ = distinct_numbers(labels.users.astype(np.int64, copy=False))
        unit_codes = codes[first_rows]
    units = len(unit_codes)
    if 2 * np.count_nonzero(unit_codes < 0) > units:
        row = int((codes < 0).argmax())
        raise DptrainError(f"{labels.where(row)}: {shown_label(labels, row)} {_NOT_A_CLASS}")
    distinct = _distinct_names(names, unit_codes)
    hint = ""
    if all(map(_NUMBER.fullmatch, distinct)):
        hint = " To predict a quantity, set objective=regression."
    if len(distinct) > labels.most_classes:
        raise DptrainError(
            f"{labels.source} has more than {labels.most_classes:,} classes, which is the limit.{hint}"
        )
    if len(distinct) > max(20, units // 2):
        raise DptrainError(
            f"{labels.source} has {len(distinct):,} values in {units:,} training units: ids, not "
            f"classes.{hint}"
        )
    if labels.columns is not None:
        _refuse_quantities(labels, distinct)
    present = class_pairs.merged(sorted(_distinct_names(names, codes)))
    if len(present) == 1:
        raise DptrainError(f"{labels.source} has one class only, {quoted(present.pop())}; training needs two")


def _refuse_quantities(labels: Labels, distinct: set[str]) -> None:
    """A table's numbered classes begin at 0 or 1, and codes have gaps. Ages and the like do neither."""
    numbers = sorted(int(name) for name in distinct if _WHOLE.fullmatch(name))
    if len(numbers) <= _MOST_LEVELS or len(numbers) < 0.9 * len(distinct):
        return
    lowest = numbers[0]
    highest = numbers[-1]
    has_few_gaps = np.median(np.diff(numbers)) == 1
    is_named_as_one = _NAME_OF_A_QUANTITY.search(fold(" ".join(labels.columns or [])).replace("_", " "))
    if has_few_gaps and (lowest > 1 or is_named_as_one):
        raise Objected(LabelsAreQuantities(labels.source, len(numbers), lowest, highest))


def _distinct_names(names: Sequence[str], codes: np.ndarray) -> set[str]:
    return {fold(names[code]) for code in np.flatnonzero(np.bincount(codes[codes >= 0])).tolist()}


def class_rule(outputs: list[str]) -> str:
    """What is wrong with a label that is not one of `outputs`."""
    listed = ", ".join(outputs[:10])
    if len(outputs) > 10:
        listed += ", ..."
    return (
        f"is not one of the classes ({listed}). A new run takes those in dataset.classes, and a saved run "
        "keeps its own"
    )


def select_classes(labels: Labels, tally: Tally) -> dict[str, Any]:
    """The survey's answer for labels that are one class a row. It spends all of the tally's budget.

    The answer has the classes as `names`, and about how many units a class needs as `threshold`. There are no
    names if just one passes, or if those that pass would leave out a large part of the data. If none passes,
    they are a way to say no and yes, since no other labels could do without a selection.

    It makes three releases. Seeded runs depend on their order.
    """
    written, codes = labels.as_classes()
    names = [fold(text) for text in written]
    most_votes = 1 if labels.users is None else _MOST_CLASSES_A_PERSON

    # 1. Each row votes for its own label. The threshold keeps out a name that only one unit has.
    voting = tally.part(_NAMES_SHARE)
    counts = voting.select_one_each(names, codes, most_votes)
    if not counts:
        pair = _likeliest_pair(names, codes, tally.part(_LEFT_OUT_SHARE + _SPELLINGS_SHARE))
        return {"names": pair, "threshold": math.ceil(voting.threshold(most_votes))}
    commonest_first = sorted(without_dashes(list(counts)), key=lambda name: -counts[name])
    classes = _in_order(class_pairs.with_partner(class_pairs.merged(commonest_first)), labels)

    # 2. A row is either counted as left out by those classes, or votes for the styles of its own spelling.
    # Its vector may hold several ones, and the tally scales it down to a norm of 1.
    left_out = _places(names, codes, classes) < 0
    style_votes = class_spellings.row_styles(written, codes) & ~left_out[:, None]
    sums, deviation = tally.part(_LEFT_OUT_SHARE).sums(np.column_stack([left_out, style_votes]))
    too_many_left_out = sums[0] > max(4 * deviation, _MOST_LEFT_OUT * sum(counts.values()))
    style = class_spellings.usual_style(sums[1:], deviation)

    # 3. Each row votes for its own spelling, in a selection like the first.
    spelling_tally = tally.part(_SPELLINGS_SHARE)
    classes = class_spellings.spelled(classes, written, codes, style, spelling_tally, most_votes)
    if len(classes) < 2 or too_many_left_out:
        classes = []
    return {"names": classes, "threshold": math.ceil(voting.threshold(most_votes))}


def _likeliest_pair(names: list[str], codes: np.ndarray, tally: Tally) -> list[str]:
    """The way to say no and yes that most rows have, from one release. Any would match all such rows."""
    in_pair = [[name in pair for pair in class_pairs.NO_AND_YES] for name in [*names, None]]
    votes, deviation = tally.sums(np.array(in_pair)[codes])
    votes[0] = max(votes[0], beyond_noise(deviation, len(votes)))  # 0 and 1 win unless another pair is clear
    return list(class_pairs.NO_AND_YES[votes.argmax()])


def select_numbered_classes(labels: Labels, tally: Tally) -> dict[str, Any]:
    """The survey's answer for labels that are tensors of class numbers, from one release.

    Each row votes for the distinct numbers in its own label. The `names` are the classes from 0 up to the
    highest that is selected, and `found` says how many of them were selected themselves.
    """
    votes = []
    for label in _tensors(labels):
        numbers = np.unique(label).astype(np.int64)
        votes.append(numbers[(numbers >= 0) & (numbers < MOST_CLASSES)])
    voting_rows = np.repeat(np.arange(len(votes)), list(map(len, votes)))
    candidates, codes = np.unique(np.concatenate(votes), return_inverse=True)
    selected = tally.select(list(map(str, candidates)), voting_rows, codes, _MOST_CLASSES_A_TENSOR)
    count = max(map(int, selected), default=-1) + 1
    class_names = labels.class_names or []
    if labels.class_order_is_public and len(class_names) >= count:
        names = class_names[:count]
    else:
        names = list(map(str, range(count)))
    return {
        "names": names,
        "threshold": math.ceil(tally.threshold(_MOST_CLASSES_A_TENSOR)),
        "found": len(selected),
    }


def class_targets(labels: Labels, outputs: list[str]) -> np.ndarray:
    """int64 [rows]: the position of each row's label in `outputs`, or -1 if it is not among them."""
    written, codes = labels.as_classes()
    # Two outputs may differ only in their quotes or dashes, so a match that keeps those comes first.
    with_typography = {fold(name, typography=False): name for name in outputs}
    names = [with_typography.get(fold(text, typography=False), fold(text)) for text in written]
    by_name = _places(names, codes, outputs)
    if not labels.numbers_are_positions or labels.texts is not None or _match_by_name(labels, outputs):
        return by_name
    numbers = labels.vectors()[:, 0]
    if [name.removeprefix("+") for name in outputs] == SIGNS:
        numbers = np.where(numbers == -1, 0, numbers)
    by_position = np.where(np.isin(numbers, np.arange(len(outputs))), numbers, -1).astype(np.int64)
    if not labels.words:
        return by_position
    is_number = [word is None for word in labels.words]
    return np.where(is_number, by_position, by_name)


def _match_by_name(labels: Labels, outputs: list[str]) -> bool:
    """Whether a Dataset's class numbers are matched to the outputs by name, and not taken as positions."""
    if labels.selected:
        return True
    dataset_names = set(map(fold, labels.class_names or []))
    if not dataset_names or are_numbered(outputs):
        return False
    # As many outputs as the Dataset has classes, and none in common, are new names for the same positions.
    renamed = len(dataset_names) == len(outputs) and dataset_names.isdisjoint(map(fold, outputs))
    return not renamed


def within_classes(labels: Labels, classes: int, ignored: int) -> np.ndarray:
    """bool [rows]: whether every number in a row's label is a class, or is `ignored`."""
    fits = []
    for label in _tensors(labels):
        numbers = np.asarray(label, np.int64)
        is_class = (numbers >= 0) & (numbers < classes)
        fits.append((is_class | (numbers == ignored)).all())
    return np.array(fits, bool)


def below(labels: Labels, classes: int) -> np.ndarray:
    """bool [rows]: whether every number in a row's label is below `classes`."""
    return np.array([np.max(label) < classes for label in _tensors(labels)], bool)


def _tensors(labels: Labels) -> Any:
    assert labels.numbers is not None
    return labels.numbers


def _places(names: list[str], codes: np.ndarray, classes: list[str]) -> np.ndarray:
    """int64 [rows]: the position of names[codes[row]] in `classes`; -1 if it is absent, or the code is -1."""
    positions = {fold(name): position for position, name in enumerate(classes)}
    positions |= {name: position for position, name in enumerate(classes)}
    same = class_pairs.same_classes([fold(name) for name in classes])
    positions = {name: positions[known] for name, known in same.items()} | positions
    by_code = [positions.get(name, -1) for name in names]
    return np.array([*by_code, -1], np.int64)[codes]


def _in_order(selected: list[str], labels: Labels) -> list[str]:
    """The outputs for the selected names. Where the labels are class numbers, label k is output k."""
    if labels.own_classes:
        in_order = sorted_classes(selected)
        if not labels.class_order_is_public:  # the Dataset's own order may be that of its rows
            return in_order
        positions = {fold(name): position for position, name in enumerate(labels.own_classes)}
        return sorted(in_order, key=lambda name: positions.get(name, len(positions)))
    if selected and labels.numbers is not None and all(map(_WHOLE.fullmatch, selected)):
        count = max(map(int, selected)) + 1
        few_gaps = count <= 2 * len(selected) + 8
        if labels.numbers_are_positions:
            fill_gaps = few_gaps or count <= 1000 or not labels.sizes_model
        else:
            fill_gaps = few_gaps and "0" in selected
        if fill_gaps:
            return list(map(str, range(count)))
    return sorted_classes(selected)
