"""What stops a run on a table, what settles it, and what is only remarked on."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas
import pytest
from own_data import read, request, settings, statistics, unsurveyed, write
from support import assert_refused, summary_of

import dptrain
from dptrain.data.estimates import column_types
from dptrain.data.readers import table
from dptrain.errors import DptrainError
from dptrain.findings.about_cells import IncompleteRows, ScalesReused, UnreadableCells, UnscaledColumns
from dptrain.findings.about_rows import RepeatedIds
from dptrain.privacy.count import survey_charge
from dptrain.privacy.randomness import Keystream
from dptrain.privacy.statistics import Rehearsal, Statistics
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


def test_people_who_repeat_are_asked_about_before_anything_is_charged(train, tmp_path):
    assert_refused(train(VISITS), "dataset.user=patient_id", "dataset.user=row")
    assert not charged(tmp_path)


@pytest.mark.parametrize(("drop", "scope"), [("patient_id", "folder"), (None, "training")])
def test_dropping_the_ids_or_narrowing_the_scope_does_not_settle_that(tmp_path, drop, scope):
    config = settings("table", write(tmp_path / "a.csv", VISITS), label="y", drop=drop)
    config.privacy.scope = scope
    with pytest.raises(DptrainError, match=r"dataset\.user=patient_id"):
        unsurveyed(config)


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


@pytest.mark.parametrize("setting", [{"drop": ["AGE"]}, {"user": "0"}])
def test_a_json_key_is_named_exactly(tmp_path, setting):
    lines = [json.dumps(dict(zip(VISITS[0], row, strict=True))) for row in VISITS[1:]]
    with pytest.raises(DptrainError, match="exact name"):
        unsurveyed(settings("table", write(tmp_path / "a.jsonl", lines), label="y", **setting))


def test_a_sheet_needs_a_header(tmp_path):
    pandas.DataFrame(VISITS[1:40]).to_excel(tmp_path / "a.xlsx", index=False, header=False)
    with pytest.raises(DptrainError, match="has no header"):
        unsurveyed(settings("table", tmp_path / "a.xlsx", label=2, header=False, user="row"))


def test_a_source_has_the_findings_from_before_the_survey_and_does_not_add_to_them(tmp_path):
    rows = [*VISITS, ["P900", 30, ""], ["P901", "8S", 1]]
    waiting = table.read(request(settings("table", write(tmp_path / "a.csv", rows), label="y")))
    source = waiting.under(waiting.answers(statistics(0.01)))
    assert [type(finding) for finding in waiting.findings] == [RepeatedIds, IncompleteRows]
    assert source.findings[:2] == waiting.findings and isinstance(source.findings[2], UnreadableCells)


def test_only_a_new_run_is_told_where_its_scales_came_from(tmp_path):
    source = read(settings("table", write(tmp_path / "a.csv", VISITS), label="y", user="patient_id"))
    encoding = source.fit(None)

    def findings(**encodings):
        return replace(source, request=replace(source.request, **encodings)).findings_under(encoding)

    assert findings() == [UnscaledColumns(("age",))]
    assert findings(earlier=encoding) == [ScalesReused()]
    assert findings(saved=encoding) == findings(saved=encoding, earlier=encoding) == []


def wide_table(path, rows, columns):
    """Every third column has words, and the others have numbers."""
    cells = np.random.default_rng(0).integers(0, 40, (rows, columns)).astype(str).astype(object)
    cells[:, ::3] = np.random.default_rng(1).choice(["low", "high"], cells[:, ::3].shape)
    names = [f"v{at:03}" for at in range(columns)]
    write(path, [[*names, "y"], *([*row, n % 2] for n, row in enumerate(cells))])
    return {name: "number" if at % 3 else "category" for at, name in enumerate(names)}


def test_a_second_vote_corrects_the_types_of_a_wide_table(tmp_path, monkeypatch):
    kinds = wide_table(tmp_path / "a.csv", 520, 60)
    waiting = unsurveyed(settings("table", tmp_path / "a.csv", label="y", classes=["0", "1"]))
    multiplier = survey_charge(waiting.units, 1.0, 1e-5, waiting.portions).multiplier

    def failures():
        return sum(waiting.answers(statistics(multiplier, seed))["types"] != kinds for seed in range(20))

    assert failures() <= 1
    monkeypatch.setattr(column_types, "SECOND_VOTES", 0 * column_types.SECOND_VOTES)
    assert failures() >= 5


@pytest.mark.parametrize(("rows", "stops"), [(400, True), (700, False), (1000, False)])
def test_the_rehearsal_stops_a_table_only_where_the_vote_may_go_wrong(tmp_path, rows, stops):
    kinds = wide_table(tmp_path / "a.csv", rows, 60)
    waiting = unsurveyed(settings("table", tmp_path / "a.csv", label="y", classes=["0", "1"]))
    charge = survey_charge(waiting.units, 1.0, 1e-5, waiting.portions)
    votes = [waiting.answers(statistics(charge.multiplier, seed))["types"] for seed in range(20)]
    assert any(vote != kinds for vote in votes) == stops
    with pytest.raises(DptrainError, match=r"dataset\.types") if stops else nullcontext():
        waiting.rehearsed_answers(Rehearsal(charge.multiplier, charge.failure, margin=3))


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
