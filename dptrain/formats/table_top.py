"""What the first rows of a text file or a sheet say about its table: its title, its names and its width."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_files import MergedCellsFilled, RowNamesAssumed, TitleSkipped
from dptrain.formats import header
from dptrain.formats.grid import Row, check_width
from dptrain.formats.header import Expected, Start, filled
from dptrain.formats.merges import Merges

SAMPLE_ROWS = 200


@dataclass(frozen=True)
class TableTop:
    """The top of a table. A row's length counts the empty cells at its end, and its width does not."""

    line: int  # where the table starts, with its header if it has one
    first_record_line: int
    names: list[str] | None
    guessed: bool  # whether no setting confirms the names
    width: int
    first_length: int  # of the row at `line`
    usual_length: int
    records: list[Row]  # the rows below the header that were taken to find all this
    findings: list[Finding]


def read_top(path: Path, rows: Iterator[Row], is_text: bool, expected: Expected, merges: Merges) -> TableTop:
    """Take the first of the `rows`, and find the table in them. The others stay in the iterator."""
    taken, sample = _first_rows(path, rows)
    short_header = header.above_row_names(sample, expected) if is_text else None
    if short_header is not None:
        line, cells = sample[short_header]
        sample[short_header] = (line, ["", *cells])
    start = header.find_start(path, merges.header_once(sample), expected)
    if short_header is not None and not (start.header and start.at == short_header):
        raise header.unclear_header_error(path, sample[short_header][0])
    if start.header:
        start = _last_header_row(path, sample, start, merges, expected)

    line, first_cells = sample[start.at]
    table_rows = [cells for _, cells in sample[start.at :]]
    usual_length = Counter(map(len, table_rows)).most_common(1)[0][0]
    if start.header:
        width = filled(first_cells)
        header_cells = merges.names(sample[start.at], sample[start.at - 1]) if start.at else first_cells
        names = [" ".join(name.split()) for name in header_cells[:width]]
        first_record_line = line + 1
    else:
        width = usual_length if is_text else max(map(filled, table_rows))
        names = None
        first_record_line = line

    findings: list[Finding] = []
    if start.at:
        findings.append(TitleSkipped(path, count=start.at, table_line=line))
    if merges.any_from(first_record_line):
        findings.append(MergedCellsFilled(path))
    if short_header is not None:
        findings.append(RowNamesAssumed(path))
    records = [(number, cells) for number, cells in taken if number >= first_record_line]
    return TableTop(
        line,
        first_record_line,
        names,
        start.guessed,
        width,
        len(first_cells),
        usual_length,
        records,
        findings,
    )


def _first_rows(path: Path, rows: Iterator[Row]) -> tuple[list[Row], list[Row]]:
    """The rows from the first filled one up to SAMPLE_ROWS filled ones, and those filled ones alone."""
    taken = []
    sample = []
    for line, cells in rows:
        if width := filled(cells):
            check_width(path, width)
            sample.append((line, cells))
        if sample:
            taken.append((line, cells))
        if len(sample) == SAMPLE_ROWS:
            break
    if not sample:
        raise DptrainError(f"{path} is empty")
    return taken, sample


def _last_header_row(
    path: Path, sample: list[Row], start: Start, merges: Merges, expected: Expected
) -> Start:
    """Where cells of the header are merged downwards, its last row has the most specific names."""
    bottom = merges.bottom(sample[start.at][0])
    last = max(at for at, (line, _) in enumerate(sample) if line <= bottom)
    if last > start.at and header.could_be_record(sample, last, expected):
        raise DptrainError(
            f"{path}: merged cells join the header to row {sample[last][0]}, which could be data: split them"
        )
    return start._replace(at=last)
