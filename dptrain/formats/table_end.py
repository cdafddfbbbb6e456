"""What people put among or below a table's records: rows of totals, and footnotes."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import FootnotesSkipped, Subtotals
from dptrain.formats.grid import Cells, Grid, blank_rows

_ROWS_BELOW = 12  # the most that are expected below the records
_SAMPLE_ROWS = 200
_FEWEST_ADDED = 10  # numbers, for a sum of them to be no chance
TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean|summe|gesamt):?", re.IGNORECASE)
_TOTALS = r"(grand |overall |sub-?)?totals?|summe|gesamt\w*|insgesamt|totaal|totale|totalt|合計|合计|итого"
_STATISTICS = r"sum|average|avg|mean|median|overall|mittelwert|moyenne"
# As in "Total (n = 40)" or "Total of all wards". "Total knee replacement" is a record.
_QUALIFIER = r"( ?\(.*\)| (of |for )?all\b.*| (general|général|patients|rows|records|cases|count))?\W*"
_SUMMARY = re.compile(rf"({_TOTALS}|{_STATISTICS}){_QUALIFIER}", re.IGNORECASE)
# These are also names and places, so they only let the search go on upwards.
_SPREAD = re.compile(r"(s\.?[de]|st\.? ?d(ev)?|standard \w+|min\w*|max\w*|range|iqr|n|count|\d*%)\W*", re.I)
_SUBTOTAL_WORDS = {"total", "totals", "subtotal", "subtotals", "sub-total"}
_FOOTNOTE = re.compile(
    r"[*†‡#]+ ?\w+ .*|(notes?|sources?|legend|key|abbreviations|quelle)\s?:.+|\(?\d+ (rows?|records?)\b.*"
    r"|(exported|generated|printed|created|downloaded|extracted) (on|at|by|from|\d).*"
    r"|end of (report|file|data)",
    re.IGNORECASE,
)
_NUMBER = r"^-?\d{1,15}([.,]\d+)?$"


def without_end(grid: Grid, first_reading: bool) -> Grid:
    """The grid without its footnotes, and without the blank rows at its end. A row of totals is refused.

    The `first_reading` knew no footnotes, and only totals in the very last row.
    """
    findings: list[Finding] = []
    footnotes = [] if first_reading else _footnotes(grid)
    if footnotes:
        findings.append(FootnotesSkipped(grid.where(footnotes[0]), len(footnotes)))
        grid = grid.take(np.delete(np.arange(len(grid)), footnotes))
    filled_rows = np.flatnonzero(~blank_rows(grid))
    length = filled_rows[-1] + 1 if len(filled_rows) else 0
    if length < len(grid):
        grid = grid.take(np.arange(length))
    if length and len(grid.columns) > 1:
        totals = [length - 1] if _is_named_by(TOTAL, grid, length - 1) else []
        if not first_reading:
            totals += _other_totals(grid, filled_rows)
        if totals:
            raise DptrainError(f"{grid.where(min(totals))} is a row of totals, not a record: delete it")
        findings += _subtotals(grid)
    return replace(grid, findings=(*grid.findings, *findings))


def _filled(grid: Grid, row: int) -> dict[int, str]:
    """The row's cells that are not empty, by column."""
    texts = (cells.text(row) for cells in grid.columns)
    return {column: text for column, text in enumerate(texts) if text}


def _footnotes(grid: Grid) -> list[int]:
    """The rows that have nothing but a remark in their first cell. A narrow table may be one of texts.

    Where a row stands does not count, or one more record below the footnotes would make records of them.
    """
    if len(grid.columns) < 3:
        return []
    first, *others = grid.columns
    rows = np.flatnonzero(blank_rows(replace(grid, columns=others)))
    return [row for row in rows.tolist() if _FOOTNOTE.fullmatch(first.text(row))]


def _is_named_by(word: re.Pattern[str], grid: Grid, row: int) -> bool:
    """Whether the row starts with a word such as "Total", which no other row has in that column."""
    column, text = next(iter(_filled(grid, row).items()))
    cells = grid.columns[column]
    return word.fullmatch(text) is not None and cells.counts[cells.codes[row]] == 1


def _other_totals(grid: Grid, filled_rows: np.ndarray) -> list[int]:
    """Totals in the first row, in the last, or above further rows of figures or notes at the end."""
    candidates = [int(filled_rows[0])]
    for row in reversed(filled_rows[-_ROWS_BELOW:].tolist()):
        candidates.append(row)
        if not _could_be_below_totals(grid, row):
            break
    return [row for row in candidates if _is_summary(grid, row) or _holds_sums(grid, row)]


def _could_be_below_totals(grid: Grid, row: int) -> bool:
    """Whether the row is a note, or holds further figures about the records."""
    return len(_filled(grid, row)) == 1 or _is_summary(grid, row) or _is_named_by(_SPREAD, grid, row)


def _is_summary(grid: Grid, row: int) -> bool:
    return _is_named_by(_SUMMARY, grid, row) and _has_figures(grid, row)


def _has_figures(grid: Grid, row: int) -> bool:
    """Whether the row has cells after its first, and none of them is a word."""
    _, *texts = _filled(grid, row).values()
    return bool(texts) and not any(re.match(r"[^\W\d]{2}", text) for text in texts)


def _holds_sums(grid: Grid, row: int) -> bool:
    """Whether most of the row's numbers are the sums of their columns, whatever the row is called."""
    numbers = {at: text for at, text in _filled(grid, row).items() if re.match(_NUMBER, text, re.ASCII)}
    sums = [
        at for at, text in numbers.items() if _is_sum(grid.columns[at], float(text.replace(",", ".")), row)
    ]
    return 2 * len(sums) > len(numbers)


def _is_sum(cells: Cells, total: float, row: int) -> bool:
    """Whether `total` is the sum of the rows above, or for the first row of those below."""
    codes = cells.codes[:row] if row else cells.codes[1:]
    # A few rows show that most numbers are far too small, and spare the reading of the whole column.
    if abs(total) < abs(_numbers(Cells(cells.texts(codes[:_SAMPLE_ROWS]))).sum()) / 2:
        return False
    added = _numbers(cells)[codes]
    if np.count_nonzero(added) < _FEWEST_ADDED or abs(total) <= np.abs(added).max():
        return False
    return bool(np.isclose(added.sum(), total, rtol=1e-4))


def _numbers(cells: Cells) -> np.ndarray:
    """For each distinct value, its number if it has only digits and a decimal mark, and else 0."""

    def with_either_mark(words: Cells) -> np.ndarray:
        texts = pc.if_else(pc.match_substring_regex(words.values, _NUMBER), words.values, "0")
        return pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()

    return cells.for_words(with_either_mark, cells.numbers.copy())


def _subtotals(grid: Grid) -> list[Finding]:
    """Rows that look like subtotals are noted and not refused, since "total" can be a category."""
    first, *others = grid.columns
    subtotals = first.rows(first.among(_SUBTOTAL_WORDS))
    if subtotals.any():
        subtotals &= np.any([cells.among({""})[cells.codes] for cells in others], axis=0)
    if not subtotals.any():
        return []
    return [Subtotals(grid.where(int(subtotals.argmax())), int(subtotals.sum()))]
