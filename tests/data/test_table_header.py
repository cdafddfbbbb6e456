"""A record never becomes column names, and a guessed header is shown."""

import openpyxl
import pytest
from own_data import write
from table_grids import caveats, grid_of, noted

from dptrain.errors import DptrainError
from dptrain.reports.wording import saved_words, words

CITIES, ILLNESSES = ["London", "Leeds", "York"], ["flu", "cold"]
CODED = [[f"P{1000 + i}", 20 + i % 50, CITIES[i % 3], ILLNESSES[i % 2]] for i in range(40)]
NAMED = [[f"Smi{chr(97 + i % 26)}{chr(97 + i // 26)}", *row[1:]] for i, row in enumerate(CODED)]
WORDS = [row[2:] for row in CODED]
TWO_NUMBERS = [[*row[:2], 150 + i, *row[2:]] for i, row in enumerate(NAMED)]
HASHED = [[f"{i * 2654435761 % 16**8:08x}", *row[1:]] for i, row in enumerate(TWO_NUMBERS)]
ODD = ["P7731", "unknown", "Lerwick", "HIV"]
QUESTION = "holds column names or data"

RECORDS = {
    "id and missing word": [ODD, *CODED],
    "id alone": [["P7731", "forty", "tall", "Lerwick", "HIV"], *([r[0], 7, *r[1:]] for r in CODED)],
    "hash": [["fa3c9e1b", "forty", "tall", "Lerwick", "HIV"], *HASHED],
    "email": [["jo@example.org", "forty", "tall", "Lerwick", "HIV"], *TWO_NUMBERS],
    "missing words": [["Jones", "n/a", "refused", "Lerwick", "HIV"], *TWO_NUMBERS],
    "limits and units": [["Jones", ">90", "170 cm", "Lerwick", "HIV"], *TWO_NUMBERS],
    "empty cells": [["Jones", "", "", "Lerwick", "HIV"], *TWO_NUMBERS],
    "one word for a number": [["Jones", "forty", "Lerwick", "HIV"], *NAMED],
    "rare categories": [["Lerwick", "HIV"], *WORDS],
    "named month": [
        ["3 May 2021", "Lerwick", "HIV"],
        *([f"{1 + i % 9} Jun 2020", *r] for i, r in enumerate(WORDS)),
    ],
    "below a title": ["Ward 7", ODD, *CODED],
    "recurs after the sample": [
        ["Jones", "forty", "tall", "Lerwick", "HIV"],
        *TWO_NUMBERS * 6,
        ["Ali", 30, 170, "York", "HIV"],
    ],
    "counts like pandas": [[0, 1, 2], *([i % 2, i % 3, i % 4] for i in range(40))],
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_first_row_that_could_be_a_record_is_asked_about(name, tmp_path):
    with pytest.raises(DptrainError, match=QUESTION):
        grid_of(write(tmp_path / "a.csv", RECORDS[name]), -1)


def test_a_declared_missing_word_is_no_name(tmp_path):
    path = write(tmp_path / "a.csv", [["Jones", "xx", "yy", "Lerwick", "HIV"], *TWO_NUMBERS])
    with pytest.raises(DptrainError, match=QUESTION):
        grid_of(path, -1, missing=["xx", "yy"])


def test_a_sheet_gets_the_question_too(tmp_path):
    book = openpyxl.Workbook()
    for row in [ODD, *CODED]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DptrainError, match=QUESTION):
        grid_of(tmp_path / "a.xlsx", -1)


@pytest.mark.parametrize(
    ("rows", "label"),
    [
        ([ODD, *CODED], "HIV"),
        ([["Jones", 34, "Lerwick", "HIV"], *NAMED], "HIV"),
        ([["Jones", "unknown", "Lerwick", "flu"], *NAMED], "flu"),
        ([*WORDS[:9], ["Lerwick", "HIV"], *WORDS], "HIV"),
    ],
)
def test_a_label_named_by_a_value_confirms_nothing(rows, label, tmp_path):
    with pytest.raises(DptrainError, match=QUESTION):
        grid_of(write(tmp_path / "a.csv", rows), label)


def test_a_declared_header_is_not_sought_in_an_odd_record_below_a_short_one(tmp_path):
    with pytest.raises(DptrainError, match=QUESTION):
        grid_of(write(tmp_path / "a.csv", ["id,age,town,", ODD, *CODED]), -1, header=True)


HEADERS = [
    (["id", "age", "city", "diagnosis"], CODED),
    (["PatientID", "Age (years)", "Home Town", "Result"], CODED),
    (["Nachname", "Alter", "Größe", "Stadt", "Befund"], TWO_NUMBERS),
    (["c1", "x1", "x2", "c2", "c3"], TWO_NUMBERS),
    (["city", "outcome"], WORDS),
    (["", "x", "y"], [[i, i / 7, i % 2] for i in range(40)]),
    (["0", "1", "2"], [[i / 3, i / 7, "ab"[i % 2]] for i in range(40)]),
    (["cap", "odor", "gill", "veil", "ring", "edible"], [row * 3 for row in WORDS]),
]


@pytest.mark.parametrize(("names", "rows"), HEADERS)
def test_an_ordinary_header_is_guessed_and_shown(names, rows, tmp_path):
    grid = grid_of(write(tmp_path / "a.csv", [names, *rows]), -1)
    (note,) = caveats(grid)
    assert grid.names == names and repr(names[-1]) in words(note)
    assert "'" not in saved_words(note) and "a.csv" not in saved_words(note)


@pytest.mark.parametrize(
    ("names", "rows", "label", "header"),
    [
        (ODD, CODED, -1, True),
        (["P1", "2019", "Na", "outcome"], CODED, "outcome", None),
        (["who", "2019", "2020", "where", "relapse"], TWO_NUMBERS, "relapse", None),
        (["0", "1", "2", "relapse"], CODED, "relapse", None),
        (["RI", "Na", "Mg", "where", "relapse"], TWO_NUMBERS, "relapse", None),
        (["where", "relapse"], WORDS, "relapse", None),
    ],
)
def test_a_setting_confirms_the_header(names, rows, label, header, tmp_path):
    grid = grid_of(write(tmp_path / "a.csv", [names, *rows]), label, header=header)
    assert grid.names == names and not noted(grid)


def test_subtotals_and_joined_lines_reach_the_statement(tmp_path):
    path = write(tmp_path / "a.csv", ["a,b,y", "p,1,0", "Subtotal,,1", '"q', "r", 's",2,1'])
    saved = [saved_words(note) for note in caveats(grid_of(path))]
    assert len(saved) == 2 and not any(character.isdigit() for character in "".join(saved))
