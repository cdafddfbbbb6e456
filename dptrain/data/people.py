"""The ids in dataset.user. A person who counted as two would have half the protection.

So the spellings that programs make of an id are one id. Each id is brought to its one form without a look at
the others. If other rows had a say, one more person could join two who are there already.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import torch
from torch import Tensor

from dptrain.data import earlier_splits
from dptrain.data.rows import Where
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import AmbiguousId, IdsCutToZeros, IdsKeptApart, JoinedIds, RoundedIds
from dptrain.user_text import fold, quoted

_PLAIN = re.compile(r"[A-Za-z]\w*|[A-Za-z]+-\d+|[1-9]\d*", re.ASCII)  # only its case can differ
_KEPT_AS_TEXT = re.compile(r"""="(.+)"|'(.+?)'?|b'(.+)'""")  # how spreadsheets and NumPy mark a text
_IN_GROUPS = re.compile(
    r"\d{3}-\d\d-\d{4}|\d{5}-\d{4}"  # a spreadsheet's formats for social security numbers and ZIP codes
    r"|\(?\d{3}\)?[ -]\d{3}[ -]\d{4}"  # a telephone or NHS number
    r"|\{?[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\}?"  # a UUID
)
_THOUSANDS = re.compile(r"(?P<whole>[1-9]\d{0,2}(?:,\d\d)*([.,' ])\d{3}(?:\2\d{3})*)(?:[.,]0+)?")
_ONE_MARK = re.compile(r"([1-9]\d{0,2})[.,](\d{3})")  # of thousands, or of decimals
_NUMERAL = re.compile(r"[-+]?\d{1,40}([.,]\d{0,40})?(e[-+]?\d\d?)?", re.ASCII)
# Spreadsheets write a number of 12 digits or more as 1.23457E+11, and keep 15 digits of any number.
_SCIENTIFIC = re.compile(r"\d[.,](\d+)e\+?(1[1-9]|[2-9]\d)", re.ASCII | re.IGNORECASE)
_DIGITS_KEPT = 15


class RowIds(list[str]):
    """Each row's id. Row i has distinct[codes[i]], so that work is done once for each id."""

    def __init__(self, distinct: list[str], codes: np.ndarray) -> None:
        super().__init__(np.array(distinct, object)[codes].tolist())
        self.distinct = distinct
        self.codes = codes

    @classmethod
    def of(cls, ids: Sequence[str]) -> "RowIds":
        """The same ids, numbered in the order in which they come."""
        if isinstance(ids, cls):
            return ids
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(each, len(numbers)) for each in ids], np.int64)
        return cls(list(numbers), codes)


def canonical_id(text: str) -> str:
    """One form for `00003`, `3.0` and `'3`, for `1e+05` and `100,000`, and for all that `fold` joins."""
    if _PLAIN.fullmatch(text):
        return text.lower()
    text = fold(text)
    if marked := _KEPT_AS_TEXT.fullmatch(text):
        text = marked[1] or marked[2] or marked[3]
    if thousands := _THOUSANDS.fullmatch(text):
        text = re.sub(r"\W", "", thousands["whole"])
    elif _IN_GROUPS.fullmatch(text):
        text = re.sub(r"\W", "", text)
    if not _NUMERAL.fullmatch(text):
        return text
    digits = f"{Decimal(text.replace(',', '.')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def person_ids(spellings: Sequence[str], request: Request) -> tuple[list[str], list[Finding]]:
    """The id of each row, with the spellings of an id made equal, and what is in doubt about the ids."""
    spelled = RowIds.of(spellings)
    ids = {text: canonical_id(text) for text in spelled.distinct}
    findings: list[Finding] = []
    if earlier_splits.is_first(request):  # the run's people and split stay those that it started with
        people = set(ids.values())
        ids = {text: fold(text, typography=False) for text in ids}
        if len(people) < len(set(ids.values())):
            findings.append(IdsKeptApart())
    else:
        findings += _check_lost_digits(ids)
        findings += _check_three_decimals(ids)
    persons = list(ids.values())
    if len(set(persons)) == len(persons):
        return RowIds(persons, spelled.codes), findings
    first_spellings: dict[str, str] = {}
    for text, person in ids.items():
        first = first_spellings.setdefault(person, text)
        if first != text:
            findings.append(JoinedIds(first, text))
            break
    joined = RowIds.of(persons)
    return RowIds(joined.distinct, joined.codes[spelled.codes]), findings


