"""Whether the cells of a row are like column names, or like the data below them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dptrain.formats.nonanswers import is_nonanswer
from dptrain.user_text import fold

LONGEST = 300  # characters of a cell that are looked at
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
class Likeness:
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


def likeness(row: Sequence[str], below: Sequence[Sequence[str]], missing: Collection[str] = ()) -> Likeness:
    """What the cells of `row` are like, given the rows `below` it and the words in dataset.missing."""
    found, declared = Likeness(set(), set(), set(), set(), set()), set(map(fold, missing))
    for column in range(max([len(row), *map(len, below)])):
        cell = row[column][:LONGEST] if column < len(row) else ""
        values, text = column_of(below, column), fold(cell)
        if not cell:
            # A header leaves an index unnamed, and a column of side notes.
            if 2 * len(values) > len(below) and (column or len(set(values)) < len(values)):
                found.doubtful.add(column)
            continue
        numeric = _mostly(_NUMERIC, values)
        if text in values or (numeric and _NUMERIC.fullmatch(text)):
            found.data.add(column)
        elif values and (numeric or len(set(values)) <= len(values) / 4):
            found.apart.add(column)
        given = [value for value in values if value not in declared and not is_nonanswer(value)]
        quantities = _mostly(_QUANTITY, given)
        if (
            column in found.data
            or text in declared
            or is_nonanswer(text)
            or _QUANTITY.fullmatch(text)
            or (not quantities and _shaped_like(text, given))
        ):
            found.doubtful.add(column)
            continue
        if quantities:
            found.worded.add(column)
        words = _words(cell)
        if len(words) <= 3 and any(word not in _words(" ".join(values)) for word in _NAME_WORDS & words):
            found.familiar.add(column)
    return found


def column_of(rows: Sequence[Sequence[str]], column: int) -> list[str]:
    """The folded cells of one column, without the empty ones."""
    return [fold(cells[column][:LONGEST]) for cells in rows if column < len(cells) and cells[column]]


def numbers_are_names(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row's numbers count its columns, or one is far from those below it, as a year would be."""
    numbers = {at: float(cell) for at, cell in enumerate(row) if re.fullmatch(r"\d+(\.\d+)?", cell)}
    if len(numbers) > 1 and len({number - at for at, number in numbers.items()}) == 1:
        return True
    for at, number in numbers.items():
        values = [float(text) for text in column_of(below, at) if re.fullmatch(r"-?\d+(\.\d+)?", text)]
        if values and number > 10 * max(map(abs, values)):
            return True
    return False


def _mostly(pattern: re.Pattern[str], values: list[str]) -> bool:
    return sum(bool(pattern.fullmatch(text)) for text in values) > len(values) / 2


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
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]", "a", text))
