"""Real torchrun processes on loopback, against one process. Starting is slow, so a launch runs many jobs."""

import contextlib

import pytest
import rank_jobs as jobs
import torch
from launching import output_of, torchrun
from support import metrics_of, summary_of, weights_of

from dptrain.privacy.ledger import Ledger
from dptrain.runs.tensor_files import read_tensors


def train_alone(folder):
    with contextlib.chdir(folder):
        jobs.train_commands()
        jobs.train_ragged_rows()
        with pytest.warns(UserWarning, match="item 300 is left out"):
            jobs.train_surveyed()


def check_updates_noise_and_epsilon(ranks, alone):
    for name in jobs.COMMANDS:
        assert summary_of(ranks / name)["epsilon"] == summary_of(alone / name)["epsilon"]
        weights = weights_of(ranks / name)
        if name == "secret":
            assert weights.std() == pytest.approx(2000, rel=0.04)
        else:
            torch.testing.assert_close(weights, weights_of(alone / name), rtol=1e-4, atol=1e-5)


def check_runs_from_python(ranks, alone):
    assert summary_of(ranks / "folder")["dataset_size"] == summary_of(alone / "folder")["dataset_size"]
    lines = metrics_of(ranks / "folder")
    assert [line["step"] for line in lines if "test_accuracy_interval" in line] == [1, 2, 3]
    assert lines == [pytest.approx(line, rel=1e-3) for line in metrics_of(alone / "folder")]
    for name in ("own_loop", "callback", "folder"):
        assert summary_of(ranks / name)["ended_early"] == (name != "folder")
        torch.testing.assert_close(weights_of(ranks / name), weights_of(alone / name))


def check_every_rank_refuses_different_rows(ranks, count):
    for rank in range(count):
        assert (ranks / f"refused.{rank}").read_text().startswith("the ranks have different training rows")


def test_ranks_do_what_one_process_does_and_a_killed_job_resumes_on_another_number(tmp_path):
    alone, two, three = (tmp_path / name for name in ("alone", "two", "three"))
    for folder in (alone, two, three):
        folder.mkdir()

    killed = torchrun(2, jobs.__file__, "--killed", "device=cpu", "train.epochs=3", cwd=two)
    try:
        train_alone(alone)  # while the ranks work
    finally:
        output = output_of(killed)
    assert killed.returncode != 0 and output.count("Sampling:") == 1, output
    (run,) = two.glob("outputs/*/*")
    saved_steps = int(read_tensors(run / "checkpoint.safetensors")[1]["steps"])
    assert Ledger(run / "ledger.jsonl").steps == saved_steps == jobs.KILLED_AFTER
    assert not (run / "summary.json").exists()

    resumed = torchrun(3, jobs.__file__, "resume", run, "train.shard=true", cwd=three)
    output = output_of(resumed)
    assert resumed.returncode == 0 and "sharded over 3 ranks" in output, output
    assert 2.99 < summary_of(run)["epsilon"] <= 3

    for ranks, count in ((two, 2), (three, 3)):
        check_updates_noise_and_epsilon(ranks, alone)
        check_runs_from_python(ranks, alone)
        check_every_rank_refuses_different_rows(ranks, count)
