"""The rows of a table that `predict` or `evaluate` is given."""

from pathlib import Path

from dptrain.data.encoding import Encoding, required
from dptrain.data.records import column_checks, parsers, surveyed
from dptrain.data.records.parsed_columns import model_inputs, parse_columns
from dptrain.data.records.record_files import open_like
from dptrain.data.rows import Rows
from dptrain.data.source import NewRows, Request
from dptrain.formats.given_rows import GivenRows


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows, labelled: bool) -> NewRows:
    """The rows of another file with the training file's columns, encoded as the run's own rows were."""
    table = required(encoding.table)
    records = open_like(path, request, required(encoding.layout), labelled, user=False)
    kinds = {at: column["kind"] for at, column in zip(records.inputs, table.columns, strict=True)}
    units = dict(zip(records.inputs + records.labels, table.units, strict=False))
    values = parsers.for_new_rows(records, request, encoding, kinds, units)
    about_units = column_checks.compare_units(records, values, table.units)
    side, about_cells = parse_columns(
        records, values, request, table.columns, encoding.outputs, encoding.survey, restore_codes=True
    )
    findings = [
        *records.findings,
        *about_units,
        *about_cells,
        *column_checks.odd_new_inputs(records, str(path), table.columns, side.inputs),
        *request.objective.prediction_findings(encoding),
    ]
    targets = surveyed.new_targets(side, records, request, encoding, findings)
    return NewRows(Rows.of(model_inputs(table.columns, side), targets), findings=findings, grid=records.grid)
