"""Labels as a reader finds them, what an objective must do with them, and the list of classes."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Where
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError
from dptrain.privacy.tally import Tally

MOST_CLASSES = 1_000_000
_WHOLE = re.compile(r"(-?\d+)[.,](?!000$)0+")  # 1,000 may be a thousand
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u201e\u2010\u2013\u2014\u2212", "'''" + '"""----')
_NUMBER = re.compile(r"-?\d+(\.\d+)?")

# A column of text: its distinct spellings, and for each row the position of its own among them.
Texts = tuple[Sequence[str], np.ndarray]


@dataclass(frozen=True)
class Labels:
    """The labels of some rows, before an objective has given them a meaning.

    A reader fills in `texts`, `numbers` or both, whichever the labels can be read as.
    """

    source: str  # for messages: the file, column or Dataset
    where: Where
    texts: list[Texts] | None = None  # one for each label column
    numbers: np.ndarray | Sequence[np.ndarray] | None = None  # each row's; NaN for one that is no number
    columns: list[str] | None = None  # the names of a table's label columns
    class_names: list[str] | None = None  # what the data itself calls the classes 0, 1, ...
    declared: Sequence[str] | None = None  # dataset.classes
    users: np.ndarray | None = None  # whose each row is
    most_classes: int = MOST_CLASSES
    # The label's tensor, where the objective keeps labels. `numbers` may then hold only each row's
    # distinct values, and is None if they are floats.
    kept: Spec | None = None
    sizes_model: bool = True  # false where the model exists already, and is not built to fit the labels
    numbers_are_positions: bool = False  # as in a Dataset, where label k is class k whatever that is called
    words: Sequence[str | None] | None = None  # beside `numbers`, the labels of a Dataset that are text
    class_order_is_public: bool = False  # as where `class_names` are a schema's, and not found from the rows
    selected: bool = False  # whether the outputs are classes that a survey selected
    timed: bool = False  # whether `texts` are events, and `numbers` the times of dataset.time

    def take(self, rows: np.ndarray, users: np.ndarray | None) -> "Labels":
        """The labels of these rows, which belong to `users`."""
        numbers = self.numbers
        if numbers is not None:
            numbers = numbers[rows] if isinstance(numbers, np.ndarray) else [numbers[row] for row in rows]
        return replace(
            self,
            where=lambda row: self.where(int(rows[row])),
            texts=self.texts and [(texts, codes[rows]) for texts, codes in self.texts],
            numbers=numbers,
            words=self.words and [self.words[row] for row in rows],
            users=users,
        )

    def vectors(self, lenient: bool = False) -> np.ndarray:
        """The labels as float64 [rows, numbers in each]. Labels that are no such thing are refused.

        With `lenient`, a label that is missing becomes NaN instead.
        """
        if self.numbers is None:
            raise DptrainError(
                f"{self.source} has one class a row, which suits objective=classification; this objective "
                "needs numbers as labels"
            )
        if isinstance(self.numbers, np.ndarray):
            return self.numbers.reshape(len(self.numbers), -1).astype(np.float64)
        width = next((label.size for label in self.numbers if np.isfinite(label).all()), 1)
        vectors = np.full((len(self.numbers), width), np.nan)
        for row, label in enumerate(self.numbers):
            if np.isfinite(label).all() and label.size == width:
                vectors[row] = label.ravel()
            elif np.isfinite(label).all() or not lenient:
                raise DptrainError(f"{self.where(row)}: the label is missing, or unlike the others")
        return vectors

    def parsed(self, number_of: Callable[[str], float]) -> np.ndarray:
        """float64 [rows, label columns], from a function that reads one spelling."""
        columns = [np.array([number_of(text) for text in texts])[codes] for texts, codes in self.texts or []]
        return np.stack(columns, axis=1)

    def vector_names(self) -> list[str]:
        """A name for each of a row's numbers: its column's, its entry in dataset.classes, or its position."""
        if self.columns is not None:
            if self.declared is not None:
                raise DptrainError(
                    "dataset.classes has no effect with this objective: the columns name the outputs"
                )
            return self.columns
        width = self.vectors(lenient=True).shape[1]
        if self.declared is not None and len(self.declared) != width:
            raise DptrainError(f"{self.source} has {width} target(s) a row; dataset.classes must name each")
        return [str(name) for name in self.declared or range(width)]

    def vectors_for(self, outputs: list[str], lenient: bool = False) -> np.ndarray:
        """The labels as float64 [rows, outputs]. `lenient` is as for `vectors`."""
        vectors = self.vectors(lenient)
        if vectors.shape[1] != len(outputs):
            raise DptrainError(f"{self.source} has {vectors.shape[1]} label(s) a row, not {len(outputs)}")
        return vectors


class Outputs(NamedTuple):
    """The names of a model's outputs, what of the data they give away, and any notes about that."""

    names: list[str]
    public: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class RowTargets(NamedTuple):
    """What an objective makes of labels when each row is judged alone, and none is refused."""

    fits: np.ndarray | None  # bool [rows]: whose label fits the outputs; None if all do
    # Of all the rows, with anything at those that do not fit; None if labels are kept.
    targets: np.ndarray | None


