"""Labels as a reader finds them, what an objective must do with them, and the list of classes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding
from dptrain.data.periods import FollowUpSettings
from dptrain.data.rows import Where
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.privacy.tally import Tally
from dptrain.user_text import fold, quoted

MOST_CLASSES = 1_000_000
_DASHES = {"-", "--"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")

# A column of text: its distinct spellings, and for each row the position of its own among them.
Texts = tuple[Sequence[str], np.ndarray]


@dataclass(frozen=True)
class Labels:
    """The labels of some rows, before an objective has given them a meaning.

    A reader fills in `texts`, `numbers` or both, whichever the labels can be read as.
    """

    source: str  # for messages: the file, column or Dataset
    where: Where  # for messages: the place of a row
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
    timed: bool = False  # whether `texts` are events, and `numbers` dataset.time and any dataset.start
    competes: bool = False  # whether some of those events compete with the one that is predicted

    def take(self, rows: np.ndarray, users: np.ndarray | None) -> "Labels":
        """The labels of these rows, which belong to `users`."""
        taken = replace(self, where=lambda row: self.where(int(rows[row])), users=users)
        if self.texts:
            taken = replace(taken, texts=[(texts, codes[rows]) for texts, codes in self.texts])
        if self.words:
            taken = replace(taken, words=[self.words[row] for row in rows])
        if isinstance(self.numbers, np.ndarray):
            taken = replace(taken, numbers=self.numbers[rows])
        elif self.numbers is not None:
            taken = replace(taken, numbers=[self.numbers[row] for row in rows])
        return taken

    def vectors(self) -> np.ndarray:
        """The labels as float64 [rows, numbers in each], with NaN for one that is missing."""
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
            if not np.isfinite(label).all():
                continue
            if label.size != width:
                raise DptrainError(f"{self.where(row)}: the label is unlike the others in its size")
            vectors[row] = label.ravel()
        return vectors

    @property
    def own_classes(self) -> list[str]:
        """A Dataset's own list of classes. It may come from the rows, so its names are voted for too."""
        return list(self.class_names or []) if self.numbers_are_positions else []

    def as_classes(self) -> Texts:
        """The labels as names of classes. A row's position is -1 if its label is no name or whole number."""
        floats = isinstance(self.numbers, np.ndarray) and self.numbers.dtype.kind == "f"
        # Floats are read as numbers, each alone. Whether they have texts too depends on all the rows.
        if self.texts is not None and not floats:
            return self.texts[0]
        numbers = self.vectors()[:, 0]
        whole = np.isfinite(numbers) & (numbers == numbers.round())
        values, codes = np.unique(np.where(whole, numbers, 0), return_inverse=True)
        own = dict(enumerate(self.own_classes))
        names = [own.get(int(value), str(int(value))) for value in values]
        codes = np.where(whole, codes, -1)
        words: dict[str, int] = {}
        for row, word in enumerate(self.words or []):
            if word is not None:
                codes[row] = words.setdefault(word, len(names) + len(words))
        return names + list(words), codes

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
        width = self.vectors().shape[1]
        if self.declared is not None and len(self.declared) != width:
            raise DptrainError(f"{self.source} has {width} target(s) a row; dataset.classes must name each")
        return [str(name) for name in self.declared or range(width)]

    def vectors_for(self, outputs: list[str]) -> np.ndarray:
        """The labels as float64 [rows, outputs]."""
        vectors = self.vectors()
        if vectors.shape[1] != len(outputs):
            raise DptrainError(f"{self.source} has {vectors.shape[1]} label(s) a row, not {len(outputs)}")
        return vectors


class Outputs(NamedTuple):
    """The outputs of a model, as an objective names them."""

    names: list[str]
    public: tuple[str, ...] = ()  # for the statement: what the names take from the labels without noise
    findings: tuple[Finding, ...] = ()


class Targets(Protocol):
    """What a reader needs of an objective. objectives/objective.py says what each member means."""

    @property
    def reads_quantities(self) -> bool:
        """Whether a table's label columns are parsed as numbers, and scaled."""

    @property
    def reads_times(self) -> bool:
        """Whether a table's dataset.time is part of the label."""

    @property
    def follow_up(self) -> FollowUpSettings:
        """How the events are coded, and how a person's rows are laid out."""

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

    def selects_classes(self, labels: Labels) -> bool:
        """Whether the outputs depend on the labels' values, and so need a survey."""

    def select_classes(self, labels: Labels, tally: Tally) -> dict[str, Any] | None:
        """The survey's answer on the classes."""

    def name_outputs(self, labels: Labels) -> Outputs:
        """The model's outputs, where no survey has selected them."""

    def targets(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """Each row's target [rows, ...], with -1 or NaN where it does not fit; None if labels are kept."""

    def kept_labels_fit(self, labels: Labels, outputs: list[str]) -> np.ndarray | None:
        """For labels that are kept: bool [rows], whether each fits the outputs; None if all do."""

    def label_rule(self, labels: Labels, outputs: list[str]) -> str:
        """What a label must be to fit, and the setting that changes that."""

    def prediction_findings(self, encoding: Encoding) -> list[Finding]:
        """What the user should hear about the predictions of a run with this encoding."""


def as_tensor(targets: np.ndarray | None) -> Tensor | None:
    """An objective's targets as int64 or float32. None, for labels that are kept, stays None."""
    if targets is None:
        return None
    with np.errstate(over="ignore"):
        if targets.dtype.kind == "f":
            targets = targets.astype(np.float32)
    return torch.from_numpy(targets)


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


def without_dashes(folded: list[str]) -> list[str]:
    """The folded names, less any dash among numbers, where it marks a missing label."""
    others = [name for name in folded if name not in _DASHES]
    return others if len(others) > 1 and all(map(_NUMBER.fullmatch, others)) else folded


def shown_label(labels: Labels, row: int) -> str:
    """A row's label for a message, such as "the label 'died'"."""
    shows_time = labels.timed and labels.numbers is not None
    if labels.texts and not shows_time:
        return "the label " + ", ".join(quoted(texts[codes[row]]) for texts, codes in labels.texts[:5])
    if labels.words and (word := labels.words[row]) is not None:
        return f"the label {quoted(word)}"
    if labels.numbers is not None and np.size(labels.numbers[row]) == 1 and not shows_time:
        return f"the label {float(np.ravel(labels.numbers[row])[0]):.15g}"
    return "the label"
