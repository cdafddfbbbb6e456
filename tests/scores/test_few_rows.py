"""A few rows from Python get the inputs, notes and refusals that the reader of whole tables gives them."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from scored_tables import train

import dptrain
from dptrain.data.records import new_rows
from dptrain.inference import few_rows

ODD_CELLS = {
    "age": [
        None,
        np.nan,
        pd.NA,
        -999,
        999,
        77,
        7000,
        3,
        125,
        np.inf,
        "41",
        "4o",
        True,
        10**400,
        np.float32(40.1),
    ],
    "height": [None, 1.7, 170.123, 210.0, 250.0, "1,700", "170 cm", -0.0],
    "share": [None, 0.12, 12, "12%"],
    "icd": [None, 428, 428.1, 1e9],
    "sex": [None, np.nan, pd.NaT, "", "f", " M", "woman", "NA", "?", "x", 1, ["F"], "\uff26"],
    "ward": [None, 7, 7.0, "007", 250, 7.5, "east", "East", "gone", "none", "west", "w3", True, b"east"],
    "visit": [
        None,
        "2022-03-01",
        "01/02/2022",
        "soon",
        "2022-02-30",
        "2025-01-01",
        "1900-01-01",
        pd.NaT,
        44700,
    ],
    "note": [None, "", "very ill"],
}
ODD_CELLS["visit"] += [datetime.date(2022, 5, 5), *map(pd.Timestamp, ["2022-05-05", "2022-05-05 13:00"])]
ODD_CELLS["visit"] += [pd.Timestamp("2022-05-05", tz="Asia/Tokyo")]
USUAL = {"age": 50, "height": 171.5, "share": 11.0, "icd": 250, "sex": "F", "ward": "east"}
USUAL |= {"visit": "2022-06-01", "note": "quite well"}
PLAIN = ["age", "height", "icd", "sex", "ward", "visit"]


def table(count=1500):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 85, count),
            "height": random.normal(170, 9, count).round(1),
            "share": [f"{value:.1f}%" for value in random.normal(12, 2, count)],
            "icd": random.choice([250, 401, 428, 486, 584, 599, 682, 715, 780, 820, 996], count),
            "sex": random.choice(["F", "M"], count),
            "ward": random.choice(["007", "250", "east", "none"], count),
            "visit": (np.datetime64("2022-01-01") + random.integers(0, 700, count)).astype(str),
            "note": random.choice(["very ill", "quite well"], count),
        }
    )
    return frame.assign(y=np.where(frame["icd"].isin([401, 584, 780]) ^ (frame["age"] > 80), "yes", "no"))


def run_on(folder, frame, *settings):
    settings += ("dataset.label=y", "dataset.categorical=ward", "dataset.missing={age:[77],ward:[gone]}")
    return train(
        folder, frame, *settings, "model.interactions=4", "dataset.bins=5", "privacy.insecure_seed=0"
    )


@pytest.fixture(scope="module")
def mixed_run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("mixed"), table(), "dataset.text=[note]")


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("plain"), table()[[*PLAIN, "y"]])


def outcome(trained, rows):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            result = trained.predict(rows)
        except dptrain.DptrainError as error:
            return str(error), None
    return sorted(str(note.message) for note in notes), result


def assert_read_alike(trained, rows, monkeypatch):
    notes, result = outcome(trained, rows)
    with monkeypatch.context() as patch:
        patch.setattr(few_rows, "_MOST_ROWS", 0)
        expected_notes, expected = outcome(trained, rows)
    assert notes == expected_notes, rows
    if expected is not None:
        pd.testing.assert_frame_equal(result, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("column", ODD_CELLS)
def test_each_odd_cell_is_treated_as_in_a_whole_table(mixed_run, column, monkeypatch):
    trained = dptrain.load(mixed_run)
    for cell in ODD_CELLS[column]:
        row = USUAL | {column: cell}
        assert_read_alike(trained, [row], monkeypatch)
        assert_read_alike(trained, pd.DataFrame([USUAL, row], ["a", "b"], dtype=object), monkeypatch)


def test_typed_frames_and_odd_layouts_are_treated_as_a_whole_table(plain_run, monkeypatch):
    trained = dptrain.load(plain_run)
    frame = table()[PLAIN].head(40)
    on_edges = frame.head(4).assign(height=trained.encoding.table.columns[1]["edges"][:4])
    for rows in (
        frame,
        on_edges,
        on_edges.astype({"height": "float32"}),
        frame.convert_dtypes().where(frame.index.to_series() % 3 > 0, axis=0),
        frame.astype({"sex": "category"}).assign(age=np.nan, spare=1),
        frame.assign(age=frame["height"], height=frame["age"]),
        frame.astype({"visit": "datetime64[ns]"}),
        frame.assign(height=frame["height"] / 10 + 200, ward="west"),
        frame.rename(columns={"age": "AGE"}),
        frame.assign(**{"age ": 1}),
        frame.drop(columns="sex"),
        [dict.fromkeys(PLAIN)],
        [{name: USUAL[name] for name in names} for names in (PLAIN, PLAIN[::-1])],
    ):
        assert_read_alike(trained, rows, monkeypatch)


def test_only_a_column_with_an_odd_cell_is_read_alone(plain_run, monkeypatch):
    read = []
    refuse_misfits = new_rows.new_cells.refuse_misfits

    def noting(records, values, table, parsed):
        read.append([column["name"] for column in table.columns])
        return refuse_misfits(records, values, table, parsed)

    monkeypatch.setattr(new_rows.new_cells, "refuse_misfits", noting)
    trained = dptrain.load(plain_run)
    for rows in (
        [USUAL],
        pd.DataFrame([USUAL]),
        [USUAL | {"height": None, "sex": None}],
        [USUAL | {"height": 195.0, "ward": "west"}],
    ):
        outcome(trained, rows)
    assert not read
    outcome(trained, [USUAL | {"height": 250.0}])
    assert read == [["age", "height"]]
