"""Whatever has touched the private rows is charged, or refused."""

import json

import numpy as np
import pytest
from support import assert_refused

from dptrain.privacy.ledger import Ledger
from dptrain.training.loop import Loop

TABLE = ("dataset=table", "dataset.path=a.csv", "dataset.label=y", "hydra.run.dir=run")


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{i},{i % 3}\n" for i in range(30)))


def test_statistics_that_end_in_a_refusal_are_charged_unless_it_was_foreseen(
    cli, tmp_path, table, monkeypatch
):
    doomed = [*TABLE, "objective=regression", "dataset.bounds={x:[0,30]}", "privacy.epsilon=0.01"]
    assert_refused(cli(*doomed), "dataset.bounds")
    assert not (tmp_path / "run").exists()

    monkeypatch.setattr("dptrain.releases.committing.rehearse", lambda *_: None)
    assert_refused(cli(*doomed), "dataset.bounds", "ledger.jsonl")
    ledger = Ledger(tmp_path / "run" / "ledger.jsonl")
    before_them = [charge for release in ledger.releases.values() for charge in release.charges]
    assert [charge.noise for charge in ledger.charges if charge not in before_them] == ["gaussian"]


def test_a_run_that_has_lost_its_ledger_does_not_resume(cli, tmp_path, table, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "run", interrupted)
        assert cli(*TABLE, "dataset.classes=3", "dataset.types={x:number}").status != 0
    (tmp_path / "run" / "ledger.jsonl").unlink()
    assert_refused(cli("resume", "run"), "ledger.jsonl")


def test_the_private_dataset_is_no_source_of_a_public_mask(cli, tmp_path):
    (tmp_path / "own.py").write_text("def load():\n    return [([i, 1.0], i % 2) for i in range(40)]\n")
    own = ("dataset=custom", "dataset.target=own.py:load", "train.steps=1", "compress.percentile=0.5")
    result = cli(*own, "compress=public", f"compress.path=../{tmp_path.name}/own.py:load")
    assert_refused(result, "the private dataset")


def test_tasks_that_were_cut_differently_have_no_total(cli, tmp_path):
    labels = np.arange(160) % 4
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(160, 3)), y=labels)
    meta = ("objective=meta", "objective.ways=2", "objective.shots=2", "model=linear", "train.steps=1")
    data = ("dataset=arrays", "dataset.path=a.npz", "dataset.classes=[0,1,2,3],[3,2,1,0]")
    assert cli("-m", *meta, *data, "train.batch_size=2", "hydra.sweep.dir=sweep").status == 0
    (total,) = json.loads((tmp_path / "sweep" / "sweep.json").read_text())["composed"]
    assert total["epsilon"] is None and not total["private"]
