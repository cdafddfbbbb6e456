"""`dptrain check`, and the same check at the start of every run, where a stop costs nothing."""

import csv
import json
import shlex

import numpy as np
import pytest
import torch
from support import assert_refused, summary_of
from torch import nn
from torch.utils.data import TensorDataset

import dptrain
from dptrain.config.typed_settings import Setting, as_override, joined

TABLE = ["dataset=table", "dataset.path=a.csv", "dataset.label=outcome", "privacy.epsilon=1", "train.steps=2"]
ACCOUNT = ["privacy.account=account.json", "privacy.total=4"]
ROWS = 1500


def write(folder, rows=ROWS, **columns):
    """A table of ages and outcomes. Each other column is a function of the row's number."""
    random = np.random.default_rng(0)
    ages = random.integers(20, 90, rows)
    weights = random.normal(75, 12, rows).round(2)
    columns = {
        "age": lambda row: ages[row],
        "weight": lambda row: weights[row],
        "outcome": lambda row: "yes" if ages[row] > 60 else "no",
    } | columns
    with open(folder / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [columns, *([cell(row) for cell in columns.values()] for row in range(rows))]
        )


def files(folder):
    """Other than locks, which hold nothing."""
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")


def triage(row):
    return "died" if row % 50 == 0 else ("home", "admitted")[row % 2]


def with_999(row):
    return 999 if row % 9 == 0 else 20 + row % 70


def test_it_shows_the_columns_the_classes_and_the_plan_and_saves_nothing(cli, tmp_path):
    write(
        tmp_path,
        crp=lambda row: "<5" if row % 5 == 0 else 5 + row % 90,
        ward=lambda row: ("East", "east.", "West")[row % 3],
        seen=lambda row: f"{13 + row % 9}/02/2021",
    )
    result = cli("check", *TABLE, *ACCOUNT)
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert result.status == 0
    assert "crp number 0 5 to 94; values beyond a limit: 300" in lines
    assert "ward category 0 2 different value(s)" in lines
    assert "seen date 0 2021-02-13 to 2021-02-21; day first" in lines
    assert {"Units", "Classes", "Privacy", "Account", "Drowned by the noise", "Worth its budget"} <= {
        line.partition(":")[0] for line in lines
    }
    assert lines[-1] == "Settings to add: none"
    assert list(tmp_path.iterdir()) == [tmp_path / "a.csv"]


def test_it_ends_with_settings_that_settle_every_stop_beside_the_users_own(cli, tmp_path):
    write(
        tmp_path,
        outcome=triage,
        age=with_999,
        operated=lambda row: f"21/01/{50 + row % 15}",
        weight=lambda row: "x" if row % 4 == 0 else 60 + row / 40,
    )
    result = cli("check", *TABLE, "dataset.missing=[x]")
    assert result.status == 1 and result.out.count("Stop: ") == 3
    added = shlex.split(result.out.splitlines()[-1].removeprefix("Settings to add: "))
    assert cli(*TABLE, "dataset.missing=[x]", *added, "hydra.run.dir=run").status == 0
    saved = json.loads((tmp_path / "run" / "preprocessing.json").read_text())
    assert saved["outputs"] == ["admitted", "died", "home"]


STOPS = {
    "a rare class": ({"outcome": triage}, [], "'dataset.classes=[admitted,died,home]'"),
    "too few for named classes": ({"rows": 250, "outcome": lambda row: "ab"[row % 2]}, [], "classes=[a,b]"),
    "other classes than declared": (
        {"outcome": lambda row: row % 2},
        ["dataset.classes=[0,2]"],
        "not one of",
    ),
    "ages as labels": ({"outcome": lambda row: 20 + row % 60}, [], "objective=regression"),
    "two units": (
        {"weight": lambda row: f"{60 + row % 40} {'lb' if row % 3 == 0 else 'kg'}"},
        [],
        "write the column in kg",
    ),
    "a code for missing": ({"age": with_999}, [], "dataset.missing={age:[999]}"),
    "words among numbers": ({"age": lambda row: "old" if row % 9 == 0 else row}, [], "'old'"),
    "day or month": ({"seen": lambda row: f"0{1 + row % 9}/10/2021"}, [], "dataset.day_first"),
    "a type lost in the noise": ({"rows": 40}, ["dataset.classes=[no,yes]"], "dataset.types"),
    "a model that does not fit": ({}, ["model=resnet18"], "resnet18"),
}


