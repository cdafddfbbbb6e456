"""Whether the cells of a row are like column names, or like the data below them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dptrain.formats.nonanswers import is_nonanswer
from dptrain.user_text import fold

LONGEST = 300  # characters of a cell that are looked at
MANY_COLUMNS = 5  # no record is expected to have a value of its own in this many columns of few values
_NUMERIC = re.compile(r"[-+(]?[.,]?\d[\d.,:/ e+-]*\)?")  # numbers and most dates
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A number with a sign, a limit or a unit, a date with a named month, and a time.
_QUANTITY = re.compile(
    r"(\W*|(about|approx|around|ca|over|under|(less|more) than)\W+)\d[\d\W]*(e[-+]?\d+|[a-z/°]{1,6})?\W*"
    rf"|(\w+,? )?(\d+\w{{0,2}}\W*{_MONTH}\W*\d\d|{_MONTH}\W+\d+\w{{0,2}}\W+\d\d|\d{{4}}-\d\d-\d\d).*"
)
# Words that name columns far more often than they fill cells.
_NAME_WORDS = frozenset(
    """address age amount answer area arm body category city class code color colour column comment
    condition cost count country county date day department description diagnosis disease district
    dose education email ethnicity feature gender grade group height id income index item job key
    kind label language level location message month name number occupation outcome output patient
    person price product question race rating region response result review score sentence sentiment
    sex shape site size smoker source species stage state status subject target text time title town
    treatment type user value var variable visit ward weight y year zip""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Signs:
    """The columns of one row, sorted by what their cells suggest. A column can be in several sets."""

    data: set[int]  # the cell recurs below, or is a number above numbers
    apart: set[int]  # it is not `data`, and stands above numbers or a few values that repeat
    doubtful: set[int]  # it could be a value: `data`, blank, a missing word, a quantity or an id
    worded: set[int]  # it is not `doubtful`, and stands above quantities, where a record could not have it
    familiar: set[int]  # it is not `doubtful`, and has a word that usually names a column

    @property
    def proofs(self) -> int:
        """How many signs of a header the row has that a record with rare values would not have."""
        return len(self.worded) + len(self.familiar)

    @property
    def suggest_names(self) -> bool:
        """One sign is too few: a record can have a word for a number, and rare values in its other cells."""
        return len(self.apart) >= MANY_COLUMNS or (len(self.apart | self.worded) >= 2 and self.proofs >= 2)

    @property
    def suggest_record(self) -> bool:
        """Whether more of the row's cells are like those below them than stand apart."""
        return len(self.data) > len(self.apart)

    @property
    def could_be_record(self) -> bool:
        """Whether some cells could be values, and the proofs of a header do not outnumber them."""
        return len(self.doubtful) >= max(self.proofs, 1)


def signs_of(row: Sequence[str], below: Sequence[Sequence[str]], missing: Collection[str] = ()) -> Signs:
    """What the cells of `row` are like, given the rows `below` it and the words in dataset.missing."""
    signs = Signs(data=set(), apart=set(), doubtful=set(), worded=set(), familiar=set())
    missing_words = set(map(fold, missing))

    def is_missing(text: str) -> bool:
        return text in missing_words or is_nonanswer(text)

    for column in range(max([len(row), *map(len, below)])):
        cell = row[column][:LONGEST] if column < len(row) else ""
        values = column_of(below, column)
        if not cell:
            # A header may leave two columns unnamed: an index, and one of side notes, which is mostly empty.
            is_index = column == 0 and len(set(values)) == len(values)
            if 2 * len(values) > len(below) and not is_index:
                signs.doubtful.add(column)
            continue
        text = fold(cell)
        above_numbers = _mostly(_NUMERIC, values)
        if text in values or (above_numbers and _NUMERIC.fullmatch(text)):
            signs.data.add(column)
        elif values and (above_numbers or len(set(values)) <= len(values) / 4):
            signs.apart.add(column)
        answers = [value for value in values if not is_missing(value)]
        above_quantities = _mostly(_QUANTITY, answers)
        if (
            column in signs.data
            or is_missing(text)
            or _QUANTITY.fullmatch(text)
            or (not above_quantities and _shaped_like(text, answers))
        ):
            signs.doubtful.add(column)
            continue
        if above_quantities:
            signs.worded.add(column)
        if _is_familiar_name(cell, values):
            signs.familiar.add(column)
    return signs


def column_of(rows: Sequence[Sequence[str]], column: int) -> list[str]:
    """The folded cells of one column, without the empty ones."""
    return [fold(cells[column][:LONGEST]) for cells in rows if column < len(cells) and cells[column]]


def numbers_are_names(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row's numbers count its columns, or one is far from those below it, as a year would be."""
    numbers = {at: float(cell) for at, cell in enumerate(row) if re.fullmatch(r"\d+(\.\d+)?", cell)}
    offsets = {number - at for at, number in numbers.items()}
    if len(numbers) > 1 and len(offsets) == 1:
        return True
    for at, number in numbers.items():
        values = [float(text) for text in column_of(below, at) if re.fullmatch(r"-?\d+(\.\d+)?", text)]
        if values and number > 10 * max(map(abs, values)):
            return True
    return False


def _mostly(pattern: re.Pattern[str], values: list[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in values) > len(values) / 2


def _is_familiar_name(cell: str, values: list[str]) -> bool:
    """Whether the cell is short, and has a word that usually names a column and is in none of the values."""
    words = _words(cell)
    name_words = _NAME_WORDS & words
    if len(words) > 3 or not name_words:
        return False
    return not name_words <= _words(" ".join(values))


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\da-zA-Z_]+", text)}


def _shaped_like(text: str, values: list[str]) -> bool:
    """Whether the text is built like the ids, codes, addresses or sentences among `values`."""
    if re.search(r"\S@\S+\.\w|://", text):
        return True
    if len(text.split()) > 3:
        return 2 * sum(len(value.split()) > 3 for value in values) > len(values)
    if not re.search(r"\d", text):
        return False
    coded = [value for value in values if re.search(r"\d", value)]
    if _shape(text) in map(_shape, coded):
        return True
    # Random ids, such as hashes, agree only in their length and in having many digits.
    return len(re.findall(r"\d", text)) > 2 or (len(text) > 5 and {len(text)} == set(map(len, coded)))


def _shape(text: str) -> str:
    """The text with an "a" for each letter and a 9 for each number, so that P12 and Q7 are both a9."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]", "a", text))
