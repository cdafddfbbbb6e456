"""Findings about cells that a reading rule recognised, and about values that only look like values."""

from dataclasses import dataclass

from dptrain.config.typed_settings import Setting
from dptrain.findings import Fault, Objection, Remark
from dptrain.findings.about_cells import FlaggedCells

# In these findings, `column` is a column's name, or its position in a file without a header.


@dataclass(frozen=True)
class ReadByRule(Remark):
    """Cells that a rule recognised without being sure. `rule` and `meaning` are that rule's own fields."""

    cells: FlaggedCells
    rule: str
    meaning: str


@dataclass(frozen=True)
class LikelyMissingCodes(Remark):
    """Values such as 999 or 1900-01-01 that lie far from the rest of their column."""

    cells: FlaggedCells
    column: str
    codes: tuple[str, ...]

    def remedy(self) -> Setting:
        """That they mark a missing value in this column."""
        return Setting.for_column("dataset.missing", self.column, self.codes)


@dataclass(frozen=True)
class FarFutureYears(Remark):
    """Dates whose two-digit years would put them many years ahead."""

    cells: FlaggedCells
    column: str

    def remedy(self) -> Setting:
        """That the column's dates are past."""
        return Setting.for_column("dataset.past", self.column)


@dataclass(frozen=True)
class InfantsAmongTheOld(Remark):
    """Births whose two-digit years make them recent, beside others of nearly a hundred years ago."""

    cells: FlaggedCells


@dataclass(frozen=True)
class NumbersAmongFewWords(Objection):
    """Many different numbers would be read as categories, because a few words fill most of their column."""

    fault = Fault.LOSS
    cells: FlaggedCells  # those of the words
    column: str
    words: tuple[str, ...]  # other than values beyond a limit

    def remedy(self) -> Setting | None:
        """That the column holds numbers, unless it has words, whose meaning only the user knows."""
        return None if self.words else Setting.for_column("dataset.types", self.column, "number")


@dataclass(frozen=True)
class PairsOfNumbers(Objection):
    """Cells such as 120/80, too varied to be learned as categories."""

    fault = Fault.LOSS
    cells: FlaggedCells
