"""A row with a cell that cannot be read gets no score and a reason: from the command, Python and evaluate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scored_tables import ward_patients, ward_run, written
from support import assert_refused

import dptrain
from dptrain.errors import DptrainWarning
from dptrain.tables.misfits import NewColumn, find_misfits

pytestmark = pytest.mark.filterwarnings("ignore::dptrain.errors.DptrainWarning")
NEW = ward_patients().head(30)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return ward_run(tmp_path_factory.mktemp("ward"))


@pytest.fixture(scope="module")
def trained(run):
    return dptrain.load(run)


def with_cell(column, text, row=2):
    rows = NEW.copy()
    rows.loc[row, column] = text
    return rows


@pytest.mark.parametrize(
    ("column", "text", "why"),
    [
        ("age", "8S", "is not a number"),
        ("age", "inf", "is not a number"),
        ("age", "1e999", "is not a number"),
        ("age", "60-69", "is not a number"),
        ("age", "2024-01-12", "is not a number"),
        ("age", "18 months", "has a unit"),
        ("age", "999", "may be a code"),
        ("height  (cm)", "67 in", "has a unit"),
        ("weight", "154 lb", "is not a number in kg"),
        ("visit", "01/12/2022", "the day or the month first"),
        ("visit", "22650", "is not a date"),  # in the days of SAS and Stata
        ("visit", "1641000000", "is not a date"),
        ("visit", "2022-02-30", "is not a date"),
        ("sex", "woman", "knows it as 'f'"),
        ("weight", "70000", "check its unit"),
        ("height  (cm)", "1.7", "check its unit"),
        ("age", "=1+1", "is not a number"),
    ],
)
def test_a_cell_in_doubt_costs_its_row_the_score_and_no_other(cli, run, trained, column, text, why):
    with_cell(column, text).to_csv("new.csv", index=False)
    result = cli("predict", run, "new.csv", "-o", "out.csv", "--keep", "outcome")
    assert result.status == 0 and "1 of 30 rows have no score" in result.err
    header, *lines = written("out.csv")
    assert header == ["outcome", "prediction", "p_no", "p_yes", "not_scored"]
    kept, *cells, reason = lines.pop(2)
    assert (kept, cells) == (NEW.outcome[2], ["", "", ""])
    assert reason.startswith(f"{text!r} in column") and why in reason
    assert [float(line[3]) for line in lines] == pytest.approx(trained.predict(NEW).p_yes.drop(2).tolist())
    assert not any(line[4] for line in lines)


@pytest.mark.parametrize(
    ("column", "text", "plain"),
    [
        ("age", ">89", "89"),
        ("age", "85 years", "85"),
        ("age", "-999", ""),
        ("age", "not recorded", ""),
        ("height  (cm)", "170 cm", "170"),
        ("weight", "70", "70 kg"),
        ("visit", "44896", "2022-12-01"),
        ("visit", "25/12/2022", "2022-12-25"),
        ("visit", "1 Dec 2022", "2022-12-01"),
        ("sex", "male", "M"),
    ],
)
def test_a_cell_whose_meaning_is_plain_is_scored_as_that(trained, column, text, plain):
    scores = trained.predict(with_cell(column, text))
    assert scores.equals(trained.predict(with_cell(column, plain)))
    assert "not_scored" not in scores and scores.p_yes[2] != trained.predict(NEW).p_yes[2]


def test_a_row_of_units_gets_no_score_and_the_others_keep_their_places(trained, tmp_path):
    units = pd.DataFrame([{"age": "years", "weight": "kg", "visit": "yyyy-mm-dd"}])
    pd.concat([units, NEW]).to_csv(tmp_path / "new.csv", index=False)
    scores = trained.predict(tmp_path / "new.csv", reasons=1, threshold=0.2)
    assert scores.drop(columns="not_scored").iloc[0].isna().all() and "'years'" in scores.not_scored[0]
    usual = trained.predict(NEW, reasons=1, threshold=0.2)
    for name in ("prediction", "reason_1", "reason_1_value"):
        assert scores[name][1:].tolist() == usual[name].tolist()


def test_python_warns_and_keeps_the_frames_index(trained):
    rows = NEW.assign(age=NEW.age.astype(float)).set_axis(range(100, 130))
    rows.loc[102, "age"] = np.inf
    with pytest.warns(DptrainWarning) as heard:
        scores = trained.predict(rows)
    assert scores.index[scores.p_yes.isna()].tolist() == [102] and "'inf'" in scores.not_scored[102]
    assert ["row 102" in str(warning.message) for warning in heard] == [True, False]
    assert "1 of 30 rows have no score" in str(heard[1].message)


def test_evaluate_leaves_out_and_counts_the_rows_that_it_cannot_use(cli, run, trained):
    rows = with_cell("age", "8S")
    rows.loc[3, "outcome"] = ""
    rows.loc[4, ["age", "outcome"]] = ["9O", "perhaps"]
    rows.to_csv("new.csv", index=False)
    result = cli("evaluate", run, "new.csv")
    expected = trained.evaluate(NEW.drop([2, 3, 4])) | {"rows_left_out": 3}
    assert json.loads(result.out) == trained.evaluate(rows) == expected
    assert expected["rows"] == 27 and "3 of 30 rows are left out" in result.err


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        (NEW.assign(visit="01/12/2022"), "dataset.day_first"),
        (NEW.assign(age=NEW.age.astype(int) * 365), "another scale"),
        (NEW.assign(sex=NEW.test, test=NEW.sex), "swapped"),
        (NEW.assign(test=np.where(NEW.test == "positive", 2, 3)), "knows words such as"),
    ],
    ids=["day or month", "days for years", "swapped", "codes for words"],
)
def test_a_file_in_which_no_row_can_be_scored_is_refused(cli, run, rows, why):
    rows.to_csv("new.csv", index=False)
    result = cli("predict", run, "new.csv", "-o", "out.csv")
    assert_refused(result, "No row can be scored", why)
    assert not Path("out.csv").exists()


def test_a_point_before_a_unit_does_not_make_decimal_commas_into_thousands(trained, tmp_path):
    rows = with_cell("age", "1,250").assign(**{"height  (cm)": "170"})
    rows.to_csv(tmp_path / "new.csv", index=False, sep=";")
    assert "a decimal or a thousands mark" in trained.predict(tmp_path / "new.csv").not_scored[2]


def test_the_setting_that_a_reason_names_settles_it(run, trained):
    settled = dptrain.load(run, "dataset.day_first=true").predict(NEW.assign(visit="01/12/2022"))
    assert settled.equals(trained.predict(NEW.assign(visit="2022-12-01")))


@pytest.mark.parametrize(
    ("column", "text", "said"), [("test", "postive", "as a rare category"), ("age", "850", "is far from")]
)
def test_an_odd_value_that_may_be_true_is_scored_with_a_warning(trained, column, text, said):
    with pytest.warns(DptrainWarning, match=f"row 2: '{text}' .* {said}"):
        assert trained.predict(with_cell(column, text)).p_yes.notna().all()


def test_a_value_near_zero_is_scored_unless_its_column_is_very_narrow():
    def misfits_of(scale):
        saved = {"name": "hour", "kind": "number", "centre": 14, "scale": scale, "limit": 3, "clear": True}
        return find_misfits([NewColumn(saved, "", np.array([0.13]), [""], np.zeros(1, int))])

    assert not misfits_of(scale=4) and misfits_of(scale=1)


def test_a_batch_of_the_very_old_is_still_scored(trained):
    assert trained.predict(NEW.assign(age=range(85, 115))).p_yes.notna().all()
