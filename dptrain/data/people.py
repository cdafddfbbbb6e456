"""The ids in dataset.user. A person who counted as two would have half the protection.

So the spellings that programs make of an id are one id. Each id is brought to its one form without a look at
the others. If other rows had a say, one more person could join two who are there already.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from dptrain.data import earlier_splits
from dptrain.data.rows import Where
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import AmbiguousId, IdsCutToZeros, IdsKeptApart, JoinedIds, RoundedIds
from dptrain.formats.cells import Cells, flags
from dptrain.formats.distinct import distinct_numbers, distinct_texts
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
_LONG_NUMBER = "^[0-9]{12,}$"
# All that _SCIENTIFIC and _ONE_MARK match have a mark between two digits, of which _ONE_MARK's may be any.
_MAYBE_MARKED = r"[0-9\x{80}-\x{10ffff}][.,][0-9\x{80}-\x{10ffff}]"


class RowIds(Sequence[str]):
    """Each row's id, as a column, so that each is worked on once and millions are no Python objects."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    @classmethod
    def of(cls, ids: Sequence[str]) -> "RowIds":
        """The same ids, numbered in the order in which they come."""
        if isinstance(ids, cls):
            return ids
        return cls(Cells(*distinct_texts([_for_arrow(ids)], len(ids))))

    def __len__(self) -> int:
        return len(self.cells.codes)

    def __getitem__(self, row: Any) -> str:
        return self.spelled(self.cells.codes[[row]])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(np.array(list(self.distinct()), object)[self.cells.codes])

    def distinct(self) -> Iterator[str]:
        """Each id once, in the order of `cells.values`."""
        return chain.from_iterable(_for_python(block.values) for block in self.cells.blocks())

    def spelled(self, places: np.ndarray) -> list[str]:
        """Some of the `distinct` ids."""
        return _for_python(self.cells.texts(places))


def _for_arrow(ids: Iterable[str]) -> pa.Array:
    """The id of a Dataset's item or of a file's name may hold half of a pair of surrogates, which is kept."""
    as_bytes = pa.array([each.encode(errors="surrogatepass") for each in ids], pa.large_binary())
    return as_bytes.view(pa.large_string())


def _for_python(ids: pa.Array) -> list[str]:
    return [each.decode(errors="surrogatepass") for each in ids.view(pa.large_binary()).to_pylist()]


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
    ids, findings = joined_spellings(RowIds.of(spellings), request)
    return list(ids), findings


def joined_spellings(spelled: RowIds, request: Request) -> tuple[RowIds, list[Finding]]:
    """As `person_ids`, for a column."""
    people = _in_one_form(spelled, canonical_id)  # a row for each spelling
    findings: list[Finding] = []
    if earlier_splits.is_first(request):  # the run's people and split stay those that it started with
        count = people.cells.distinct
        people = _in_one_form(spelled, partial(fold, typography=False))
        if count < people.cells.distinct:
            findings.append(IdsKeptApart())
    else:
        places = np.flatnonzero(spelled.cells.each(partial(_match, _MAYBE_MARKED)))
        marked = dict(zip(spelled.spelled(places), people.spelled(people.cells.codes[places]), strict=True))
        findings += _check_lost_digits(marked, people, places)
        findings += _check_three_decimals(marked, people)
    person_of_spelling = people.cells.codes
    if people.cells.distinct < spelled.cells.distinct:
        # Up to the first spelling that is joined to another, each has the next number.
        second = (person_of_spelling != np.arange(len(person_of_spelling))).argmax()
        findings.append(JoinedIds(*spelled.spelled(np.array([person_of_spelling[second], second]))))
    return RowIds(Cells(people.cells.values, person_of_spelling[spelled.cells.codes])), findings


def _in_one_form(spelled: RowIds, form: Callable[[str], str]) -> RowIds:
    """The `form` of each distinct id. That of a plain one must be its lower case."""

    def forms_of(block: Cells) -> pa.Array:
        texts = block.values
        lower = pc.ascii_lower(texts)
        others = ~flags(pc.match_substring_regex(texts, f"^(?:{_PLAIN.pattern})$"))
        if not others.any():
            return lower
        return pc.replace_with_mask(lower, others, _for_arrow(map(form, _for_python(texts.filter(others)))))

    return RowIds(Cells(*distinct_texts(map(forms_of, spelled.cells.blocks()), spelled.cells.distinct)))


