"""Findings about what the noise will leave of a run."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.findings import Fault, Objection, Remark


@dataclass(frozen=True)
class UncertainTypes(Objection):
    """Columns with so few values that the noise may well give them the wrong type."""

    fault = Fault.LOSS
    path: Path
    kinds: tuple[tuple[str, str], ...]  # each column as a setting names it, with its exact type


@dataclass(frozen=True)
class SparseNumbersAsCategories(Remark):
    """A column with few values, or few different ones, whose numbers the noise has made categories."""

    title: str
    column: str  # as a setting names it


@dataclass(frozen=True)
class TooFewUnitsForClasses(Objection):
    """Fewer than two classes would pass the survey's selection."""

    fault = Fault.LOSS
    source: str
    needed: int  # about how many units a class needs
    declaration: str  # the setting that declares the classes, as it is typed


@dataclass(frozen=True)
class LabelsAreQuantities(Objection):
    """A label column of many whole numbers in a row, such as ages, which would each be a class."""

    fault = Fault.LOSS
    source: str
    count: int
    lowest: int
    highest: int


@dataclass(frozen=True)
class TooFewUnitsToLearn(Remark):
    """The noise will probably leave a model that is little better than a constant."""

    units: int
    unit: str
    rarer_class: str | None  # whose units those are; None if they are all the training units
    epsilon: float
    epsilon_needed: float
