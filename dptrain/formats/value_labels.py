"""Value labels, which name all the codes of a category or only a few special values of a quantity.

Only the labels and the declared level of measurement tell the two apart, so that no row changes how the
others are read, and a small file is read like a large one.
"""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from dptrain.findings import Finding
from dptrain.findings.about_files import LabelledQuantity
from dptrain.formats.grid import CATEGORY, NUMBER, Cells
from dptrain.formats.nonanswers import is_nonanswer
from dptrain.user_text import fold

_SPECIAL_CODE = re.compile(r"-.*|9+[5-9]|777+|888+")  # as surveys code the reasons for a missing answer
_NEGATION = re.compile(r"(not|do|does|did|don\W?t) ")
_REASON_FOR_NO_ANSWER = re.compile(
    "know|appl|ask|answer|avail|stated|record|report|ascert|specif|given|provid|univ|sure|say|collect"
)


def applied(
    cells: Cells, labels: dict[str, str], measure: str | None, path: Path, name: str
) -> tuple[Cells, list[Finding]]:
    """The column with its codes replaced by their labels if it is a category, and otherwise with its values.

    `labels` is keyed by a code's text, and `measure` is SPSS's level of measurement. The file's `path` and
    the column's `name` are for the findings.
    """
    if cells.declared == NUMBER:  # A letter stands for an extended missing value, which is empty already.
        labels = {code: label for code, label in labels.items() if re.match(r"-?\d", code)}
    holds_dates = cells.declared is None
    if not holds_dates and _is_category(labels, measure, numeric=cells.declared == NUMBER):
        return _replaced(cells, _category_names(labels), CATEGORY), []
    present = set(cells.values.to_pylist())
    used = [(code, label) for code, label in labels.items() if code in present]
    absent = tuple((code, label) for code, label in used if _is_absent(label))
    kept = tuple((code, label) for code, label in used if not _is_absent(label))
    findings: list[Finding] = []
    if absent and not holds_dates:
        findings.append(LabelledQuantity(path, name, absent, read_as_missing=True))
    if kept and not holds_dates:
        findings.append(LabelledQuantity(path, name, kept, read_as_missing=False))
    return _replaced(cells, {code: "" for code, _ in absent}, cells.declared), findings


def _category_names(labels: dict[str, str]) -> dict[str, str]:
    """The name of each code: its label, with the code added if another has the same label."""
    uses = Counter(map(fold, labels.values()))
    return {
        code: label if uses[fold(label)] == 1 else f"{label} ({code})"
        for code, label in labels.items()
        if label.strip()
    }


def _is_absent(label: str) -> bool:
    """Whether the label says that there is no answer. "None" does not: among numbers, it means zero."""
    text = fold(re.sub(r"^\W*\d+\W+", "", label))  # some files start each label with its code
    return bool(text) and text not in ("none", "nil") and is_nonanswer(text) and not _is_degree(text)


def _is_degree(text: str) -> bool:
    """Whether a label that starts with "not" is an answer, as in "not at all" or "not satisfied"."""
    return _NEGATION.match(text) is not None and not _REASON_FOR_NO_ANSWER.search(text)


def _is_category(labels: dict[str, str], measure: str | None, numeric: bool) -> bool:
    answers = [code for code, label in labels.items() if not _is_absent(label)]
    if not numeric or measure == "nominal":
        return len(answers) >= 2
    codes = sorted(float(code) for code in answers if not _SPECIAL_CODE.fullmatch(code))
    # Labels at the two ends of a scale, or for "none" and a top code, leave a quantity in between.
    has_neighbours = any(high - low == 1 for low, high in pairwise(codes))
    return has_neighbours or (len(codes) >= 3 and measure != "scale")


def _replaced(cells: Cells, texts: dict[str, str], declared: str | None) -> Cells:
    values = [texts.get(value, value) for value in cells.values.to_pylist()]
    return Cells.of(pa.chunked_array([pa.array(values, pa.large_string())]), declared).take(cells.codes)
