"""Codes made of digits, such as postcodes, which spreadsheets take for numbers and spell another way."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import compress

import numpy as np
import pyarrow as pa

from dptrain.findings import Finding
from dptrain.findings.about_cells import RestoredCode, TwinCodes
from dptrain.formats.grid import Cells

BARE_CODE = r"^\d{1,30}(\.\d{1,30})?$"
_MOST_ZEROS = 3  # that a code is taken to have lost at its start


def bare(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is digits with at most a point: no sign, unit or other mark."""
    return cells.matching(BARE_CODE, any_case=False) | cells.each(_are_unsigned_numbers)


def _are_unsigned_numbers(cells: Cells) -> np.ndarray:
    return cells.shapes.astype(bool) & ~np.signbit(cells.numbers)


def zero_padded(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is bare digits with a leading zero, which a number would lose."""
    return cells.matching(r"^0\d+(\.\d+)?$", any_case=False)


def twin_fractions(cells: Cells) -> list[tuple[str, str]]:
    """The pairs of values, such as 345.1 and 345.10, that would be one as numbers."""
    return _twins(text for text in cells.values.filter(bare(cells)).to_pylist() if "." in text)


def twin_categories(title: str, columns: list[Cells]) -> list[Finding]:
    """A remark if the categories in these columns include two that differ by leading zeros alone."""
    if len(columns) == 1 and not zero_padded(columns[0]).any():
        return []
    texts = [text for cells in columns for text in cells.values.filter(bare(cells)).to_pylist()]
    twins = _twins(text for text in texts if "." not in text)
    return [TwinCodes(title, *twins[0])] if twins else []


def restore_zeros(
    title: str, cells: Cells, known: Callable[[list[str]], np.ndarray]
) -> tuple[Cells, list[Finding]]:
    """The column, with each unknown code replaced by the known one that differs only by zeros at its ends.

    `known` says which texts have a model input of their own. A code that fits several stays as it is.
    """
    texts = cells.values.to_pylist()
    places = np.flatnonzero(bare(cells))
    unknown = places[~known([texts[place] for place in places])]
    candidates = [(place, spelling) for place in unknown for spelling in with_other_zeros(texts[place])]
    matches = list(compress(candidates, known([spelling for _, spelling in candidates])))
    match_counts = Counter(place for place, _ in matches)
    replacements = [(place, spelling) for place, spelling in matches if match_counts[place] == 1]
    if not replacements:
        return cells, []
    place, spelling = replacements[0]
    example = RestoredCode(title, texts[place], spelling)
    for place, spelling in replacements:
        texts[place] = spelling
    return Cells(pa.array(texts, pa.large_string()), cells.codes, cells.declared), [example]


def _shortest(code: str) -> str:
    """The code without the zeros that a number would lose."""
    if "." in code:
        code = code.rstrip("0").rstrip(".")
    return code.lstrip("0")


def _twins(codes: Iterable[str]) -> list[tuple[str, str]]:
    """Each code that is the same number as an earlier one, paired with the first such code."""
    first_spellings: dict[str, str] = {}
    twins = []
    for code in codes:
        first = first_spellings.setdefault(_shortest(code), code)
        if first != code:
            twins.append((first, code))
    return twins


def with_other_zeros(code: str) -> set[str]:
    """The codes that this one may have been before a spreadsheet took it for a number."""
    short = _shortest(code)
    ends = ("", "0") if "." in short else ("",)
    forms = {"0" * zeros + short + end for zeros in range(_MOST_ZEROS + 1) for end in ends}
    return {form for form in forms if form[:1].isdigit()} - {code}
