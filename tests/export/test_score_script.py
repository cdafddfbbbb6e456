"""An export's score.py gives a row the scores of `predict`, or none and a reason."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from exported import session_of

import dptrain
from dptrain.cli.sharing_commands import export
from dptrain.config.schema import DatasetConfig
from dptrain.formats.grid import Cells, Grid
from dptrain.inference.export import script_source
from dptrain.inference.export.script_scores import score_rows
from dptrain.inference.export.script_settings import column_reading
from dptrain.inference.export.script_values import read_cell
from dptrain.tables.values import Values

pytestmark = pytest.mark.filterwarnings("ignore::dptrain.errors.DptrainWarning")
WITHOUT_DPTRAIN = """
import runpy, sys
sys.modules.update(dict.fromkeys(["dptrain", "torch", "pyarrow", "pandas", "mmh3"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def visits(count=1500):
    generator = np.random.default_rng(0)
    age = generator.integers(20, 90, count)
    days = pd.to_timedelta(generator.integers(0, 700, count), "D")
    births = pd.Timestamp("1940-01-01") + pd.to_timedelta(generator.integers(0, 20000, count), "D")
    ward = generator.choice(["North", "Süd", "None", "007"], count)
    is_smoker = generator.random(count) < 0.4
    odds = (age - 55) / 20 + (days.days - 350) / 200 + 2 * (ward == "None") + is_smoker - 1
    return pd.DataFrame(
        {
            "age  at visit": age,
            "dose": generator.normal(2, 0.5, count).round(3),
            "weight": [f"{value:.1f} kg" for value in generator.normal(75, 10, count)],
            "visit": pd.Timestamp("2022-01-01") + days,
            "arrival": births,
            "ward": ward,
            "smoker": np.where(is_smoker, "yes", "no"),
            "note": np.where(odds > 0, "Short of breath, tired", "walks well")
            + generator.choice(["", "."], count),
            "outcome": np.where(odds + generator.logistic(size=count) > 0, "yes", "no"),
        }
    )


NEW = visits().head(60)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("script")
    visits().to_csv(folder / "train.csv", index=False)
    data = ["dataset=table", f"dataset.path={folder / 'train.csv'}", "dataset.label=outcome"]
    columns = ["dataset.text=note", "dataset.past=arrival", "dataset.missing={dose:[77],ward:[unknown]}"]
    training = ["privacy.epsilon=8", "train.steps=30", "optimizer.lr=0.1", f"hydra.run.dir={folder / 'run'}"]
    dptrain.run([*data, *columns, *training])
    assert export([str(folder / "run"), "-o", str(folder / "model")]) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def session(bundle):
    return session_of(bundle)


@pytest.fixture(scope="module")
def trained(bundle):
    return dptrain.load(bundle.with_name("run"))


def unscored_by_both(session, trained, rows):
    """The rows without a score, which must be the same for the script and `predict`, as must the scores."""
    scores, reasons = score_rows(session, rows)
    expected = trained.predict(rows)[["p_no", "p_yes"]].to_numpy(float)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert np.isnan(scores).all(1).tolist() == [bool(reason) for reason in reasons]
    return np.flatnonzero(np.isnan(scores).all(1)).tolist()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"date_format": "%d/%m/%Y"},
        {"date_format": "%m/%d/%y"},
        {"date_format": "%d %b %Y %I:%M %p"},
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"},
        {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"},
        {"encoding": "utf-8-sig", "quoting": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("title", ["", "Visits of 2022\n\n"], ids=["bare", "titled"])
def test_a_respelled_file_has_the_same_scores(bundle, session, trained, tmp_path, layout, title):
    path = tmp_path / "new.csv"
    rows = NEW[NEW.columns[::-1]].rename(columns={"ward": " WARD "})
    rows["weight"] = rows.weight.str.replace(".", layout.get("decimal", "."))
    path.write_bytes((title + rows.to_csv(index=False, **layout)).encode(layout.get("encoding", "utf-8")))
    assert unscored_by_both(session, trained, path) == []
    expected = trained.predict(NEW).p_yes
    assert score_rows(session, path)[0][:, 1] == pytest.approx(expected.tolist(), abs=1e-5)
    assert dptrain.load(bundle).predict(path).p_yes.tolist() == pytest.approx(expected.tolist())


def test_odd_cells_are_read_or_refused_as_by_predict(session, trained, tmp_path):
    read = {
        "age  at visit": [">89", "90+", "-999", "None", "not recorded", "\uff18\uff15"],
        "dose": ["77", "77.00", "< 0.5", "2e0"],
        "weight": ["70", "70kg", ">120 kg"],
        "visit": ["44896", "20221201", "2022-12-01T10:30:00+02:00", "0000-00-00"],
        "ward": ["None", "NA", "Unknown", "7", "SÜD", "never seen"],
        "smoker": ["Y", "TRUE", "0"],
        "note": ["", "N/A", "TIRED, never seen"],
    }
    refused = {
        "age  at visit": ["8S", "inf", "999", "6 months", "\u0668\u0665"],
        "weight": ["154 lb", "70000"],
        "visit": ["01/12/2022", "22650", "soon"],
    }
    changes = [(name, text) for cells in (refused, read) for name in cells for text in cells[name]]
    rows = NEW.astype(str)
    for row, (name, text) in enumerate(changes):
        rows.loc[row, name] = text
    rows.to_csv(tmp_path / "new.csv", index=False)
    for form in (tmp_path / "new.csv", rows):
        assert unscored_by_both(session, trained, form) == list(range(10))


def test_nulls_from_python_are_missing_and_no_category(session, trained):
    rows = NEW.astype(object)
    for row, null in enumerate([None, np.nan, pd.NA, pd.NaT]):
        rows.loc[row, ["ward", "dose", "visit", "note"]] = null
    assert unscored_by_both(session, trained, rows) == []
    assert unscored_by_both(session, trained, rows.to_dict("records")) == []
    assert score_rows(session, NEW[:0])[0].shape == (0, 2)


def test_the_file_itself_gives_no_score_for_a_null_among_categories(session, trained):
    feed = {port.name: np.full(2, "" if "string" in port.type else np.nan) for port in session.get_inputs()}
    feed["smoker"] = np.array([None, ""], object)
    assert np.isnan(session.run(None, feed)[0]).all(1).tolist() == [True, False]
    assert unscored_by_both(session, trained, NEW.assign(smoker="None")) == []


def test_lines_that_are_no_records_get_no_score(session, tmp_path):
    header, first, second, *_ = NEW.drop(columns="note").assign(note="fine").to_csv(index=False).splitlines()
    swallowed = [first.replace("fine", '"fine'), second + '"']
    lines = [header, first, second.replace(".", ",", 1), header, *swallowed, second, "Total" + "," * 8]
    (tmp_path / "new.csv").write_text("\n".join(lines), "utf-8")
    _, reasons = score_rows(session, tmp_path / "new.csv")
    assert ["not one record" in reason for reason in reasons] == [False, True, True, True, False, True]


def test_the_script_runs_without_dptrain(bundle, trained, tmp_path):
    def run_script():
        command = [sys.executable, "-c", WITHOUT_DPTRAIN, bundle / "score.py", "new.csv", "out.csv"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    rows = NEW.astype(str)
    rows.loc[1, "dose"] = "=1+1"
    rows.to_csv(tmp_path / "new.csv", index=False)
    result = run_script()
    assert result.returncode == 0 and "1 of 60 rows have no score" in result.stderr, result.stderr
    found = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(found.p_yes, trained.predict(rows).p_yes.astype(float), atol=1e-5)
    assert found.not_scored.dropna().tolist() == ["'=1+1' in column 'dose' is not a number"]
    rows.drop(columns="dose").to_csv(tmp_path / "new.csv", index=False)
    result = run_script()
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1 and "'dose'" in result.stderr


def test_a_definition_that_needs_another_library_stays_out_of_the_script(monkeypatch):
    monkeypatch.setattr(script_source, "_ENTRY", ("dptrain.tables.numerals", "read_numbers"))
    with pytest.raises(ValueError, match="cannot have `import pyarrow"):
        script_source.script_text.__wrapped__()


def joined(*parts):
    """Some thousands of texts, which each have one of every part's choices."""
    choose = random.Random(0).choice
    return {"".join(choose(part.split("|")) for part in parts).strip() for _ in range(4000)}


NUMBERS = joined(
    "|||||<|>= |≥|under |-|\u2212|+|(|$|€ |p|-p2dt|3 days |-1 days +",
    "0|1|12|999|1234|1,234|1.234|12 345|1'234|1,23,456|.5|04:30:00|4h|t90m|yes|n|not done|",
    "|||||.|.0|.25|,5|,000|e3|e999",
    "||||||)|-|+|%| kg|kg| mg/dl| µg| m2|°c| or more| yrs|s|. yes",
)
DATES = joined(
    "||||mon, |sunday ",
    "2022-01-12|2022/2/30|2022-01|20220112|01/12/2022|25/12/22|12-25-68|1.2.2022|01.02.40|3rd march 2021"
    "|mar 3, 21|03apr1999|3 foo 2021|44896|44896,5|22650|0000-00-00|1/2/0050",
    "||| 10:30|t10:30:15.5| 12:05 am| 24:00| 25:00| 10.30.00|.0",
    "||||z| utc|+02:00| -0530| cet",
)


@pytest.mark.parametrize(
    ("kind", "centre", "scale"),
    [("number", 0.5, 0.5), ("number", 50, 15), ("date", 22000, 500), ("date", 45e3, 9)],
)
def test_the_script_reads_a_cell_as_the_rules_do_or_not_at_all(kind, centre, scale):
    texts = sorted({*NUMBERS, *DATES, "-999", "-999,0", "77,0", "yes", "1 day, 1:00:00"})
    saved = {"name": "birth", "kind": kind, "centre": centre, "scale": scale, "limit": 3}
    dataset = DatasetConfig(missing=[77])
    cells = Cells(pa.array(texts, pa.large_string()), np.arange(len(texts)))
    values = Values(Grid(Path("a.csv"), ["birth"], [cells], cells.codes, ","), dataset, described={0: saved})
    expected = values.reading(0, kind)
    units = values.cell_units(0)
    column = column_reading(saved, dataset, is_first_reading=False)
    for at, text in enumerate(cells.plain.to_pylist()):
        cell = read_cell(text, column)
        if "may be a code" in cell.fault:
            assert np.isnan(expected.values[:, at]).all(), text
        elif cell.fault:
            assert kind == "date" or expected.unreadable[at], text  # dptrain alone knows the time zones
        else:
            assert not expected.unreadable[at] and (kind == "date" or cell.unit == units[at]), text
            np.testing.assert_array_equal(cell[:2], expected.values[:, at], text)
