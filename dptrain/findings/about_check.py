"""Findings about how each column is read, and about what the noise will leave of a run."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.config.typed_settings import Setting
from dptrain.findings import Detail, Fault, Objection, Remark


@dataclass(frozen=True)
class ColumnRead(Detail):
    """How one column of the training file is read. The counts are of cells."""

    name: str
    kind: str  # "number", "date" or "category"
    is_label: bool
    missing: int  # that have no value, for any reason
    distinct: int  # different values
    extremes: tuple[float, float] | None = None  # of numbers, or of dates as serial numbers
    unit: str = ""
    second_spelling: bool = False  # whether some cells are read with a decimal comma, or with the day first
    by_rule: tuple[tuple[str, int], ...] = ()  # the name of each rule that was not sure, with its cells
    unreadable: int = 0


@dataclass(frozen=True)
class UncertainTypes(Objection):
    """Columns with so few values, or so mixed ones, that the noise may well give them the wrong type."""

    fault = Fault.LOSS
    path: Path
    kinds: tuple[tuple[str, str], ...]  # each column as a setting names it, with its exact type

    def remedy(self) -> Setting:
        """Their exact types."""
        return Setting("dataset.types", dict(self.kinds))


@dataclass(frozen=True)
class SparseNumbersAsCategories(Remark):
    """A column with few values, or few different ones, whose numbers the noise has made categories."""

    title: str
    column: str  # as a setting names it

    def remedy(self) -> Setting:
        """That it holds numbers."""
        return Setting.for_column("dataset.types", self.column, "number")


@dataclass(frozen=True)
class TooFewUnitsForClasses(Objection):
    """Fewer than two classes would pass the survey's selection."""

    fault = Fault.LOSS
    source: str
    needed: int  # about how many units a class needs
    declaration: Setting | None  # of the classes; None if that cannot be typed

    def remedy(self) -> Setting | None:
        """The classes that the labels have."""
        return self.declaration


@dataclass(frozen=True)
class LabelsAreQuantities(Objection):
    """A label column of many whole numbers in a row, such as ages, which would each be a class."""

    fault = Fault.LOSS
    source: str
    count: int
    lowest: int
    highest: int

    def remedy(self) -> Setting:
        """To predict the quantity."""
        return Setting("objective", "regression")


@dataclass(frozen=True)
class TooFewUnitsToLearn(Remark):
    """The noise will probably leave a model that is little better than a constant."""

    units: int
    unit: str
    rarer_class: str | None  # whose units those are; None if they are all the training units
    epsilon: float
    epsilon_needed: float
