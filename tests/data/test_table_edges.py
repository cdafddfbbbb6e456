"""Units under the header, totals and footnotes below the records, and rows without a person."""

import numpy as np
import pytest
import torch
from own_data import dense, encoded, read, settings, told, write
from table_grids import grid_of, scored

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid

HEADER = ["ward", "age", "weight", "y"]
ROWS = [["ab"[row % 3 % 2], 20 + row, 60.5 + row % 7, row % 2] for row in range(60)]
SUMS = [sum(row[column] for row in ROWS) for column in (1, 2, 3)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("clean") / "a.csv", [HEADER, *ROWS])
    config = settings("table", path, label="y", test_share=0)
    encoding, train, _ = encoded(config)
    return config, encoding, dense(train.inputs)


TOTALS = {
    "with a count": ([*ROWS, ["Total (n = 60)", 49.5, 63.4, ""]], 62),
    "in Dutch": ([*ROWS, ["Totaal", "", 12, ""]], 62),
    "above a note": ([*ROWS, ["Total", 1, 2, ""], ["Checked by the ward", "", "", ""]], 62),
    "above other figures": ([*ROWS, ["Mean", 49.5, 63.4, 0.5], ["SD", 17.3, 2, 0.5]], 62),
    "without a name": ([*ROWS, ["", *SUMS]], 62),
    "of pandas": ([*ROWS, ["All", *SUMS]], 62),
    "at the top": ([["All wards", *SUMS], *ROWS], 2),
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals_stop_training_and_scoring(name, run, tmp_path):
    rows, line = TOTALS[name]
    path = write(tmp_path / "a.csv", [HEADER, *rows])
    with pytest.raises(DptrainError, match=f"line {line} is a row of totals"):
        read(settings("table", path, label="y"))
    with pytest.raises(DptrainError, match=f"line {line} is a row of totals"):
        scored(*run[:2], path)
    assert len(read_grid(path, DatasetConfig(), Expected(True, ["y"], first_reading=True))) == len(rows)


@pytest.mark.parametrize(
    "last", [["Total knee replacement", 70, 80, 1], ["Max", 70, 80, 1], ["a", SUMS[0], 61, 0]]
)
def test_a_record_is_not_taken_for_totals(last, tmp_path):
    assert len(grid_of(write(tmp_path / "a.csv", [HEADER, *ROWS, last]))) == 61


def test_one_more_record_below_the_footnotes_adds_one_row(tmp_path):
    notes = [f"Note: number {number},,," for number in range(15)]
    assert len(grid_of(write(tmp_path / "a.csv", [HEADER, *ROWS, *notes]))) == len(ROWS)
    assert len(grid_of(write(tmp_path / "a.csv", [HEADER, *ROWS, *notes, ROWS[0]]))) == len(ROWS) + 1


def test_titles_and_footnotes_are_no_rows_to_score(run, tmp_path):
    config, encoding, expected = run
    notes = [",,,", "* Weighed on admission,,,", "Source: ward census,,,"]
    new = scored(config, encoding, write(tmp_path / "a.csv", ["Ward 7,,,", "", HEADER, *ROWS, *notes]))
    assert torch.equal(dense(new.rows.inputs), expected) and "skipped 2 footnote(s)" in told(new)


@pytest.mark.parametrize("units", [["", "years", "kg", ""], ["-", "(y)", "[kg]", "0/1"]])
def test_a_row_of_units_is_neither_trained_on_nor_scored(units, run, tmp_path):
    config, encoding, expected = run
    path = write(tmp_path / "a.csv", [HEADER, units, *ROWS])
    _, train, _ = encoded(settings("table", path, label="y", test_share=0))
    assert torch.equal(dense(train.inputs), expected)
    assert list(scored(config, encoding, path).unread) == [0]


def people(tmp_path, ids, labels, **keys):
    """A table of 1,000 rows, whose first rows have these ids."""
    ids = [*ids, *(f"P{row // 2}" for row in range(len(ids), 1000))]
    rows = [["id", "age", "y"], *zip(ids, np.arange(1000) % 70, labels, strict=True)]
    return read(
        settings("table", write(tmp_path / "a.csv", rows), label="y", user="id", test_share=0, **keys)
    )


BALANCED = np.arange(1000) % 2
PLACEHOLDERS = [
    "",
    "NULL",
    "UNK",
    "anonymous",
    "Not recorded",
    "***",
    "0",
    "000000",
    "-1",
    "999999",
    "P0000",
    "XXX",
]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_many_rows_without_an_id_stop_the_run_and_two_do_not(placeholder, tmp_path):
    with pytest.raises(DptrainError, match=r"dataset\.user is missing \(40 such"):
        people(tmp_path, [placeholder] * 40, BALANCED)
    assert people(tmp_path, [placeholder] * 2, BALANCED).units in (499, 500)


def test_a_few_rows_without_an_id_stop_the_run_if_they_skew_the_labels(tmp_path):
    assert people(tmp_path, [""] * 8, BALANCED).units == 496
    with pytest.raises(DptrainError, match=r"dataset\.user is missing \(8 such"):
        people(tmp_path, [""] * 8, (np.arange(1000) < 30).astype(int))
    with pytest.raises(DptrainError, match=r"dataset\.user is missing \(8 such"):
        people(tmp_path, [""] * 8, np.arange(1000)[::-1], objective="regression")


def test_the_person_numbered_0_is_a_person(tmp_path):
    assert people(tmp_path, np.arange(1000) // 50, BALANCED).units == 20


def test_a_missing_word_for_one_column_is_no_sign_of_a_header(tmp_path):
    path = write(tmp_path / "a.csv", [["ward", "absent", "absent", "none of these"], *ROWS])
    outcomes = []
    for missing in (None, ["absent"], {"1": ["absent"], "2": "absent"}):
        try:
            outcomes.append(grid_of(path, -1, missing=missing).names)
        except DptrainError as error:
            outcomes.append(str(error))
    assert outcomes[0] != outcomes[1] == outcomes[2]
