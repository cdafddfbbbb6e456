"""Cells as clinics write them: values beyond a limit, codes for missing, short years, bands and durations."""

import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptrain.config.schema import DatasetConfig
from dptrain.data.records.type_checks import exact_kind
from dptrain.findings import Objection
from dptrain.findings.about_readings import ReadByRule
from dptrain.formats.grid import Cells, Grid
from dptrain.tables.suspicions import SUSPICIONS
from dptrain.tables.suspicions.suspect import Suspect
from dptrain.tables.values import Values

NAN = float("nan")


def parser(texts, kind=None, name="c", first_reading=False, **keys):
    cells = Cells.of(pa.chunked_array([list(map(str, texts))], pa.large_string()))
    grid = Grid(Path("a.csv"), [name], [cells], np.arange(len(texts)) + 2, separator=",")
    kinds = {0: kind} if kind else {}
    return Values(grid, DatasetConfig(**keys), kinds=kinds, first_reading=first_reading)


def read(texts, kind="number", **keys):
    columns, findings = parser(texts, kind, **keys).quantities({0: kind})
    return columns[0], findings


def serial(year, month, day):
    return (datetime.date(year, month, day) - datetime.date(1899, 12, 30)).days


def suspected(texts, kind, **keys):
    """The objections to the column as a whole."""
    values = parser(texts, kind, **keys)
    suspect = Suspect(values, 0, np.zeros(0), None)
    if kind != "category":
        suspect = Suspect(values, 0, values.distinct_quantities(0, kind), values.bounds_of(0, kind))
    return [found for each in SUSPICIONS[kind] for found in each(suspect) if isinstance(found, Objection)]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((f"{sign}20", 20) for sign in ("<", ">", "<=", ">= ", "\u2264", "\u2265 ", "&lt;", "less than ")),
        ("<0.01", 0.01),
        (">1,000", 1000),
        ("<-3", -3),
        ("90+", 90),
        ("85 or older", 85),
        ("Over 89", 89),
        ("1 days 12:00:00", 1.5),
        ("P2DT6H", 2.25),
        *((code, NAN) for code in ("-999", "-999.0", "-9999", "-999.9", "not done", "Refused", "N/K")),
        ("-998", -998),
    ],
)
def test_a_cell_whose_meaning_is_plain_needs_no_setting(text, value):
    found, findings = read([0.5, 0, text], decimal="point")
    np.testing.assert_equal(found, [0.5, 0, value])
    assert all(
        isinstance(finding, ReadByRule) for finding in findings if "1 days" not in text and text[0] != "P"
    )


@pytest.mark.parametrize("text", ["<", ">>5", "<5 or >9", "8S", "inf", "not detected"])
def test_a_cell_of_unclear_meaning_is_unreadable(text):
    values = parser([1, 2, text], "number")
    assert values.reading(0, "number").unreadable.tolist() == [False, False, True]


@given(
    st.lists(
        st.sampled_from(["3", "4.5", "<2", ">9", "-999", "999", "x", "", "1 kg", "n/k", "7+"]), max_size=8
    )
)
def test_no_cell_changes_how_another_is_read(texts):
    together, _ = read(["5", *texts])
    alone = [read([text])[0][0] for text in ["5", *texts]]
    np.testing.assert_equal(together, alone)


def test_a_usual_code_is_a_value_within_declared_bounds_and_for_a_model_of_the_first_reading():
    assert read([-999, 5], bounds={"c": [-2000, 2000]})[0].tolist() == [-999, 5]
    assert read([-999, 5], first_reading=True)[0].tolist() == [-999, 5]


def test_missing_codes_may_be_given_for_one_column():
    missing = {"c": [99], "*": ["x"]}
    np.testing.assert_equal(read(["99", "99.00", "x", 3], missing=missing)[0], [NAN, NAN, NAN, 3])
    np.testing.assert_equal(read(["99", "x"], name="other", missing=missing)[0], [99, NAN])


@pytest.mark.parametrize("name", ["dob", "DateOfBirth", "birth_date", "Geburtsdatum"])
def test_a_birth_is_not_in_the_future(name):
    found, _ = read(["21/01/63", "21/01/05", "21/01/2063"], "date", name=name)
    assert found.tolist() == [serial(1963, 1, 21), serial(2005, 1, 21), serial(2063, 1, 21)]


