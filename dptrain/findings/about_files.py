"""Findings about files, and how they were read. A `place` is a row's, such as "a.csv, line 7"."""

from dataclasses import dataclass
from pathlib import Path

from dptrain.config.typed_settings import Setting
from dptrain.findings import Caveat, Fault, Objection, Remark


@dataclass(frozen=True)
class ReadAsWindows1252(Remark):
    """Some lines of a text file are not UTF-8, and no encoding is declared."""

    path: Path


@dataclass(frozen=True)
class UnconfirmedEncoding(Objection):
    """The bytes look like UTF-16, which neither a mark nor a setting says. One row could tip that guess."""

    fault = Fault.LEAK
    path: Path
    encoding: str


@dataclass(frozen=True)
class QuotesJoinLines(Caveat):
    """A quoted cell spans lines, as it would after a stray quote. The lines are those of the first one."""

    path: Path
    first_line: int
    last_line: int


@dataclass(frozen=True)
class TitleSkipped(Remark):
    """There are `count` filled lines above the table, which starts at `table_line`."""

    path: Path
    count: int
    table_line: int


@dataclass(frozen=True)
class FootnotesSkipped(Remark):
    """There are `count` rows in the table that hold nothing but a remark."""

    place: str
    count: int


@dataclass(frozen=True)
class RowNamesAssumed(Remark):
    """The header is one name short, as R writes it above a column of row names."""

    path: Path


@dataclass(frozen=True)
class UnconfirmedHeader(Objection):
    """No setting says that the row which looks like column names is not somebody's record."""

    fault = Fault.LEAK
    path: Path
    row_word: str  # "line" or "row"
    line: int


@dataclass(frozen=True)
class GuessedHeader(Caveat):
    """The cells of a row are saved as column names, on a guess."""

    place: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class SideNotesLeftOut(Remark):
    """There are `count` cells to the right of the header's last name. `text` is the first of them."""

    place: str
    text: str
    count: int


@dataclass(frozen=True)
class Subtotals(Caveat):
    """There are `count` rows that look like sums of other rows."""

    place: str
    count: int


@dataclass(frozen=True)
class EmptyRows(Remark):
    """There are `count` rows without any value. They are `kept` where each row needs a prediction."""

    place: str
    count: int
    kept: bool


@dataclass(frozen=True)
class FirstSheetRead(Remark):
    """A workbook has `count` sheets, and dataset.sheet names none of them."""

    path: Path
    sheet: str
    count: int


@dataclass(frozen=True)
class SheetsLeftOut(Objection):
    """Other sheets have the columns of the first, and dataset.sheet does not say which to read."""

    fault = Fault.LOSS
    path: Path
    first: str
    others: tuple[str, ...]
    says_all: bool  # whether dataset.sheet=all would read just these sheets

    def remedy(self) -> Setting:
        """The setting that reads all of these sheets."""
        return Setting("dataset.sheet", "all" if self.says_all else [self.first, *self.others])


@dataclass(frozen=True)
class SheetsUnread(Remark):
    """Sheets that dataset.sheet does not name have the columns of those that it does."""

    path: Path
    read: tuple[str, ...]
    others: tuple[str, ...]


@dataclass(frozen=True)
class SheetsSpellApart(Objection):
    """Two sheets spell a column's name differently, so one person's sheet could decide what is saved."""

    fault = Fault.LEAK
    path: Path
    first: str
    second: str


@dataclass(frozen=True)
class SheetsShareRows(Objection):
    """Of two sheets that are both read, one has mostly rows of the other."""

    fault = Fault.PEOPLE
    path: Path
    first: str
    second: str
    count: int


@dataclass(frozen=True)
class MergedCellsFilled(Remark):
    """A sheet has merged cells below its header."""

    path: Path


@dataclass(frozen=True)
class ListsReadAsValues(Remark):
    """A JSON key holds lists. Each becomes one cell, which has the list's JSON."""

    path: Path
    key: str


@dataclass(frozen=True)
class KeyInNoRow(Remark):
    """A JSON file lacks a key that the run was trained on."""

    path: Path
    key: str


@dataclass(frozen=True)
class DurationsReadAsNumbers(Remark):
    """A column of durations is read as numbers of `unit`, such as "days"."""

    path: Path
    column: str
    unit: str


@dataclass(frozen=True)
class BytesReadAsEmpty(Remark):
    """Some cells of a binary column are neither text nor short enough to be ids."""

    path: Path
    column: str


@dataclass(frozen=True)
class TypeReadAsEmpty(Remark):
    """A column has an Arrow type that cannot be written as text."""

    path: Path
    column: str
    arrow_type: str


@dataclass(frozen=True)
class UnreadableType(Objection):
    """A column that the run would use holds lists, maps or other values that have no text."""

    fault = Fault.LOSS
    path: Path
    column: str
    arrow_type: str
    may_be_dropped: bool  # not if a setting or a finished run needs it

    def remedy(self) -> Setting | None:
        """The setting that leaves the column out."""
        return Setting.for_column("dataset.drop", self.column) if self.may_be_dropped else None


@dataclass(frozen=True)
class NoDeclaredType(Remark):
    """The Parquet parts declare different types for a column, so none of them is taken."""

    path: Path
    column: str


@dataclass(frozen=True)
class ColumnEmptyInParts(Remark):
    """There are `count` Parquet parts without a column. `part` is the first of them."""

    part: Path
    column: str
    count: int


@dataclass(frozen=True)
class NonPartsLeftOut(Remark):
    """A folder of Parquet parts has `count` other entries."""

    first: Path
    count: int


@dataclass(frozen=True)
class PartsDisagree(Objection):
    """Parquet parts differ in a column, so one person's part could decide its name or its type."""

    fault = Fault.LEAK
    folder: Path
    column: str
    lacking_part: Path | None  # the first part without the column, unless a setting names the column
    types_differ: bool


@dataclass(frozen=True)
class LabelsFromCatalog(Remark):
    """The value labels of a SAS file come from the file `catalog` beside it."""

    path: Path
    catalog: str


@dataclass(frozen=True)
class LabelledQuantity(Remark):
    """A column that is no category holds values that have labels."""

    path: Path
    column: str
    labels: tuple[tuple[str, str], ...]  # each such value, with its label
    read_as_missing: bool