@pytest.mark.parametrize("case", STOPS)
def test_a_run_stops_where_the_check_does_and_that_costs_nothing(cli, tmp_path, case):
    columns, settings, named = STOPS[case]
    write(tmp_path, **columns)
    checked = cli("check", *TABLE, *settings, *ACCOUNT)
    refused = cli(*TABLE, *settings, *ACCOUNT)
    assert_refused(refused, named)
    assert checked.status == 1 and f"Stop: {refused.err.removeprefix('dptrain: ')}" in checked.out
    assert files(tmp_path) == ["a.csv"]


@pytest.mark.parametrize(
    ("columns", "classes"),
    [
        ({"outcome": lambda row: int(row % 50 == 0)}, ["0", "1"]),
        ({"rows": 250}, ["no", "yes"]),
        ({"outcome": lambda row: "Y" if row % 40 == 1 else ("no", "yes")[row % 2]}, ["no", "yes"]),
        ({"outcome": lambda row: "dead" if row % 50 == 0 else "alive"}, ["alive", "dead"]),
        ({"age": lambda row: "8S" if row == 7 else 20 + row % 70}, ["no", "yes"]),
    ],
)
def test_a_well_known_pair_needs_no_selection_and_one_odd_cell_stops_nothing(cli, tmp_path, columns, classes):
    write(tmp_path, **columns)
    result = cli(*TABLE, "hydra.run.dir=run")
    assert result.status == 0 and "is not one of the classes" not in result.out
    assert json.loads((tmp_path / "run" / "preprocessing.json").read_text())["outputs"] == classes


def test_it_foresees_an_account_without_room_and_leaves_it_as_it_is(cli, tmp_path):
    write(tmp_path)
    account = ["privacy.account=account.json", "privacy.total=1.3", "train.batch_size=1000"]
    assert cli("check", *TABLE, *account).status == 0
    assert cli(*TABLE, *account).status == 0
    before = (tmp_path / "account.json").read_bytes()
    result = cli("check", *TABLE, *account)
    assert result.status == 1 and "past its privacy.total" in result.out
    assert_refused(cli(*TABLE, *account), "past its privacy.total")
    assert (tmp_path / "account.json").read_bytes() == before


def test_it_says_which_metrics_drown_and_whether_the_run_is_worth_its_budget(cli, tmp_path):
    write(tmp_path, rows=3000, outcome=lambda row: int(row % 100 == 0))
    facts = dptrain.check(TABLE)["facts"]
    assert "AUROC" in facts["Drowned by the noise"] and "accuracy +/-" in facts["Test metrics"]
    assert facts["Worth its budget"].startswith("probably not")
    assert "little better than a constant" in cli(*TABLE, "hydra.run.dir=run").out
    assert "test_auroc" in summary_of(tmp_path / "run")["drowned_metrics"]
    assert not any("constant; it" in path.read_text(errors="ignore") for path in (tmp_path / "run").iterdir())

    write(tmp_path, rows=30_000)
    facts = dptrain.check(TABLE)["facts"]
    assert facts["Drowned by the noise"] == "none" and facts["Worth its budget"].startswith("probably, ")


def test_from_python_it_leaves_the_model_and_the_generators_as_they_were(cli, tmp_path):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    rows = TensorDataset(torch.randn(900, 4), torch.arange(900) % 2)
    state = torch.get_rng_state()
    found = dptrain.check(["privacy.epsilon=2"], model=model, dataset=rows)
    assert found["passed"] and any("BatchNorm" in note for note in found["notes"])
    assert isinstance(model[1], nn.BatchNorm1d) and torch.equal(state, torch.get_rng_state())
    assert files(tmp_path) == []


@pytest.mark.parametrize(
    ("earlier", "setting", "word"),
    [
        (None, Setting("dataset.user", "Patient ID"), "dataset.user='Patient ID'"),
        ("a", Setting.for_column("dataset.drop", "b"), "dataset.drop=[a,b]"),
        ({"a": [9]}, Setting.for_column("dataset.missing", "a", ("8",)), "dataset.missing={a:[9,8]}"),
        (["no", "yes"], Setting("dataset.classes", ("a", "2.50")), "dataset.classes=[a,'2.50']"),
    ],
)
def test_a_setting_to_add_keeps_the_columns_that_its_key_has(earlier, setting, word):
    assert as_override(joined(earlier, setting)) == word
