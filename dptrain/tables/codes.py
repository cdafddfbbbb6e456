"""Codes made of digits, such as postcodes, which spreadsheets take for numbers and spell another way."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.formats.grid import Cells, flags
from dptrain.user_text import quoted

_CODE = r"^\d{1,30}(\.\d{1,30})?$"
_MOST_ZEROS = 3  # that a code is taken to have lost at its start


def bare(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is digits with at most a point: no sign, unit or other mark."""
    return flags(pc.match_substring_regex(cells.values, _CODE))


def zero_padded(cells: Cells) -> np.ndarray:
    """For each distinct value, whether it is bare digits with a leading zero, which a number would lose."""
    return flags(pc.match_substring_regex(cells.values, r"^0\d+(\.\d+)?$"))


def twin_fractions(cells: Cells) -> list[tuple[str, str]]:
    """The pairs of values, such as 345.1 and 345.10, that would be one as numbers."""
    return _twins(text for text in cells.values.filter(bare(cells)).to_pylist() if "." in text)


def note_twins(title: str, columns: list[Cells], findings: list[str]) -> None:
    """Add a note if the categories in these columns include two that differ by leading zeros alone."""
    texts = [text for cells in columns for text in cells.values.filter(bare(cells)).to_pylist()]
    for first, second in _twins(text for text in texts if "." not in text)[:1]:
        findings.append(
            f"{quoted(first)} and {quoted(second)} are two categories of {title}; if a spreadsheet dropped "
            "leading zeros, put them back"
        )


def restored(
    title: str, cells: Cells, known: Callable[[list[str]], np.ndarray], findings: list[str]
) -> Cells:
    """The column, with each unknown code replaced by a known one that differs only by zeros at its ends.

    `known` says which texts have a model input of their own.
    """
    texts, changed = cells.values.to_pylist(), ""
    places = np.flatnonzero(bare(cells))
    places = places[~known([texts[place] for place in places])]
    candidates = [(place, other) for place in places for other in _respellings(texts[place])]
    found = [pair for pair, fits in zip(candidates, known([c for _, c in candidates]), strict=True) if fits]
    matches = np.bincount([place for place, _ in found], minlength=len(texts))
    for place, other in found:
        if matches[place] == 1:
            changed = changed or f"{quoted(texts[place])} in {title} is taken for {quoted(other)}"
            texts[place] = other
    if not changed:
        return cells
    findings.append(f"{changed}, as in training; spreadsheets drop such zeros")
    return replace(cells, values=pa.array(texts, pa.large_string()))


def _shortest(code: str) -> str:
    return (code.rstrip("0").rstrip(".") if "." in code else code).lstrip("0")


def _twins(codes: Iterable[str]) -> list[tuple[str, str]]:
    first: dict[str, str] = {}
    return [(twin, code) for code in codes if (twin := first.setdefault(_shortest(code), code)) != code]


def _respellings(code: str) -> set[str]:
    short = _shortest(code)
    ends = ("", "0") if "." in short else ("",)
    forms = {"0" * zeros + short + end for zeros in range(_MOST_ZEROS + 1) for end in ends}
    return {form for form in forms if form[:1].isdigit()} - {code}