def test_other_dates_are_past_only_if_that_is_declared():
    texts = ["21/01/63"] * 5
    assert read(texts, "date", name="expected birth")[0][0] == serial(2063, 1, 21)
    assert read(texts, "date", past=["c"])[0][0] == serial(1963, 1, 21)
    (objection,) = suspected(texts, "date")
    assert objection.remedy() == ("dataset.past", ["c"])


def test_a_date_may_be_eight_digits_or_a_spreadsheets_serial():
    found, _ = read(["2024-01-31", "20240131", "45322"], "date")
    assert found.tolist() == [serial(2024, 1, 31)] * 3


AGES = list(range(20, 90))
ANSWERS = [1, 2, 3, 4, 5] * 14


@pytest.mark.parametrize(
    ("usual", "codes", "kind"),
    [
        (AGES, ["999"], "number"),
        (AGES, ["-1"], "number"),
        (AGES, ["-99", "9999"], "number"),
        (ANSWERS, ["9"], "number"),
        (ANSWERS, ["88", "99"], "number"),
        ([f"20{year:02}-03-04" for year in range(20)], ["1900-01-01"], "date"),
        ([f"20{year:02}-03-04" for year in range(20)], ["9999-12-31"], "date"),
    ],
)
def test_codes_far_from_the_other_values_stop_a_run_until_they_are_declared(usual, codes, kind):
    texts = [*usual, *codes * 5]
    (objection,) = suspected(texts, kind)
    assert objection.remedy() == ("dataset.missing", {"c": tuple(codes)})
    assert suspected(texts, kind, missing={"c": codes}) == []


@pytest.mark.parametrize(
    "texts",
    [
        [*range(20, 105), 99, 99, 99],
        [*range(0, 2000, 7), 999, 999, 999, 999],
        [-1, 0, 1] * 20,
        [*range(1, 60), *[0] * 20, *[-1] * 9, *[-2] * 4, -3],  # years since leaving school
        [*AGES * 10, 999],  # one odd cell
    ],
)
def test_real_values_that_look_like_codes_stop_nothing(texts):
    assert suspected(texts, "number") == []


def test_declared_bounds_say_that_a_far_value_is_real():
    assert suspected([*AGES, *[999] * 5], "number", bounds={"c": [0, 1000]}) == []


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        ([*AGES, *[">89"] * 70], "number"),
        (["<65", ">=65"], "category"),
        (["neg", "1+", "2+", "3+"], "category"),
        (["0", "1", "2", "0", "1", "3-5", "6+"], "category"),
        (["<12 yrs", *["12 yrs"] * 3, "13-15 yrs", "16 yrs", ">16 yrs"], "category"),
        (["2020-01", "2020-02"], "date"),
    ],
)
def test_limits_among_numbers_are_numbers_and_bands_are_categories(texts, kind):
    assert exact_kind(parser(texts), 0) == kind


@pytest.mark.parametrize(
    "texts",
    [
        [*AGES, *["negative"] * 200],
        [*AGES, *["<5"] * 400],
        [*AGES, *["3-5"] * 9],
        [f"{high}/{low}" for high in range(110, 130) for low in range(70, 75)],
    ],
)
def test_quantities_that_would_be_read_as_categories_stop_a_run(texts):
    assert exact_kind(parser(texts), 0) == "category"
    assert len(suspected(texts, "category")) == 1


@pytest.mark.parametrize(
    ("saved", "read_as"),
    [
        ({}, [1, 0]),
        ({"centre": 0.7, "scale": 0.76, "limit": 3}, [1, 0]),
        ({"centre": 4e6, "scale": 1e6, "limit": 3, "clear": False}, [1, 0]),
        ({"centre": 55, "scale": 20, "limit": 3}, [NAN, NAN]),
    ],
)
def test_yes_and_no_are_scored_as_in_training_however_the_noise_left_the_scale(saved, read_as):
    values = parser(["yes", "no"], "number")
    values.described = {0: {"name": "c", "kind": "number"} | saved}
    np.testing.assert_equal(values.distinct_quantities(0, "number"), read_as)
