"""Durations, ids, periods and other typed columns mean the same in every format, or are refused."""

import datetime
import uuid
from dataclasses import replace
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from own_data import dense, encoded, read, settings
from table_grids import declared, grid_of, scored, texts

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import FIRST_READING
from dptrain.data.records import frames
from dptrain.errors import DptrainError
from dptrain.formats import arrow_types
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid

ROWS = 40
LABELS = ["p", "q"] * (ROWS // 2)
STAYS = pd.to_timedelta(np.arange(ROWS) * 7, unit="h")


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def trained(frame, tmp_path):
    frame.assign(y=LABELS).to_parquet(tmp_path / "train.parquet")
    config = settings("table", tmp_path / "train.parquet", label="y", test_share=0)
    encoding, train, _ = encoded(config)
    return config, encoding, dense(train.inputs)


def inputs(config, encoding, rows):
    if isinstance(rows, pd.DataFrame):
        rows = GivenRows(frames.as_grid(rows, encoding, labelled=False, decimal_comma=False))
    new = scored(config, encoding, rows)
    assert not new.unread
    return dense(new.rows.inputs)


def test_a_duration_scores_alike_in_any_unit_and_any_format(tmp_path):
    config, encoding, expected = trained(pd.DataFrame({"stay": STAYS.as_unit("us")}), tmp_path)
    assert len(expected.unique(dim=0)) > ROWS / 2
    given = []
    for unit in ("s", "ms", "ns"):
        frame = pd.DataFrame({"stay": STAYS.as_unit(unit), "n": 1})
        frame.to_parquet(tmp_path / unit)
        given += [frame, tmp_path / unit]
    given.append(frame.astype(object))
    given.append(pd.DataFrame({"stay": np.fromiter(STAYS.to_numpy(), object)}, dtype=object))
    frame.to_csv(tmp_path / "a.csv", index=False)
    given.append(tmp_path / "a.csv")
    for number_format in ("[h]:mm:ss", "h:mm"):
        book = openpyxl.Workbook()
        book.active.append(["stay"])
        for row, stay in enumerate(STAYS, start=2):
            book.active.cell(row, 1, stay / pd.Timedelta(days=1)).number_format = number_format
        book.save(path := tmp_path / f"{len(number_format)}.xlsx")
        given.append(path)
    for rows in given:
        torch.testing.assert_close(inputs(config, encoding, rows), expected)


def test_a_duration_is_not_taken_for_a_number_of_hours(tmp_path):
    config, encoding, _ = trained(
        pd.DataFrame({"stay": [f"{7 * row} hours" for row in range(ROWS)]}), tmp_path
    )
    with pytest.raises(DptrainError, match="is not a number in hours"):
        scored(config, encoding, parquet(tmp_path / "a", stay=STAYS))


def test_the_first_reading_keeps_the_stored_numbers(tmp_path):
    path = parquet(tmp_path / "a", stay=pa.array([90], pa.duration("s")), id=[b"\xff"], bp=[{"sys": 1}])
    grid = read_grid(path, DatasetConfig(), Expected(True, ["stay"], first_reading=True), keep_blank=True)
    assert texts(grid) == {"stay": ["90"], "id": [""], "bp": [""]}
    _, encoding, _ = trained(frame := pd.DataFrame({"stay": STAYS.as_unit("s")}), tmp_path)
    grid = frames.as_grid(frame, replace(encoding, reading=FIRST_READING), False, False)
    assert texts(grid)["stay"][1] == "25200"


def test_parts_may_store_a_duration_in_different_units(tmp_path):
    for unit in ("s", "ns"):
        parquet(tmp_path / f"{unit}.parquet", stay=STAYS.as_unit(unit), y=LABELS)
    (days,) = read(settings("table", tmp_path, label="y", test_share=0)).sides.train.inputs
    np.testing.assert_allclose(days, np.tile(np.arange(ROWS) * 7 / 24, 2))


def test_the_times_of_spss_and_sas_are_durations(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"stay": [129_600.0], "y": [1]})
    pyreadstat.write_sav(frame, str(tmp_path / "a"), variable_format={"stay": "DTIME11"})
    pyreadstat.write_xport(frame, str(tmp_path / "b"), variable_format={"stay": "TIME8."})
    assert texts(grid_of(tmp_path / "a"))["stay"] == texts(grid_of(tmp_path / "b"))["stay"] == ["1.5 days"]


