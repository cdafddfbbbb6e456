"""dptrain tune, and the total of a sweep whose sweeper looks at results."""

import json
import signal
import sys

import clinic
import pytest
import yaml
from support import assert_refused, summary_of

from dptrain.cli import application
from dptrain.privacy.accounting import spent
from dptrain.privacy.ledger import Ledger
from dptrain.runs import sweep_folder
from dptrain.training import tuning

TUNE = ["tune", "optimizer.lr=0,1", "train.steps=6", "privacy.epsilon=3", "hydra.run.dir=run"]


@pytest.fixture
def drawn(monkeypatch):
    """Sets which candidates the search draws."""
    return lambda *numbers: monkeypatch.setattr(tuning, "secret_candidates", lambda *_: iter(numbers))


def test_the_folder_is_that_of_the_best_run_and_its_epsilon_includes_the_search(cli, tmp_path, drawn):
    drawn(0, 1, 0)
    result = cli(*TUNE, "privacy.account=account.json", "privacy.total=9")
    summary = summary_of(tmp_path / "run")
    assert result.status == 0 and "Chosen: optimizer.lr=1" in result.out
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["optimizer"]["lr"] == 1
    assert (summary["scope"], summary["steps"], summary["ended_early"]) == ("folder", 6, False)
    assert (
        2.99 < summary["epsilon"] == spent(Ledger(tmp_path / "run/ledger.jsonl").charges, 1e-5).epsilon <= 3
    )
    assert 1.5 <= summary["search"]["run_epsilon"] < 2
    assert "includes that search" in (tmp_path / "run/privacy.md").read_text()
    assert 3 <= json.loads(cli("budget", "account.json", "--json").out)["spent"] < 3.1
    exact = json.loads(cli("evaluate", "run").out)["test_accuracy"]
    assert exact > 0.5 and summary["test_accuracy"] == pytest.approx(exact, abs=0.06)


def test_nothing_shows_the_number_of_runs(cli, tmp_path, drawn, monkeypatch):
    """The first run wins, so two searches with one seed must leave the same, however many runs follow it."""
    monkeypatch.chdir(tmp_path)
    seen = []
    for numbers in ((1,), (1, 0, 0, 0)):
        drawn(*numbers)
        result = cli(*TUNE, "privacy.insecure_seed=0")
        files = {path.name: path for path in (tmp_path / "run").iterdir()}
        assert len({path.stat().st_mtime for path in files.values()}) == 1
        texts = {name: path.read_bytes() for name, path in files.items() if "checkpoint" not in name}
        seen.append((result.out, result.err, sorted(files), texts))
        (tmp_path / "run").rename(tmp_path / f"of {len(numbers)}")
    assert seen[0] == seen[1]


def test_a_table_is_surveyed_once_and_a_smaller_error_wins(cli, tmp_path, drawn):
    drawn(0, 1, 0)
    table = [*clinic.regression(tmp_path), "optimizer.lr=0,0.05", "privacy.epsilon=20", "train.steps=15"]
    assert cli("tune", *table, "hydra.run.dir=run").status == 0
    assert summary_of(tmp_path / "run")["search"]["chosen"] == {"optimizer.lr": "0.05"}
    assert list(Ledger(tmp_path / "run/ledger.jsonl").releases) == [
        "count",
        "survey",
        "search",
        "calibration",
        "test metrics",
    ]


def test_no_run_starts_from_layers_that_another_has_trained(cli, tmp_path, drawn, monkeypatch):
    (tmp_path / "shared_layers.py").write_text(
        "from torch import nn\nNET = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
        "BUILT = []\ndef build(shape, outputs):\n"
        "    BUILT.append(NET[1].weight.detach().clone())\n    return NET\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    drawn(1, 1)
    assert cli(*TUNE, "model=custom", "model.target=shared_layers:build").status == 0
    layers = sys.modules.pop("shared_layers")
    assert len(layers.BUILT) == 4 and all(each.equal(layers.BUILT[0]) for each in layers.BUILT)


def test_every_candidate_is_checked_before_the_search_is_charged(cli, tmp_path):
    result = cli(
        "tune", "train.augmentations=2,null", "train.crop=null", *clinic.table(tmp_path), "hydra.run.dir=run"
    )
    assert_refused(result, "train.augmentations")
    assert "search" not in Ledger(tmp_path / "run/ledger.jsonl").releases


def test_a_sweeper_gets_the_worst_score_for_a_drowned_metric():
    assert application._metric({"test_accuracy": None, "drowned_metrics": ["test_accuracy"]}) == 0
    assert application._metric({"test_rmse": None, "drowned_metrics": ["test_rmse"]}) == float("inf")


@pytest.fixture
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and the tests may be such a job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_stopped_search_stays_charged_and_is_not_resumed(cli, tmp_path, monkeypatch, ctrl_c_interrupts):
    clinic.stop_after_a_step(monkeypatch, signal.SIGINT)
    assert cli(*TUNE).status == 130
    assert spent(Ledger(tmp_path / "run/ledger.jsonl").charges, 1e-5).epsilon > 2.99
    assert not list((tmp_path / "run").glob("*.safetensors"))
    assert_refused(cli("resume", "run"), "cannot be resumed")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("optimizer.lr=0.1", "a list of values"),
        ("optimizer.lr=interval(0,1)", "a list of values"),
        ("seed=range(1000000000)", "at most 256"),
        ("optimizer.lr=1,-1", "optimizer.lr must be"),
        ("privacy.epsilon=1,2", "privacy.epsilon cannot be searched"),
        ("dataset.test_share=0.1,0.2", "dataset.test_share cannot be searched"),
        ("seed=1,2 noise.multiplier=1", "noise.multiplier"),
        ("seed=1,2 privacy.scope=training", "needs privacy.scope=folder"),
        ("seed=1,2 --mean-runs=1", "--mean-runs"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused_before_it_spends(cli, tmp_path, overrides, words):
    assert_refused(cli("tune", *overrides.split(), "hydra.run.dir=run"), words)
    assert not (tmp_path / "run").exists()


def test_a_sweeper_that_may_look_at_results_gets_a_total_that_allows_for_that(cli, tmp_path, monkeypatch):
    def total(folder):
        result = cli("-m", "noise.multiplier=2,3", "train.steps=4", f"hydra.sweep.dir={folder}")
        (found,) = json.loads((tmp_path / folder / "sweep.json").read_text())["composed"]
        assert ("chosen from results" in result.out) == found["adaptive"]
        return found

    grid = total("grid")
    monkeypatch.setattr(sweep_folder, "GRID_SWEEPER", "some.other.Sweeper")
    adaptive = total("adaptive")
    assert (grid["adaptive"], adaptive["adaptive"]) == (False, True)
    assert 1.1 * grid["epsilon"] < adaptive["epsilon"] < 2 * grid["epsilon"]


@pytest.mark.parametrize("searched", ["objective.censored=lost,moved", "objective.rows=periods,separate"])
def test_how_follow_up_is_read_cannot_be_searched(cli, searched):
    survival = [
        "dataset=table",
        "dataset.path=a.csv",
        "objective=survival",
        "dataset.label=y",
        "dataset.time=t",
    ]
    assert_refused(cli("tune", *survival, searched), searched.partition("=")[0])