def _match(pattern: str, ids: Cells) -> np.ndarray:
    return flags(pc.match_substring_regex(ids.values, pattern))


def _some_were_cut_to_zeros(numbers: pa.Array) -> bool:
    """Whether some of these distinct ids seem to be others whose last digits a spreadsheet set to zero."""
    long = numbers.filter(pc.greater(pc.binary_length(numbers), _DIGITS_KEPT))
    end_in_zeros = flags(pc.match_substring_regex(long, rf"^\d{{{_DIGITS_KEPT}}}0+$"))
    if 4 * np.count_nonzero(end_in_zeros) <= len(long):  # one id in ten ends in a zero by chance
        return False
    others = long.filter(~end_in_zeros).to_pylist()
    others_if_cut = {number[:_DIGITS_KEPT].ljust(len(number), "0") for number in others}
    return not others_if_cut.isdisjoint(long.filter(end_in_zeros).to_pylist())


def refuse_shared_people(
    train: Sequence[str], test: Sequence[str], where: Where, request: Request
) -> list[Finding]:
    """Refuse a test set that has a person of the training set. The ids are as the two files spell them.

    Returns the findings about the ids of both sides together. `where` names a row of the test set.
    """
    known = RowIds.of(train)
    tested = RowIds.of(test)
    count = known.cells.distinct
    spellings = (block.values for side in (known, tested) for block in side.cells.blocks())
    both = RowIds(Cells(*distinct_texts(spellings, count + tested.cells.distinct)))
    ids, findings = joined_spellings(both, request)
    trained, others = np.split(ids.cells.codes, [count])
    shared = tested.cells.rows(np.isin(others, trained))
    if shared.any():
        row = int(shared.argmax())
        *_, in_training = known.spelled(np.flatnonzero(trained == others[tested.cells.codes[row]]))
        spelled = "" if in_training == test[row] else f", as {quoted(in_training)}"
        raise DptrainError(
            f"{where(row)}: this person (dataset.user) is also in the training data{spelled}. The "
            "guarantee does not hold for one who is on both sides, so keep each person on one side."
        )
    return findings


def _check_lost_digits(marked: dict[str, str], people: RowIds, places: np.ndarray) -> list[Finding]:
    """An id that a spreadsheet rounded cannot be joined to its person, since several may round to it.

    `people` has a row for each spelling, and `marked` has the person of each spelling at the `places`.
    """
    digits_shown = {}  # by each spelling that is in scientific notation
    is_written_out = np.ones(len(people), bool)
    for place, text in zip(places, marked, strict=True):
        if match := _SCIENTIFIC.fullmatch(text.strip()):
            digits_shown[text] = 1 + len(match[1])
            is_written_out[place] = False
    # The other ids that are long enough for a spreadsheet to round.
    chosen = np.zeros(people.cells.distinct, bool)
    chosen[people.cells.codes[is_written_out]] = True
    written_out = people.cells.texts(
        np.flatnonzero(chosen & people.cells.each(partial(_match, _LONG_NUMBER)))
    )
    for digits in set(digits_shown.values()):
        form = f".{min(digits, _DIGITS_KEPT) - 1}e"
        rounded = {
            format(Decimal(marked[text]), form): text for text in digits_shown if digits_shown[text] == digits
        }
        for person in sorted(written_out.to_pylist()):
            spelling = rounded.get(format(Decimal(person), form))
            if spelling is not None and marked[spelling] != person:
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


def _check_three_decimals(ids: dict[str, str], everybody: RowIds) -> list[AmbiguousId]:
    """`12.000` is taken as 12,000. That is in doubt if 12 is an id too, and no id is like `12.345`.

    `ids` has the person of each spelling that may have such a mark.
    """
    marked = {text: match for text in ids if (match := _ONE_MARK.fullmatch(text.strip()))}
    if not marked or any(match[2] != "000" for match in marked.values()):
        return []
    people = set(everybody.distinct())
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
    codes = RowIds.of(people).cells.codes
    codes = (codes if rows is None else codes[rows]).astype(np.int64)
    _, codes[:] = distinct_numbers(codes)  # People are numbered in the order in which they first come.
    return codes


def as_users(numbers: np.ndarray | None) -> Tensor | None:
    """The result of `person_numbers` as the tensor that `Rows.users` holds; None stays None."""
    return None if numbers is None else torch.from_numpy(numbers)
