"""What stops a run on a table, what settles it, and what is only noted: through the command."""

import json

import numpy as np
import pytest
from own_data import settings, statistics, unsurveyed, write
from support import assert_refused, summary_of

import dptrain
from dptrain.data.estimates import column_types
from dptrain.errors import DptrainError
from dptrain.privacy.randomness import Keystream
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

QUICK = ["dataset=table", "dataset.path=a.csv", "model=linear", "train.steps=2", "device=cpu"]
VISITS = [["patient_id", "age", "y"], *([f"P{n // 2}", 20 + n % 61, n % 3 % 2] for n in range(600))]


@pytest.fixture
def train(cli, tmp_path):
    def run(rows, *overrides, label="y"):
        write(tmp_path / "a.csv", rows)
        return cli(*QUICK, "privacy.epsilon=8", f"dataset.label={label}", "hydra.run.dir=run", *overrides)

    return run


def charged(tmp_path):
    return [path.name for path in tmp_path.rglob("*.jsonl") if path.stat().st_size]


@pytest.mark.parametrize("more", [[], ["dataset.drop=patient_id"], ["privacy.scope=training"]])
def test_people_who_repeat_are_asked_about_before_anything_is_charged(train, tmp_path, more):
    assert_refused(train(VISITS, *more), "dataset.user=patient_id", "dataset.user=row")
    assert not charged(tmp_path)


@pytest.mark.parametrize(("user", "units"), [("patient_id", 240), ("row", 480)])
def test_the_question_about_people_is_settled_by_dataset_user(train, tmp_path, user, units):
    dropped = ["dataset.drop=patient_id"] if user == "row" else []
    result = train(VISITS, f"dataset.user={user}", *dropped)
    assert result.status == 0 and "looks like people" not in result.out + result.err, result.err
    assert summary_of(tmp_path / "run")["dataset_size"] == pytest.approx(units, rel=0.3)
    assert charged(tmp_path)


def test_a_run_without_noise_is_not_asked_about_people(cli, tmp_path):
    write(tmp_path / "a.csv", VISITS)
    result = cli(*QUICK, "dataset.label=y", "noise=none")
    assert result.status == 0 and "looks like people" not in result.out + result.err, result.err


def test_a_resumed_run_is_not_asked_about_people(cli, tmp_path):
    rows = [VISITS[0], *([f"P{n}", *row[1:]] for n, row in enumerate(VISITS[1:]))]
    write(tmp_path / "a.csv", rows)

    def interrupt(metrics):
        raise KeyboardInterrupt

    overrides = [*QUICK, "dataset.label=y", "dataset.drop=patient_id", "privacy.epsilon=8", "train.steps=20"]
    with pytest.raises(KeyboardInterrupt):
        dptrain.run([*overrides, "hydra.run.dir=run"], callback=interrupt)
    write(tmp_path / "a.csv", VISITS)
    result = cli("resume", "run")
    assert result.status == 0 and summary_of(tmp_path / "run")["steps"] == 20, result.err


def test_one_odd_cell_is_noted_and_a_material_loss_stops_the_run(train, tmp_path):
    def ages(odd):
        return [["age", "y"], *(["8S" if n < odd else row[1], row[2]] for n, row in enumerate(VISITS[1:]))]

    assert_refused(train(ages(7), "hydra.run.dir=many"), "line 2: '8S' in column 'age'", "dataset.missing")
    result = train(ages(1))
    assert result.status == 0 and "'8S' in column 'age' is not a number" in result.out + result.err
    assert not any(b"8S" in path.read_bytes() for path in (tmp_path / "run").glob("*.json*"))


def test_a_stray_cell_cannot_add_a_column_to_a_file_without_a_header(train, tmp_path):
    rows = [[row[2], row[1], "late" if n == 4 else ""] for n, row in enumerate(VISITS[1:])]
    assert_refused(train(rows, "dataset.header=false", label=0), "line 5: 'late'", "add a header")
    assert not charged(tmp_path)
    rows[4][2] = ""
    assert train(rows, "dataset.header=false", "hydra.run.dir=tidy", label=0).status == 0
    assert json.loads((tmp_path / "tidy/preprocessing.json").read_text())["details"]["layout"]["width"] == 2


def wide_table(path, rows, columns):
    """Every third column has words, and the others have numbers."""
    cells = np.random.default_rng(0).integers(0, 40, (rows, columns)).astype(str).astype(object)
    cells[:, ::3] = np.random.default_rng(1).choice(["low", "high"], cells[:, ::3].shape)
    names = [f"v{at:03}" for at in range(columns)]
    write(path, [[*names, "y"], *([*row, n % 2] for n, row in enumerate(cells))])
    return {name: "number" if at % 3 else "category" for at, name in enumerate(names)}


@pytest.mark.filterwarnings("ignore:the budget shows no scale")
def test_a_second_vote_corrects_the_types_of_a_wide_table(cli, tmp_path, monkeypatch):
    kinds = wide_table(tmp_path / "a.csv", 480, 60)
    overrides = [*QUICK, "dataset.label=y", "dataset.classes=2", "dataset.statistics_share=0"]
    overrides += ["privacy.epsilon=1", "privacy.insecure_seed=0"]
    folder = dptrain.run(overrides)["run_dir"]
    saved = json.loads((tmp_path / folder / "preprocessing.json").read_text())
    assert saved["survey"]["types"] == kinds

    monkeypatch.setattr(column_types, "_protests", lambda kind: np.zeros((5, 3)))
    with pytest.raises(DptrainError, match="too few units show privately"):
        dptrain.run([*overrides, "hydra.run.dir=first"])


def test_noise_alone_hardly_ever_changes_a_type_however_many_columns_there_are(tmp_path):
    kinds = wide_table(tmp_path / "a.csv", 200, 150)
    found = unsurveyed(settings("table", tmp_path / "a.csv", label="y"))
    for seed in range(40):
        noise = Statistics(1.0, Keystream(bytes([seed]) * 32, "survey"), 1e-8)
        assert found.questions["types"].ask(Tally.of(noise, found.rows, None), {}) == kinds


@pytest.mark.parametrize(
    ("column", "voted", "advice"),
    [("v000", "number", "categorical"), ("v001", "category", "bounds"), ("v001", "date", "bounds")],
)
def test_a_type_that_the_noise_chose_wrongly_stops_the_run(tmp_path, column, voted, advice):
    kinds = wide_table(tmp_path / "a.csv", 200, 2)
    found = unsurveyed(settings("table", tmp_path / "a.csv", label="y"))
    with pytest.raises(DptrainError, match=rf"show privately that column '{column}'.*\n.*dataset\.{advice}"):
        found.under(found.answers(statistics()) | {"types": kinds | {column: voted}})
