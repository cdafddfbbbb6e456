import json
import subprocess
import sys

import pytest
import torch
from support import assert_refused, summary_of, weights_of

from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge

SHORT = ("train.steps=4", "hydra.sweep.dir=sweep")


def table_of(out):
    return [line.split() for line in out[out.rindex("\njob ") :].strip().splitlines()]


def test_a_sweep_ends_with_its_table_and_its_composed_epsilon(cli, tmp_path):
    result = cli("-m", "clip=global,per_layer", "compress.percentile=0.1,1", "noise.multiplier=2", *SHORT)
    table = table_of(result.out)
    assert result.status == 0
    assert table[0][:4] == ["job", "clip", "compress.percentile", "epsilon"]
    assert [row[1:3] for row in table[1:5]] == [[c, p] for c in ("global", "per_layer") for p in ("0.1", "1")]
    (total,) = json.loads((tmp_path / "sweep/sweep.json").read_text())["composed"]
    rate = summary_of(tmp_path / "sweep/0")["sample_rate"]
    assert total["epsilon"] == spent([Charge("gaussian", 2, rate, 16)], 1e-5).epsilon
    assert "Composed epsilon of the 4 runs" in result.out
    assert_refused(cli("-m", "clip=global,per_layer", *SHORT), "already holds runs")


def test_a_failed_job_is_shown_and_stops_no_other(cli, tmp_path):
    result = cli("-m", "noise.multiplier=1,-1,2", *SHORT)
    assert result.status == 1
    assert [row[-1] for row in table_of(result.out)[1:4]] == ["ok", "-1.0", "ok"]
    assert "FAILED: noise.multiplier must be" in result.out
    assert "Composed epsilon of the 2 runs" in result.out


def test_jobs_do_not_affect_each_other(cli, tmp_path):
    cli("noise.multiplier=1,2,1", "-m", "privacy.insecure_seed=3", *SHORT)
    cli("noise.multiplier=1", "privacy.insecure_seed=3", "train.steps=4", "hydra.run.dir=alone")
    first, second, third, alone = (
        weights_of(tmp_path / name) for name in ("sweep/0", "sweep/1", "sweep/2", "alone")
    )
    assert torch.equal(first, third) and torch.equal(first, alone)
    assert not torch.equal(first, second)


def test_a_job_returns_its_metric(cli, tmp_path, monkeypatch):
    from dptrain.cli import application

    returned, job = [], application.job
    monkeypatch.setattr(application, "job", lambda config: returned.append(job(config)))
    cli("train.steps=4", "hydra.run.dir=run")
    assert returned == [summary_of(tmp_path / "run")["test_accuracy"]]


def test_joblib_ends_with_the_same_table(tmp_path):
    """test_slurm.py does this for submitit."""
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    command = [
        sys.executable,
        "-m",
        "dptrain",
        "-m",
        "hydra/launcher=joblib",
        "noise.multiplier=1,-1",
        *SHORT,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert [row[-1] for row in table_of(done.stdout)[1:3]] == ["ok", "-1.0"]