def _some_were_cut_to_zeros(numbers: set[str]) -> bool:
    """Whether some of these ids seem to be others whose last digits a spreadsheet set to zero."""
    long = {number for number in numbers if len(number) > _DIGITS_KEPT}
    ending_in_zeros = {number for number in long if not number[_DIGITS_KEPT:].strip("0")}
    if 4 * len(ending_in_zeros) <= len(long):  # one id in ten ends in a zero by chance
        return False
    others_if_cut = {number[:_DIGITS_KEPT].ljust(len(number), "0") for number in long - ending_in_zeros}
    return bool(ending_in_zeros & others_if_cut)


def refuse_shared_people(
    train: Sequence[str], test: Sequence[str], where: Where, request: Request
) -> list[Finding]:
    """Refuse a test set that has a person of the training set. The ids are as the two files spell them.

    Returns the findings about the ids of both sides together. `where` names a row of the test set.
    """
    known = RowIds.of(train).distinct
    ids, findings = person_ids([*known, *test], request)
    trained = dict(zip(ids, known, strict=False))
    for row, person in enumerate(ids[len(known) :]):
        if person in trained:
            spelled = "" if trained[person] == test[row] else f", as {quoted(trained[person])}"
            raise DptrainError(
                f"{where(row)}: this person (dataset.user) is also in the training data{spelled}. The "
                "guarantee does not hold for one who is on both sides, so keep each person on one side."
            )
    return findings


def _check_lost_digits(ids: dict[str, str]) -> list[Finding]:
    """An id that a spreadsheet rounded cannot be joined to its person, since several may round to it."""
    digits_shown = {}  # by each spelling that is in scientific notation
    written_out = set()  # the other ids that are long enough for a spreadsheet to round
    for text, person in ids.items():
        if match := _SCIENTIFIC.fullmatch(text.strip()):
            digits_shown[text] = 1 + len(match[1])
        elif len(person) > 11 and person.isascii() and person.isdecimal():
            written_out.add(person)
    for digits in set(digits_shown.values()):
        form = f".{min(digits, _DIGITS_KEPT) - 1}e"
        rounded = {
            format(Decimal(ids[text]), form): text for text in digits_shown if digits_shown[text] == digits
        }
        for person in sorted(written_out):
            spelling = rounded.get(format(Decimal(person), form))
            if spelling is not None and ids[spelling] != person:
                raise DptrainError(
                    f"dataset.user: the id {quoted(spelling)} may be {person} with digits lost, and the "
                    "person would count as two.\nExport the ids again, as text."
                )
    findings: list[Finding] = []
    if digits_shown:
        findings.append(RoundedIds(min(digits_shown)))
    if _some_were_cut_to_zeros(written_out):
        findings.append(IdsCutToZeros())
    return findings


def _check_three_decimals(ids: dict[str, str]) -> list[AmbiguousId]:
    """`12.000` is taken as 12,000. That is in doubt if 12 is an id too, and no id is like `12.345`."""
    marked = {text: match for text in ids if (match := _ONE_MARK.fullmatch(text.strip()))}
    if not marked or any(match[2] != "000" for match in marked.values()):
        return []
    people = set(ids.values())
    doubts = [AmbiguousId(text, match[1], ids[text]) for text, match in marked.items() if match[1] in people]
    if len(doubts) > 2:  # too many for chance
        first = doubts[0]
        raise DptrainError(
            f"dataset.user: the id {quoted(first.text)} may be {first.as_decimal} or {first.as_thousands}, "
            "and a person who counts as two is less protected.\n"
            "Write the ids without decimals or thousands marks."
        )
    return doubts[:1]


def person_numbers(people: Sequence[str] | None, rows: np.ndarray | None = None) -> np.ndarray | None:
    """For each of `rows` (all by default), its person's number, from 0 without gaps."""
    if people is None:
        return None
    ids = RowIds.of(people)
    codes = ids.codes if rows is None else ids.codes[rows]
    # People are numbered in the order in which they first come.
    places = np.arange(len(codes))
    first_places = np.full(len(ids.distinct), len(codes))
    np.minimum.at(first_places, codes, places)
    firsts = first_places[codes]
    return np.cumsum(firsts == places, dtype=np.int64)[firsts] - 1


def as_users(numbers: np.ndarray | None) -> Tensor | None:
    """The result of `person_numbers` as the tensor that `Rows.users` holds; None stays None."""
    return None if numbers is None else torch.from_numpy(numbers)
