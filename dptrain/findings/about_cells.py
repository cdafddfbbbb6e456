"""Findings about the cells and columns of a table or a text file."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.config.typed_settings import Setting
from dptrain.findings import Fault, Objection, Remark

# In these findings, a `title` is a column as Grid.title gives it, a `place` is a row as Grid.where gives it,
# and a `kind` is "number", "date" or "category".


@dataclass(frozen=True)
class FlaggedCells:
    """Some cells of one column: the place and the text of the first, and how many there are."""

    place: str
    title: str
    text: str
    count: int


@dataclass(frozen=True)
class MaterialLoss(Objection):
    """What `remark` describes touches so many units that it stops the run."""

    fault = Fault.LOSS
    remark: Remark

    def remedy(self) -> Setting | None:
        """The remark's own."""
        return self.remark.remedy()


# How cells are read


@dataclass(frozen=True)
class UnreadableCells(Remark):
    """Cells that are no number or date, or are in another unit than the column, and so count as missing."""

    cells: FlaggedCells
    kind: str
    unit: str | None


@dataclass(frozen=True)
class ManyUnreadableCells(Objection):
    """So many cells are unreadable that the column may be of another kind."""

    fault = Fault.LOSS
    unreadable: UnreadableCells


@dataclass(frozen=True)
class AmbiguousCells(Remark):
    """Cells such as 1,234 or 01/02/2024, where nothing shows which of two readings is meant."""

    cells: FlaggedCells
    kind: str


@dataclass(frozen=True)
class PointsBesideCommas(Remark):
    """Text such as 1.234 beside decimal commas, in a file that could have stored it as a number."""

    cells: FlaggedCells


@dataclass(frozen=True)
class ContraryCells(Objection):
    """Cells that contradict the spelling in the settings, in a column where other cells depend on it."""

    fault = Fault.LOSS
    cells: FlaggedCells
    kind: str


@dataclass(frozen=True)
class MixedUnits(Remark):
    """Numbers in another unit than most of their column."""

    cells: FlaggedCells
    usual: str  # empty if most have no unit


@dataclass(frozen=True)
class UnitUnlikeTraining(Remark):
    """A column that has a unit in only one of two files. The other's unit is empty here."""

    path: Path
    title: str
    unit: str
    trained_unit: str


@dataclass(frozen=True)
class ShortYears(Remark):
    """Dates whose century had to be assumed."""

    path: Path
    title: str


@dataclass(frozen=True)
class AmbiguousTimeZone(Remark):
    """Times whose zone has a name that several zones share, such as CST."""

    path: Path
    title: str
    name: str
    hours: float  # the offset from UTC that is assumed


# Codes made of digits


@dataclass(frozen=True)
class TwinCodes(Remark):
    """Two categories that differ by leading zeros alone."""

    title: str
    first: str
    second: str


@dataclass(frozen=True)
class RestoredCode(Remark):
    """A code in a new file that is read as a known one, from which it differs by zeros at its ends."""

    title: str
    given: str
    known: str


@dataclass(frozen=True)
class MergedCodes(Remark):
    """Two texts, such as 345.1 and 345.10, that would be read as one number."""

    path: Path
    title: str
    first: str
    second: str


@dataclass(frozen=True)
class CodesReadAsNumbers(Remark):
    """A column of numbers in which many have leading zeros."""

    title: str
    column: str  # as a setting names it

    def remedy(self) -> Setting:
        """That they are codes."""
        return Setting.for_column("dataset.categorical", self.column)


@dataclass(frozen=True)
class NumbersReadAsCategories(Remark):
    """A column that its file stores as text, though it holds mostly digits."""

    title: str


# Whole columns


@dataclass(frozen=True)
class MisreadColumn(Objection):
    """The noise in the survey gave a column another kind than an exact vote would."""

    fault = Fault.LOSS
    path: Path
    title: str
    exact_kind: str
    voted_kind: str


@dataclass(frozen=True)
class EmptyColumn(Remark):
    """A column of the training file in which every value is missing."""

    title: str


@dataclass(frozen=True)
class EmptyNewColumn(Remark):
    """A column of the rows to score in which every value is missing."""

    source: str
    name: str


@dataclass(frozen=True)
class UnfamiliarColumn(Remark):
    """A column of the rows to score in which every value is clipped, or has no input of its own."""

    name: str


@dataclass(frozen=True)
class MostlyUniqueColumn(Remark):
    """A column of categories that hardly repeat, such as ids or free text."""

    title: str
    column: str  # as a setting names it

    def remedy(self) -> Setting:
        """To leave it out."""
        return Setting.for_column("dataset.drop", self.column)


@dataclass(frozen=True)
class UndeclaredCategories(Remark):
    """Values that dataset.categories does not list for their column."""

    title: str
    count: int


@dataclass(frozen=True)
class CategoriesDeclaredTwice(Remark):
    """dataset.categories lists several spellings of one value."""

    column: str  # as the setting names it


@dataclass(frozen=True)
class UnnamedColumn(Remark):
    """A column whose cell in the header is empty, and which is therefore no input."""

    path: Path
    position: int


@dataclass(frozen=True)
class ColumnNamedRow(Remark):
    """dataset.user=row usually declares that rows are people, but this file has a column of that name."""

    path: Path


@dataclass(frozen=True)
class RareKeys(Remark):
    """Keys of a JSON file that the survey did not select."""

    path: Path
    first: str
    count: int


@dataclass(frozen=True)
class UnscaledColumns(Remark):
    """Columns of numbers or dates whose scale was lost in the noise."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class ScalesReused(Remark):
    """The columns are encoded as in the run whose weights this one starts from."""


@dataclass(frozen=True)
class SheetWithoutHeader(Objection):
    """Without a header, one unit's cells could decide how many columns a sheet has."""

    fault = Fault.LEAK
    path: Path


@dataclass(frozen=True)
class StrayCells(Objection):
    """A few units alone fill the last column of a file without a header."""

    fault = Fault.LEAK
    cells: FlaggedCells


# Cells that are missing, and texts that are cut


@dataclass(frozen=True)
class IncompleteRows(Remark):
    """Rows that are left out because they lack a cell that every row needs."""

    cells: FlaggedCells
    part: str  # "label", "time" or "dataset.user"


@dataclass(frozen=True)
class ManyIncompleteRows(Objection):
    """So many rows are incomplete that leaving them out must be asked for."""

    fault = Fault.LOSS
    cells: FlaggedCells
    part: str


@dataclass(frozen=True)
class DashesAmongLabels(Objection):
    """Dashes among labels that are numbers, where they could be a class or mark a missing label."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class RowsWithoutInputs(Remark):
    """Rows to score that are not blank, though all their inputs count as missing."""

    place: str
    count: int


@dataclass(frozen=True)
class EmptyTexts(Remark):
    """Rows of a text classifier that have a label and no text."""

    place: str
    count: int


@dataclass(frozen=True)
class EmptyCompletions(Remark):
    """Rows of a language model that are skipped, because none of their tokens is a target."""

    path: Path
    count: int


@dataclass(frozen=True)
class TextsCut(Remark):
    """Texts of a classifier that fill all of their row of tokens."""

    count: int
    max_tokens: int


@dataclass(frozen=True)
class SequencesCut(Remark):
    """Rows of a language model that are longer than its window."""

    place: str
    count: int
    max_tokens: int
