"""The ids in dataset.user. A person who counted as two would have half the protection.

So the spellings that programs make of an id are one id. Each is brought to one form by itself: if other rows
had a say, one more person could join two that are there already.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import torch
from torch import Tensor

from dptrain.data import earlier_splits
from dptrain.data.caveats import Caveat
from dptrain.data.rows import Where
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.user_text import fold, quoted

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


def canonical_id(text: str) -> str:
    """One form for `00003`, `3.0` and `'3`, for `1e+05` and `100,000`, and for all that `fold` joins."""
    text = fold(text)
    if marked := _KEPT_AS_TEXT.fullmatch(text):
        text = marked[marked.lastindex or 0]
    if thousands := _THOUSANDS.fullmatch(text):
        text = re.sub(r"\W", "", thousands["whole"])
    elif _IN_GROUPS.fullmatch(text):
        text = re.sub(r"\W", "", text)
    if not _NUMERAL.fullmatch(text):
        return text
    digits = f"{Decimal(text.replace(',', '.')):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def person_ids(spellings: Sequence[str], request: Request, findings: list[str]) -> list[str]:
    """The id of each row, with the spellings of an id made equal."""
    ids = {text: canonical_id(text) for text in dict.fromkeys(spellings)}
    if earlier_splits.is_first(request):  # the run's people and split stay those that it started with
        people, ids = len(set(ids.values())), {text: fold(text, typography=False) for text in ids}
        if people < len(set(ids.values())):
            findings.append(
                Caveat("this run counts ids like 003 and 3 as two people, who are less protected")
            )
    else:
        _check_lost_digits(ids, findings)
        _check_three_decimals(ids, findings)
    first: dict[str, str] = {}
    for text, person in ids.items():
        if first.setdefault(person, text) != text:
            findings.append(
                f"ids in dataset.user such as {quoted(first[person])} and {quoted(text)} count as one "
                "person; if they are different people, make their ids differ by more"
            )
            break
    return [ids[text] for text in spellings]


def refuse_shared_people(
    train: Sequence[str], test: Sequence[str], where: Where, request: Request, findings: list[str]
) -> None:
    """Refuse a test set that has a person of the training set. The ids are as the two files spell them."""
    known = list(dict.fromkeys(train))
    found: list[str] = []
    ids = person_ids([*known, *test], request, found)
    findings.extend(note for note in found if note not in findings)
    trained = dict(zip(ids, known, strict=False))
    for row, person in enumerate(ids[len(known) :]):
        if person in trained:
            spelled = "" if trained[person] == test[row] else f", as {quoted(trained[person])}"
            raise DptrainError(
                f"{where(row)}: this person (dataset.user) is also in the training data{spelled}. The "
                "guarantee does not hold for one who is on both sides, so keep each person on one side."
            )


def _check_lost_digits(ids: dict[str, str], findings: list[str]) -> None:
    """An id that a spreadsheet rounded cannot be joined to its person, since several may round to it."""
    shown = {text: len(match[1]) + 1 for text in ids if (match := _SCIENTIFIC.fullmatch(text.strip()))}
    whole = {
        person
        for text, person in ids.items()
        if len(person) > 11 and person.isascii() and person.isdecimal() and text not in shown
    }
    for digits in set(shown.values()):
        form = f".{min(digits, _DIGITS_KEPT) - 1}e"
        rounded = {format(Decimal(ids[text]), form): text for text in shown if shown[text] == digits}
        for person in sorted(whole):
            text = rounded.get(format(Decimal(person), form))
            if text is not None and ids[text] != person:
                raise DptrainError(
                    f"dataset.user: the id {quoted(text)} may be {person} with digits lost, and the person "
                    "would count as two.\nExport the ids again, as text."
                )
    if shown:
        findings.append(
            f"ids such as {quoted(min(shown))} may have lost digits, and then join several people"
        )
    long = {person for person in whole if len(person) > _DIGITS_KEPT}
    cut = {person for person in long if not person[_DIGITS_KEPT:].strip("0")}
    # One id in ten ends in a zero by chance.
    if 4 * len(cut) > len(long) and cut & {each[:_DIGITS_KEPT].ljust(len(each), "0") for each in long - cut}:
        findings.append(
            Caveat(
                "some ids in dataset.user look like others whose digits after the 15th a spreadsheet set to "
                "zero. A person with two ids is less protected: export the ids again, as text"
            )
        )


def _check_three_decimals(ids: dict[str, str], findings: list[str]) -> None:
    """`12.000` is taken as 12,000. That is in doubt if 12 is an id too, and no id is like `12.345`."""
    marked = {text: match for text in ids if (match := _ONE_MARK.fullmatch(text.strip()))}
    if any(match[2] != "000" for match in marked.values()):
        return
    people = set(ids.values())
    doubts = [
        f"dataset.user: the id {quoted(text)} may be {match[1]} or {ids[text]}, and a person who counts as "
        "two is less protected"
        for text, match in marked.items()
        if match[1] in people
    ]
    if len(doubts) > 2:  # too many for chance
        raise DptrainError(f"{doubts[0]}.\nWrite the ids without decimals or thousands marks.")
    findings.extend(doubts[:1])


def person_numbers(people: Sequence[str] | None, rows: np.ndarray | None = None) -> np.ndarray | None:
    """For each of `rows` (all by default), its person's number, from 0 without gaps."""
    if people is None:
        return None
    numbers: dict[str, int] = {}
    chosen = people if rows is None else (people[row] for row in rows)
    return np.array([numbers.setdefault(person, len(numbers)) for person in chosen], dtype=np.int64)


def as_users(numbers: np.ndarray | None) -> Tensor | None:
    """The result of `person_numbers` as the tensor that `Rows.users` holds; None stays None."""
    return None if numbers is None else torch.from_numpy(numbers)