class Targets(Protocol):
    """What a reader needs of an objective. objectives/objective.py says what each member means."""

    @property
    def reads_quantities(self) -> bool:
        """Whether a table's label columns are parsed as numbers, and scaled."""

    @property
    def reads_times(self) -> bool:
        """Whether a table's dataset.time is part of the label."""

    @property
    def predicts_text(self) -> bool:
        """Whether a text is its own label, so that its file needs no other."""

    @property
    def keeps_labels(self) -> bool:
        """Whether a label that is a tensor is its own target."""

    @property
    def has_own_loss(self) -> bool:
        """Whether the items go to a loss that the user wrote."""

    @property
    def tests_on_new_classes(self) -> bool:
        """Whether the test rows may have classes that training never sees."""

    def name_outputs(self, labels: Labels) -> Outputs:
        """The model's outputs, from the training labels."""

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """Each row's target [rows, ...], or None if the labels are kept as they are."""

    def selects_classes(self, labels: Labels) -> bool:
        """Whether the outputs depend on the labels' values, and so need a survey."""

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any] | None:
        """The survey's answer on the classes."""

    def public_outputs(self, labels: Labels) -> list[str]:
        """The outputs, where no survey has selected them."""

    def targets_by_row(self, labels: Labels, outputs: list[str]) -> RowTargets:
        """Which rows' labels fit, and the targets, with each row judged alone."""

    def prediction_notes(self, details: dict[str, Any]) -> list[str]:
        """What the user should hear about the predictions of a run whose encoding has these details."""


def required_targets(objective: Targets, labels: Labels, outputs: list[str]) -> Tensor:
    """The targets, int64 or float32, of labels that are text or plain numbers and so cannot be kept."""
    targets = as_tensor(objective.targets(labels, outputs))
    assert targets is not None
    return targets


def as_tensor(targets: np.ndarray | None) -> Tensor | None:
    """An objective's targets as int64 or float32. None, for labels that are kept, stays None."""
    if targets is None:
        return None
    with np.errstate(over="ignore"):
        return torch.from_numpy(targets.astype(np.float32) if targets.dtype.kind == "f" else targets)


def fold(text: str, typography: bool = True) -> str:
    """One form for the spellings of a value: any case, spacing or Unicode form, a final stop, 1 or 1.0.

    With `typography`, curly quotes and dashes are plain ones. Hashes that saved runs depend on lack that.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = text.translate(_TYPOGRAPHY) if typography else text
    text = " ".join(text.casefold().split())
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text.rstrip(".") or text


def quoted(text: str) -> str:
    """A value from a file, short and printable, for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def declared_classes(classes: Sequence[str], most: int = MOST_CLASSES) -> list[str]:
    """The names in dataset.classes, checked. One number n stands for the classes 0 to n - 1."""
    names = [str(name) for name in classes]
    if len(names) == 1 and names[0].isdecimal() and 2 <= int(names[0]) <= most:
        return [str(number) for number in range(int(names[0]))]
    if not 2 <= len(names) <= most:
        raise DptrainError(f"dataset.classes must list 2 to {most:,} classes, not {len(names):,}")
    if len({fold(name) for name in names}) < len(names):
        raise DptrainError("dataset.classes lists a class twice; letter case and a final stop do not count")
    return names


def are_numbered(names: Sequence[str]) -> bool:
    """Whether the names are just 0, 1, 2 and so on, in that order."""
    return all(name == str(number) for number, name in enumerate(names))


def sorted_classes(folded: list[str]) -> list[str]:
    """The folded names in order: by value if all of them are numbers, and else alphabetically."""
    return sorted(folded, key=float) if all(map(_NUMBER.fullmatch, folded)) else sorted(folded)


def found_classes(labels: Labels) -> list[str]:
    """The sorted classes of the rows' one column of text, each in its commonest spelling.

    The list goes into the run folder as it is, so labels that would single out a unit are refused.
    """
    ((spellings, codes),) = labels.texts or []
    source, where, users, most = labels.source, labels.where, labels.users, labels.most_classes
    counts = np.bincount(codes, minlength=len(spellings))
    names: dict[str, str] = {}
    for code in sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], spellings[code])):
        names.setdefault(fold(spellings[code]), spellings[code])
        if len(names) > most:
            break
    numeric = all(_NUMBER.fullmatch(key) for key in names)
    hint = " To predict a quantity, set objective=regression." if numeric else ""
    if len(names) > most:
        raise DptrainError(f"{source} has more than {most:,} classes, which is the limit.{hint}")
    if len(names) > max(20, len(codes) // 2):
        raise DptrainError(f"{source} has {len(names)} values in {len(codes)} rows: ids, not classes.{hint}")
    if len(names) < 2:
        raise DptrainError(f"{source} has one class only, {quoted(spellings[codes[0]])}; training needs two")
    classes = [names[key] for key in sorted_classes(list(names))]
    targets = class_numbers(spellings, codes, classes, where)
    units = np.arange(len(codes)) if users is None else users
    holders = np.bincount(np.unique(units * len(classes) + targets) % len(classes))
    if holders.min() == 1:
        lone = int(holders.argmin())
        raise DptrainError(
            f"{where(int(np.argmax(targets == lone)))}: only one {'row' if users is None else 'person'} has "
            f"the class {quoted(classes[lone])}, and the class list is published with the model.\n"
            f"Correct it, or list the classes in dataset.classes.{hint}"
        )
    return classes


def class_numbers(
    spellings: Sequence[str], codes: np.ndarray, classes: list[str], where: Where
) -> np.ndarray:
    """The position in `classes` of each row's label."""
    # A saved run may have two classes that differ only in their quotes or dashes.
    strict, loose = ({fold(name, form): at for at, name in enumerate(classes)} for form in (False, True))
    found = [strict.get(fold(text, typography=False), loose.get(fold(text), -1)) for text in spellings]
    targets = np.array(found, dtype=np.int64)[codes]
    if (targets < 0).any():
        row = int(np.argmax(targets < 0))
        listed = ", ".join(classes[:10]) + (", ..." if len(classes) > 10 else "")
        raise DptrainError(
            f"{where(row)}: the label {quoted(spellings[codes[row]])} is not one of the classes ({listed}); "
            "a new run takes them from dataset.classes or its training labels, and a saved run keeps its own"
        )
    return targets
