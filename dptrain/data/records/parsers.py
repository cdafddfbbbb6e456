"""The parsers of a table's cells before the survey has answered, and after the run has ended."""

from dptrain.data.encoding import FIRST_READING, Encoding
from dptrain.data.records import label_columns
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.tables.doubts import Doubts
from dptrain.tables.values import Values


def before_survey(records: Records, request: Request, kinds: dict[int, str]) -> Values:
    """The parser of the training file, given the `kinds` of those columns that need no vote."""
    return Values(
        records.grid,
        request.dataset,
        kinds=kinds,
        doubts=Doubts(records.owners),
        first_reading=request.reading == FIRST_READING,
    )


def for_new_rows(
    records: Records,
    request: Request,
    encoding: Encoding,
    kinds: dict[int, str],
    units: dict[int, str | None],
) -> Values:
    """The parser of new rows, given the inputs' `kinds` and the `units` that the run found."""
    values = Values(
        records.grid,
        request.dataset,
        encoding.spellings,
        kinds=kinds | label_columns.label_kinds(records, request, encoding.survey),
        units={at: unit for at, unit in units.items() if unit},
        doubts=Doubts(strict=True),
        inherits=True,
        first_reading=encoding.reading == FIRST_READING,
        described=dict(zip(records.inputs, encoding.table.columns, strict=True)) if encoding.table else {},
    )
    values.follow_own_spellings()
    return values
