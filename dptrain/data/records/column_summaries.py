"""How each column of the training file is read, for `dptrain check` to show."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.records.record_files import Records
from dptrain.findings.about_check import ColumnRead
from dptrain.formats.grid import CATEGORY, NUMBER
from dptrain.tables.category_names import Reading, category_name
from dptrain.tables.rules.reading_rule import Certainty
from dptrain.tables.values import Values

_MOST_FOLDED = 10_000  # With more, each spelling counts as a value, since folding them is slow.


def column_summaries(records: Records, values: Values) -> Iterator[ColumnRead]:
    """A summary of each input and each label, in the file's order."""
    for column in sorted((*records.inputs, *records.labels)):
        is_label = column in records.labels
        if values.kind(column) == CATEGORY:
            yield _of_categories(values, column, is_label)
        else:
            yield _of_quantities(values, column, is_label)


def _of_categories(values: Values, column: int, is_label: bool) -> ColumnRead:
    cells = values.grid.columns[column]
    missing = values.missing(column)
    distinct = int(np.count_nonzero(~missing))
    if distinct <= _MOST_FOLDED:
        reading = Reading(exact=values.is_typed_text(column), typography=True)
        distinct = len(
            {category_name(text, reading) for text in cells.texts(np.flatnonzero(~missing)).to_pylist()}
        )
    return ColumnRead(
        values.grid.name(column),
        CATEGORY,
        is_label,
        missing=int(cells.counts[missing].sum()),
        distinct=distinct,
    )


def _of_quantities(values: Values, column: int, is_label: bool) -> ColumnRead:
    kind = values.kind(column)
    counts = values.grid.columns[column].counts
    reading = values.reading(column, kind)
    parsed = values.distinct_quantities(column, kind)
    missing = np.isnan(parsed)
    present = parsed[~missing]
    unit = values.commonest_unit(column) if kind == NUMBER else None
    in_first_spelling = reading.values[0][~missing]
    return ColumnRead(
        values.grid.name(column),
        kind,
        is_label,
        missing=int(counts[missing].sum()),
        distinct=len(present),
        extremes=(float(present.min()), float(present.max())) if len(present) else None,
        unit=unit or "",
        second_spelling=bool((present != in_first_spelling).any()),
        by_rule=tuple(
            (rule.name, int(counts[places].sum()))
            for rule, places in reading.recognised
            if rule.certainty is not Certainty.SURE
        ),
        unreadable=int(counts[reading.unreadable].sum()),
    )
