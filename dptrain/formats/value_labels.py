"""Value labels, which name all the codes of a category or only a few special values of a quantity.

Only the labels and the declared level of measurement tell the two apart, so that no row changes how the
others are read, and a small file is read like a large one.
"""

import re
from collections import Counter
from itertools import pairwise

import pyarrow as pa

from dptrain.formats.grid import CATEGORY, NUMBER, Cells
from dptrain.formats.nonanswers import is_nonanswer
from dptrain.user_text import fold, quoted

_SPECIAL_CODE = re.compile(r"-.*|9+[5-9]|777+|888+")  # as surveys code the reasons for a missing answer


def applied(
    cells: Cells, labels: dict[str, str], measure: str | None, title: str, findings: list[str]
) -> Cells:
    """The column with its codes replaced by their labels if it is a category, and otherwise with its values.

    `labels` is keyed by a code's text, `measure` is SPSS's level of measurement, and `title` starts a note.
    """
    if cells.declared is None:  # dates
        return _replaced(
            cells, dict.fromkeys(filter(lambda code: _is_absent(labels[code]), labels), ""), None
        )
    if cells.declared == NUMBER:  # a letter stands for an extended missing value, which is empty already
        labels = {code: label for code, label in labels.items() if re.match(r"-?\d", code)}
    if _is_category(labels, measure, cells.declared == NUMBER):
        uses = Counter(map(fold, labels.values()))
        names = {
            code: label if uses[fold(label)] == 1 else f"{label} ({code})"
            for code, label in labels.items()
            if label.strip()
        }
        return _replaced(cells, names, CATEGORY)
    present = set(cells.values.to_pylist())
    absent = [code for code in labels if code in present and _is_absent(labels[code])]
    kept = [code for code in labels if code in present and code not in absent]
    for codes, fate in ((absent, "missing"), (kept, "it stands; dataset.missing can name it")):
        if codes:
            listed = ", ".join(f"{code} ({quoted(labels[code])})" for code in codes[:5])
            findings.append(f"{title} has labels for only some values, and {listed} is read as {fate}")
    return _replaced(cells, dict.fromkeys(absent, ""), cells.declared)


def _is_absent(label: str) -> bool:
    """Among numbers, the label "none" means zero."""
    text = fold(re.sub(r"^\W*\d+\W+", "", label))  # some files start each label with its code
    return bool(text) and text not in ("none", "nil") and is_nonanswer(text) and not _is_degree(text)


def _is_degree(text: str) -> bool:
    """Whether a label that starts with "not" is an answer, as in "not at all" or "not satisfied"."""
    reasons = (
        "know|appl|ask|answer|avail|stated|record|report|ascert|specif|given|provid|univ|sure|say|collect"
    )
    return re.match(r"(not|do|does|did|don\W?t) ", text) is not None and not re.search(reasons, text)


def _is_category(labels: dict[str, str], measure: str | None, numeric: bool) -> bool:
    answers = [code for code, label in labels.items() if not _is_absent(label)]
    if not numeric or measure == "nominal":
        return len(answers) >= 2
    codes = sorted(float(code) for code in answers if not _SPECIAL_CODE.fullmatch(code))
    # Labels at the two ends of a scale, or for "none" and a top code, leave a quantity in between.
    return any(high - low == 1 for low, high in pairwise(codes)) or (len(codes) >= 3 and measure != "scale")


def _replaced(cells: Cells, texts: dict[str, str], declared: str | None) -> Cells:
    values = [texts.get(value, value) for value in cells.values.to_pylist()]
    return Cells.of(pa.chunked_array([pa.array(values, pa.large_string())]), declared).take(cells.codes)