UUIDS = [uuid.UUID(bytes=np.random.default_rng(row // 2).bytes(16)) for row in range(ROWS)]
IDS = {
    "uuid": pa.array([each.bytes for each in UUIDS], pa.uuid()),
    "16 bytes": pa.array([each.bytes for each in UUIDS], pa.binary(16)),
    "hashes": pa.array([each.bytes * 2 for each in UUIDS]),
    "packed numbers": pa.array([(row // 2 + 9).to_bytes(8, "big") for row in range(ROWS)]),
    "text": pa.array([str(each).encode() for each in UUIDS]),
}


@pytest.mark.parametrize("name", IDS)
def test_binary_ids_name_people(name, tmp_path):
    path = parquet(tmp_path / "a", person_id=IDS[name], x=np.arange(ROWS), y=LABELS)
    source = read(settings("table", path, label="y", user="person_id", test_share=0))
    assert (source.units, len(source.sides.train.rows)) == (ROWS // 2, ROWS)
    with pytest.raises(DptrainError, match="looks like people's ids"):
        read(settings("table", path, label="y"))


def test_a_person_with_a_uuid_is_known_in_a_csv_too(tmp_path):
    path = parquet(tmp_path / "a", id=IDS["uuid"], x=np.arange(ROWS), y=LABELS)
    pd.DataFrame({"id": UUIDS[:1], "x": 99, "y": "p"}).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(DptrainError, match="also in the training data"):
        read(settings("table", path, label="y", user="id", test_path=tmp_path / "b.csv"))


SPECIAL = pd.DataFrame(
    {
        "month": pd.period_range("2021-01", periods=ROWS, freq="M"),
        "quarter": pd.period_range("2011Q2", periods=ROWS, freq="Q"),
        "band": pd.arrays.IntervalArray.from_tuples([(18, 40), (40, 65)] * (ROWS // 2)),
        "at": [datetime.time(row % 24, 30) for row in range(ROWS)],
        "cost": [Decimal(row) / 8 for row in range(ROWS)],
        "bp": [{"sys": 100 + row, "cuff": {"size": "ab"[row % 2]}} for row in range(ROWS)],
    }
)


def test_periods_ranges_times_and_structures_are_read(tmp_path):
    config, encoding, expected = trained(SPECIAL, tmp_path)
    first = {name: cells[0] for name, cells in texts(grid_of(config.dataset.path)).items()}
    assert (first["month"][:10], first["quarter"][:10]) == ("2021-01-01", "2011-04-01")
    assert (first["band"], first["bp.sys"], first["bp.cuff.size"]) == ("(18, 40]", "100", "a")
    kinds = {column["name"]: column["kind"] for column in encoding.table.columns}
    assert [kinds[name] for name in ("month", "quarter", "band", "at", "cost")] == [
        *("date", "date", "category", "number", "number")
    ]
    torch.testing.assert_close(inputs(config, encoding, SPECIAL), expected)


def test_a_special_type_is_known_by_its_name_alone():
    names = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    table = pa.table([pa.array([612, None])], pa.schema([pa.field("month", pa.int64(), metadata=names)]))
    assert arrow_types.plain_table(table)["month"].to_pylist() == [datetime.datetime(2021, 1, 1), None]


def test_an_sql_interval_is_a_duration():
    stored = pa.array([np.array([12, 1, 3_600_000], "<i4").tobytes(), None], pa.binary(12))
    spans = arrow_types.plain_table(pa.table({"stay": stored}), spans=["stay"])["stay"]
    assert spans.to_pylist() == [datetime.timedelta(days=366.25, hours=1), None]


@pytest.mark.parametrize(
    "values", [pa.array([[1.0, 2.0]]), pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))]
)
def test_a_column_of_lists_stops_the_run_unless_it_is_dropped(values, tmp_path):
    path = parquet(tmp_path / "a", labs=values.take([0] * ROWS), x=np.arange(ROWS), y=LABELS)
    with pytest.raises(DptrainError, match=r"column 'labs' holds .*\n.*dataset\.drop=\[labs\]"):
        read(settings("table", path, label="y"))
    config = settings("table", path, label="y", drop="labs")
    encoding, _, _ = encoded(config)
    assert len(scored(config, encoding, path).rows) == ROWS
    with pytest.raises(DptrainError, match="column 'x' holds"):
        scored(config, encoding, parquet(tmp_path / "b", x=values, z=[1]))
    assert declared(grid_of(path))["x"] == "number"
